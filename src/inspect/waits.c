#include "inspect/waits.h"

#include "util/array.h"

static int rank_of(const job_comm *comm, const job_seat *seat)
{
    return (int)(seat - comm->seats);
}

/* ---- Whom a wait is for ---- */

/* The head of the peer's queue that serves this wait, or NULL. */
static const wait_record *counterpart_of(const job_wait *wait, const job_seat *peer)
{
    const op_label *ours = &wait->is->label;
    for (size_t i = 0; i < peer->report->wait_count; i++) {
        const op_label *theirs = &peer->report->waits[i].label;
        bool is_its_line = label_is_transfer(ours)
                               ? label_is_transfer(theirs) && theirs->kind != ours->kind &&
                                     theirs->root == rank_of(wait->comm, wait->seat)
                               : label_is_collective(theirs);
        if (is_its_line && theirs->on_stream == ours->on_stream &&
            theirs->is_captured == ours->is_captured)
            return &peer->report->waits[i];
    }
    return NULL;
}

bool wait_is_posted_by(const job_wait *wait, const job_seat *peer)
{
    const op_label *label = &wait->is->label;
    const comm_report *told = peer->report;
    size_t rank = (size_t)rank_of(wait->comm, wait->seat);
    if (label_is_one_sided(label))
        return false;
    if (label->is_captured) {
        const wait_record *theirs = counterpart_of(wait, peer);
        return theirs && theirs->label.number >= label->number;
    }
    if (label_is_collective(label))
        return told->is.posted > label->number;
    if (label->kind > LABEL_CREATE)
        return told->is.decisions > label->number;
    if (!label_is_transfer(label) || rank >= told->member_count)
        return false;
    const member_record *us = &told->members[rank];
    return (label->kind == OP_SEND ? us->receives : us->sends)[label->on_stream] > label->number;
}

static bool holds_up(const job_wait *wait, const job_seat *peer)
{
    /* A decision does without ranks that are gone or silent. */
    if (!seat_is_heard(peer))
        return peer->presence != PRESENCE_LEFT && wait->is->label.kind < LABEL_CREATE;
    if (!wait_is_posted_by(wait, peer))
        return true;
    const wait_record *theirs =
        wait->is->label.kind < LABEL_CREATE ? counterpart_of(wait, peer) : NULL;
    return theirs && theirs->is_behind_stream && theirs->label.number <= wait->is->label.number;
}

static uint64_t find_awaited(const job_wait *wait)
{
    const op_label *label = &wait->is->label;
    uint64_t own = rank_bit(rank_of(wait->comm, wait->seat));
    /* Whatever the peers do, an operation that has not started here cannot end. */
    if (wait->is->is_behind_stream)
        return own;
    if (label->kind == OP_WAIT)
        return rank_bit(label->root);
    if (!label_is_collective(label) && !label_is_transfer(label) && label->kind <= LABEL_CREATE)
        return wait->is->awaited;

    uint64_t concerned = label_is_transfer(label) ? rank_bit(label->root) : ~own;
    uint64_t awaited = 0;
    each_seat (peer, wait->comm) {
        uint64_t bit = rank_bit(rank_of(wait->comm, peer));
        if ((concerned & bit) && holds_up(wait, peer))
            awaited |= bit;
    }
    return awaited;
}

/* ---- Which are stuck ---- */

/* Receives and waits for signals are often posted long before they are needed. */
static bool may_be_ahead(const op_label *label)
{
    return !label_is_collective(label) && label->kind < LABEL_CREATE;
}

static bool is_stuck(const job_wait *wait, nanos patience)
{
    const job_process *process = wait->seat->process;
    if (wait->is->age < patience)
        return false;
    if (may_be_ahead(&wait->is->label) &&
        process->reports->process.written_at - process->called_at < patience)
        return false;
    if (wait->awaited || wait->is->label.kind >= LABEL_CREATE)
        return true;
    each_seat (seat, wait->comm)
        if (seat_is_heard(seat) && seat->report->is.quiet_for < patience)
            return false;
    return true;
}

static int compare_waits(const void *first, const void *second)
{
    const job_wait *a = first;
    const job_wait *b = second;
    if (a->is_stuck != b->is_stuck)
        return b->is_stuck - a->is_stuck;
    if (may_be_ahead(&a->is->label) != may_be_ahead(&b->is->label))
        return may_be_ahead(&a->is->label) ? 1 : -1;
    return (a->is->age < b->is->age) - (a->is->age > b->is->age);
}

bool waits_list(const job *whole, nanos patience, wait_list *list)
{
    *list = (wait_list){.patience = patience};
    each_comm (comm, whole) {
        each_seat (seat, comm) {
            size_t count = seat_is_heard(seat) && !comm->is_history ? seat->report->wait_count : 0;
            for (size_t i = 0; i < count; i++) {
                job_wait wait = {.comm = comm, .seat = seat, .is = &seat->report->waits[i]};
                wait.awaited = find_awaited(&wait);
                wait.is_stuck = is_stuck(&wait, patience);
                if (!array_append(list->waits, list->count, &wait))
                    return false;
            }
        }
    }
    if (list->count)
        qsort(list->waits, list->count, sizeof *list->waits, compare_waits);
    return true;
}

