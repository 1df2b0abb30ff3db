#include "inspect/verdict.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "inspect/findings.h"

#define AS_NAMES(constant, kind, state) [constant] = {kind, state},
static const char *const names[][2] = {CAUSE_TABLE(AS_NAMES)};

const char *verdict_kind_name(const verdict *found)
{
    return names[found->kind][0];
}

const char *verdict_state_name(const verdict *found)
{
    return names[found->kind][1];
}

nanos seat_idle_time(const job_seat *seat)
{
    return nanos_max(seat->process->reports->process.written_at - seat->process->called_at, 0);
}

/* Adds to the message. */
__attribute__((format(printf, 2, 3))) static void say(verdict *found, const char *format, ...)
{
    size_t used = strlen(found->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(found->message + used, sizeof found->message - used, format, arguments);
    va_end(arguments);
}

static void blame(verdict *found, cause_kind kind, const job_comm *comm, const job_seat *seat)
{
    found->kind = kind;
    found->comm = comm;
    found->seat = seat;
}

static int own_rank(const verdict *found)
{
    return (int)(found->seat - found->comm->seats);
}

/* ---- Failures, and ranks that do not reply ---- */

static bool blame_failure(const job *whole, verdict *found)
{
    const comm_record *first = NULL;
    nanos first_at = 0;
    each_comm (comm, whole) {
        each_seat (seat, comm) {
            if (comm->is_history || !seat->report || !seat->report->is.failed_at)
                continue;
            nanos at = seat->report->is.failed_at + seat->process->clock_offset;
            if (first && at >= first_at)
                continue;
            first = &seat->report->is;
            first_at = at;
            blame(found, CAUSE_FAILURE, comm,
                  first->blamed < 0 ? NULL : &comm->seats[first->blamed]);
        }
    }
    if (!first)
        return false;
    say(found, "%s has failed: %s", job_name_comm(whole, found->comm).text, first->text);
    if (found->seat && found->seat->job_rank != own_rank(found))
        say(found, "; its rank %d is rank %d of the job", own_rank(found), found->seat->job_rank);
    return true;
}

static bool blame_silence(const job *whole, verdict *found)
{
    static const cause_kind kinds[] = {[PRESENCE_GONE] = CAUSE_GONE,
                                       [PRESENCE_MUTE] = CAUSE_NO_REPLY,
                                       [PRESENCE_STOPPED] = CAUSE_STOPPED};
    static const char *const words[] = {
        [PRESENCE_GONE] = "is gone without a goodbye: nothing listens at its port",
        [PRESENCE_MUTE] = "did not reply: it is stopped, hung or cut off",
        [PRESENCE_STOPPED] = "did not reply: it is stopped by a signal"};
    each_comm (comm, whole)
        each_seat (seat, comm)
            if (!comm->is_history && seat_is_silent(seat) &&
                (!found->seat || seat->presence > found->seat->presence))
                blame(found, kinds[seat->presence], comm, seat);
    if (!found->seat)
        return false;
    say(found, "%s %s", job_name_seat(found->seat).text, words[found->seat->presence]);
    return true;
}

/* ---- Waits ---- */

static void say_place(const job *whole, verdict *found)
{
    if (found->comm->is->name[0] || whole->comm_count > 1)
        say(found, " on %s", job_name_comm(whole, found->comm).text);
    if (found->seat && found->seat->job_rank != own_rank(found))
        say(found, ", where it is rank %d", own_rank(found));
}

static void say_operation(const job *whole, verdict *found, const op_label *label)
{
    say(found, "%s", label_name(label).text);
    say_place(whole, found);
}

static void say_alive(verdict *found)
{
    say(found, "; alive, last call %s ago", words_age(seat_idle_time(found->seat)).text);
}

static void blame_unposted(const job *whole, verdict *found, const job_wait *wait)
{
    op_label lacking = wait->is->label;
    if (label_is_transfer(&lacking)) {
        lacking.kind = lacking.kind == OP_SEND ? OP_RECV : OP_SEND;
        lacking.root = (int)(wait->seat - wait->comm->seats);
    }
    const char *verb = lacking.kind >= LABEL_CREATE ? "called" : "posted";
    found->kind = CAUSE_NOT_POSTED;
    say(found, "%s has not %s ", job_name_seat(found->seat).text,
        lacking.is_captured ? "launched" : verb);
    say_operation(whole, found, &lacking);
    say_alive(found);
}

static void blame_unasked(const job *whole, verdict *found, const job_wait *wait)
{
    found->kind = CAUSE_NOT_ASKED;
    say(found, "the waits lead to %s, in ", job_name_seat(found->seat).text);
    say_operation(whole, found, &wait->is->label);
    say(found, "; no rank on this host has that communicator's secret, so ask on %s",
        wait->seat->process->host);
}

static void blame_create(const job *whole, verdict *found, const job_wait *wait)
{
    found->kind = CAUSE_CREATE;
    say(found, "%s has been in create for %s: %s", job_name_comm(whole, found->comm).text,
        words_age(wait->is->age).text, wait->seat->report->is.text);
    if (found->seat && found->seat->process)
        say(found, "; look at %s", job_name_seat(found->seat).text);
}

static void blame_signal(const job *whole, verdict *found, const job_wait *wait)
{
    op_signature signature = label_to_signature(&wait->is->label);
    found->kind = CAUSE_NO_SIGNAL;
    say(found, "%s has not raised signal %d of window %u to %" PRIu64 " at rank %d",
        job_name_seat(found->seat).text, signature_signal(&signature), signature_window(&signature),
        signature.count, wait->seat->job_rank);
    say_place(whole, found);
    say_alive(found);
}

static void blame_stall(const job *whole, verdict *found, const job_wait *wait)
{
    found->kind = CAUSE_STALLED;
    found->seat = NULL;
    say(found, "every rank has done its part of ");
    say_operation(whole, found, &wait->is->label);
    say(found, ", but it has not ended after %s", words_age(wait->is->age).text);
    if (!wait->is->awaited)
        return;
    found->seat = &wait->comm->seats[__builtin_ctzll(wait->is->awaited)];
    say(found, "; rank %d is waiting for %s", wait->seat->job_rank,
        job_name_seat(found->seat).text);
}

/* The odd one out waits for the most ranks. */
static void blame_circle(const job *whole, verdict *found, const job_wait *last)
{
    const job_wait *odd = last;
    for (const job_wait *wait = last->leads_to; wait != last; wait = wait->leads_to)
        if (__builtin_popcountll(wait->awaited) > __builtin_popcountll(odd->awaited))
            odd = wait;
    blame(found, CAUSE_DEADLOCK, odd->comm, odd->seat);
    found->label = &odd->is->label;
    say(found, "the ranks wait for each other: %s is in ", job_name_seat(odd->seat).text);
    say_operation(whole, found, found->label);
    say(found, ", and waits for rank %d, which is in %s on %s", odd->leads_to->seat->job_rank,
        label_name(&odd->leads_to->is->label).text, job_name_comm(whole, odd->leads_to->comm).text);
}

static void blame_end(const job *whole, verdict *found, wait_end end)
{
    const job_wait *wait = end.last;
    const op_label *label = found->label = &wait->is->label;
    blame(found, CAUSE_STREAM_BUSY, wait->comm, end.culprit);
    if (end.is_circle) {
        blame_circle(whole, found, wait);
    } else if (label->kind == LABEL_CREATE) {
        blame_create(whole, found, wait);
    } else if (!end.culprit || (label->kind == OP_PUT && !wait->is->is_behind_stream)) {
        blame_stall(whole, found, wait);
    } else if (!seat_is_heard(end.culprit)) {
        blame_unasked(whole, found, wait);
    } else if (label->kind == OP_WAIT && !wait->is->is_behind_stream) {
        blame_signal(whole, found, wait);
    } else if (!wait->is->is_behind_stream && !wait_is_posted_by(wait, end.culprit)) {
        blame_unposted(whole, found, wait);
    } else {
        say(found, "the stream of %s is busy with earlier work, and has not got to its part of ",
            job_name_seat(end.culprit).text);
        say_operation(whole, found, label);
    }
}

static bool blame_waits(const job *whole, verdict *found, job_wait *first)
{
    wait_end end = waits_pursue(&found->waits, first);
    if (!end.last)
        return false;
    found->path = end.first;
    found->path_length = 1;
    for (const job_wait *wait = found->path; wait != end.last; wait = wait->leads_to)
        found->path_length++;
    blame_end(whole, found, end);
    return true;
}

/* ---- Lesser things ---- */

/* Before a rank's door opens, only its card speaks. */
static bool blame_setting_up(const job *whole, verdict *found)
{
    each_comm (comm, whole) {
        each_seat (seat, comm) {
            if (!seat->report || seat_is_heard(seat) || seat->report->is.door.port)
                continue;
            blame(found, CAUSE_CREATE, comm, seat);
            say(found, "%s is in create, and still setting up its NICs and GPU",
                job_name_seat(seat).text);
            return true;
        }
    }
    return false;
}

/* Both ends lose a rail. A dead NIC loses all its peers, and each of those only that one. */
static int suspicion_of(const rail_group *rail)
{
    return rail->lost_to ? 1 + !rail->up_to + 2 * rail->is_unplugged : 0;
}

static bool blame_rail(verdict *found)
{
    const rail_group *worst = NULL;
    for (size_t i = 0; i < found->rail_count; i++) {
        const rail_group *rail = &found->rails[i];
        if (suspicion_of(rail) > (worst ? suspicion_of(worst) : 0))
            worst = rail;
    }
    if (!worst)
        return false;
    blame(found, CAUSE_RAIL, NULL, worst->seat);
    say(found, "rail %s of %s (%s) is down to %s: %s", worst->is->name, worst->host,
        words_ranks(worst->ranks).text, words_ranks(worst->lost_to).text,
        worst->is_unplugged ? "the NIC is down, or has no carrier"
                            : "the fault may be at either end, or in between");
    return true;
}

/* A job whose ranks all hang outside Belay waits for nothing in it. */
static void say_healthy(const job *whole, verdict *found)
{
    int count = __builtin_popcountll(found->ranks & ~found->left);
    say(found, "healthy: %d rank%s, and nothing is stuck", count, count == 1 ? "" : "s");
    nanos idle = NANOS_NEVER;
    each_comm (comm, whole)
        each_seat (seat, comm)
            if (seat_is_heard(seat))
                idle = nanos_min(idle, seat_idle_time(seat));
    if (idle >= found->waits.patience && idle < NANOS_NEVER)
        say(found, "; the last call of any rank was %s ago", words_age(idle).text);
}

/* A recovery that waits for a live rank matters more than the failure that it is to mend. */
static job_wait *find_held_up_decision(const wait_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        job_wait *wait = &list->waits[i];
        if (wait->is_stuck && wait->is->label.kind > LABEL_CREATE && wait->awaited)
            return wait;
    }
    return NULL;
}

/* The most pressing comes first. False if memory is short. */
static bool find_cause(const job *whole, verdict *found)
{
    job_wait *decision = find_held_up_decision(&found->waits);
    if (decision)
        return blame_waits(whole, found, decision);
    if (blame_failure(whole, found) || blame_silence(whole, found))
        return true;
    /* However patient the caller, a job that has no communicator yet is not healthy. */
    if (found->waits.count && (found->waits.waits->is_stuck || !whole->widest->is_ready))
        return blame_waits(whole, found, found->waits.waits);
    if (!blame_setting_up(whole, found) && !blame_rail(found))
        say_healthy(whole, found);
    return true;
}

bool verdict_reach(const job *whole, nanos patience, verdict *found)
{
    *found = (verdict){0};
    bool has_memory = waits_list(whole, patience, &found->waits) && findings_gather(whole, found) &&
                      find_cause(whole, found);
    words_clean(found->message, sizeof found->message);
    return has_memory;
}

void verdict_free(verdict *found)
{
    free(found->waits.waits);
    free(found->groups);
    free(found->rails);
    *found = (verdict){0};
}