/* ---- Following them ---- */

/* Has its process seen a whole collective through since? Then it was not waiting for this. */
static bool was_passed_by(const job_wait *wait)
{
    const report *from = wait->seat->process->reports;
    nanos since = from->process.written_at - wait->is->age;
    for (size_t i = 0; i < from->comm_count; i++) {
        for (size_t k = from->comms[i].op_count; k-- > 0;) {
            const op_record *op = &from->comms[i].ops[k];
            if (op->posted_at > since && op->ended_at && label_is_collective(&op->label))
                return true;
        }
    }
    return false;
}

/* Can `other` be why `peer` has not done its part of `wait`? */
static bool explains(const wait_list *list, const job_wait *wait, const job_seat *peer,
                     const job_wait *other)
{
    if (other == wait || other->seat->process != peer->process ||
        (peer->process->has_many_ranks && other->seat != peer))
        return false;
    /* A process that gets through its operations is busy, not held up. */
    if (other->is->age < list->patience / 2)
        return false;
    if (may_be_ahead(&other->is->label) && was_passed_by(other))
        return false;
    bool is_behind_stream = seat_is_heard(peer) && wait->is->label.kind < LABEL_CREATE &&
                            (wait->is->is_behind_stream || wait_is_posted_by(wait, peer));
    return !is_behind_stream || (other->is->label.on_stream && !other->is->is_behind_stream);
}

/* Marks the waits that explain the peer. False if there is none. */
static bool reach_beyond(wait_list *list, job_wait *wait, const job_seat *peer, job_wait **queue,
                         size_t *queued)
{
    bool is_explained = false;
    for (job_wait *other = list->waits; other < list->waits + list->count; other++) {
        if (!peer->process || !explains(list, wait, peer, other))
            continue;
        is_explained = true;
        if (!wait->leads_to)
            wait->leads_to = other;
        if (!other->is_reached) {
            other->is_reached = true;
            other->reached_from = wait;
            queue[(*queued)++] = other;
        }
    }
    return is_explained;
}

static wait_end end_at(job_wait *last, const job_seat *culprit)
{
    last->leads_to = NULL;
    for (job_wait *wait = last; wait->reached_from; wait = wait->reached_from)
        wait->reached_from->leads_to = wait;
    return (wait_end){.last = last, .culprit = culprit};
}

/* Every wait that was reached leads on, so any walk comes back to itself. */
static wait_end close_circle(job_wait *first)
{
    job_wait *wait = first;
    for (wait->is_reached = false; wait->leads_to->is_reached; wait->is_reached = false)
        wait = wait->leads_to;
    return (wait_end){.last = wait, .is_circle = true};
}

/* A rank that could not be asked is the cause only for want of a better one. */
static wait_end search(wait_list *list, job_wait **queue)
{
    job_wait *open_wait = NULL;
    const job_seat *unasked = NULL;
    size_t queued = 1;
    for (size_t next = 0; next < queued; next++) {
        job_wait *wait = queue[next];
        if (!wait->awaited)
            return end_at(wait, NULL);
        each_seat (peer, wait->comm) {
            if (!(wait->awaited & rank_bit(rank_of(wait->comm, peer))) ||
                reach_beyond(list, wait, peer, queue, &queued))
                continue;
            if (peer->presence != PRESENCE_UNKNOWN || wait->is->label.kind == LABEL_CREATE)
                return end_at(wait, peer);
            open_wait = unasked ? open_wait : wait;
            unasked = unasked ? unasked : peer;
        }
    }
    return unasked ? end_at(open_wait, unasked) : close_circle(queue[0]);
}

static job_wait *find_held_up(wait_list *list, const job_wait *by)
{
    for (job_wait *wait = list->waits; wait < list->waits + list->count && wait->is_stuck; wait++)
        each_seat (peer, wait->comm)
            if (!wait->is_reached && (wait->awaited & rank_bit(rank_of(wait->comm, peer))) &&
                explains(list, wait, peer, by))
                return wait;
    return NULL;
}

wait_end waits_pursue(wait_list *list, job_wait *first)
{
    job_wait **queue = calloc(list->count, sizeof(job_wait *));
    if (!queue)
        return (wait_end){0};
    first->is_reached = true;
    queue[0] = first;
    wait_end end = search(list, queue);
    free(queue);
    end.first = first;
    for (job_wait *earlier; !end.is_circle && (earlier = find_held_up(list, first));) {
        earlier->is_reached = true;
        earlier->leads_to = first;
        end.first = first = earlier;
    }
    return end;
}
