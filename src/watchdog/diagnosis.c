#include "watchdog/diagnosis.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define COMPARE_INTERVAL_MAX (2 * SECOND)

static standing own_standing(const gossip *gossip, int queue)
{
    standing own = {.number = gossip->work.posted,
                    .rank = gossip->roster->rank,
                    .waiting_for = -1,
                    .stage = STANDING_UNPOSTED};
    if (!gossip->work.has_head[queue])
        return own;

    const ledger_view *head = &gossip->work.heads[queue];
    own.number = head->number;
    own.signature = head->signature;
    own.waiting_for = head->waiting_for;
    own.copy = head->copy;
    own.copies = head->copies;
    own.stage = head->stage == STAGE_RUNNING ? STANDING_RUNNING : STANDING_BEHIND_STREAM;
    return own;
}

static bool is_behind(const standing *a, const standing *b)
{
    if (a->number != b->number)
        return a->number < b->number;
    if (a->stage != b->stage)
        return a->stage < b->stage;
    return a->rank < b->rank;
}

static void start_survey(diagnosis *diagnosis, const gossip *gossip, uint64_t serial, nanos now)
{
    diagnosis->serial = serial;
    diagnosis->started_at = now;
    diagnosis->has_news = true;
    diagnosis->has_counted_answers = false;
    diagnosis->result.mute = -1;
    for (int queue = 0; queue < COLLECTIVE_QUEUES; queue++)
        diagnosis->result.last[queue] = own_standing(gossip, queue);
}

static void merge_mute(diagnosis *diagnosis, int64_t rank)
{
    if (rank < 0 || (diagnosis->result.mute >= 0 && diagnosis->result.mute <= rank))
        return;

    diagnosis->result.mute = rank;
    diagnosis->has_news = true;
}

static void count_answers(diagnosis *diagnosis, const gossip *gossip)
{
    diagnosis->has_counted_answers = true;
    for (int i = 0; i < gossip->contact_count; i++) {
        const contact *peer = &gossip->contacts[i];
        if (gossip_is_present(gossip, peer->rank) && peer->survey_serial < diagnosis->serial)
            merge_mute(diagnosis, peer->rank);
    }
}

/* The queue whose head is the oldest that is past its deadline, or -1. */
static int overdue_queue(const workload *work, nanos now)
{
    int found = -1;
    for (int queue = 0; queue < COLLECTIVE_QUEUES; queue++)
        if (work->has_head[queue] && now >= work->heads[queue].deadline &&
            (found < 0 || work->heads[queue].number < work->heads[found].number))
            found = queue;
    return found;
}

typedef struct finding {
    int rank;
    char reason[FAILURE_MESSAGE_MAX];
} finding;

static finding find_reason(const gossip *gossip, const survey *result, int queue)
{
    const roster *roster = gossip->roster;
    standing own = own_standing(gossip, queue);
    standing last = result->last[queue];
    /* Whatever the peers do, an operation that has not started here cannot end. */
    if (own.stage == STANDING_BEHIND_STREAM && last.stage != STANDING_BEHIND_STREAM)
        last = own;
    /* The survey may be older than the operation. */
    if (last.rank == own.rank || is_behind(&own, &last))
        last = own;

    finding found = {.rank = last.rank};
    rank_text who = roster_describe(roster, last.rank);
    char *text = found.reason;
    size_t room = sizeof found.reason;
    if (last.stage == STANDING_UNPOSTED) {
        (void)snprintf(text, room, "%s has not posted %s #%" PRIu64, who.text,
                       signature_kind_name(&own.signature), own.number);
    } else if (last.stage == STANDING_BEHIND_STREAM) {
        (void)snprintf(text, room,
                       "at %s, %s #%" PRIu64
                       " has not started: the stream is busy with earlier work",
                       who.text, signature_kind_name(&last.signature), last.number);
    } else if (result->mute >= 0) {
        found.rank = (int)result->mute;
        (void)snprintf(text, room, "%s does not answer: it is stopped, hung or cut off",
                       roster_describe(roster, found.rank).text);
    } else if (last.number < own.number) {
        (void)snprintf(text, room, "%s is still in %s #%" PRIu64, who.text,
                       signature_kind_name(&last.signature), last.number);
    } else if (last.waiting_for >= 0) {
        found.rank = last.waiting_for;
        (void)snprintf(text, room, "every rank has posted it, and %s is still waiting for %s",
                       who.text, roster_describe(roster, found.rank).text);
    } else {
        found.rank = -1;
        (void)snprintf(text, room, "every rank has posted it, and it is still running at %s",
                       who.text);
    }

    const standing *copier = last.copies ? &last : &own;
    size_t used = strlen(text);
    if (copier->copies)
        (void)snprintf(text + used, room - used,
                       "; at rank %d, copy %u of %" PRIu64 " has not finished", copier->rank,
                       copier->copy, copier->copies);
    return found;
}

static void conclude(diagnosis *diagnosis, gossip *gossip, nanos now)
{
    diagnosis->is_asking = false;
    int queue = overdue_queue(&gossip->work, now);
    if (queue < 0 || !gossip_may_judge(gossip))
        return;

    const ledger_view *head = &gossip->work.heads[queue];
    finding found = find_reason(gossip, &diagnosis->result, queue);
    gossip_blame(gossip, now, BELAY_ERR_TIMEOUT, found.rank,
                 "%s #%" PRIu64 " timed out after %s: %s", signature_kind_name(&head->signature),
                 head->number, clock_describe(head->deadline - head->since).text, found.reason);
}

void diagnosis_take_survey(diagnosis *diagnosis, gossip *gossip, contact *from, const note *note,
                           nanos now)
{
    if (note->serial > from->survey_serial)
        from->survey_serial = note->serial;
    if (note->serial < diagnosis->serial)
        return;

    if (note->serial > diagnosis->serial) {
        /* Its starter has seen the last survey out, so that one's result is as good as final. */
        if (diagnosis->is_asking && diagnosis->has_counted_answers)
            conclude(diagnosis, gossip, now);
        start_survey(diagnosis, gossip, note->serial, now);
    }

    merge_mute(diagnosis, note->survey.mute);
    for (int queue = 0; queue < COLLECTIVE_QUEUES; queue++) {
        if (is_behind(&note->survey.last[queue], &diagnosis->result.last[queue])) {
            diagnosis->result.last[queue] = note->survey.last[queue];
            diagnosis->has_news = true;
        }
    }
}

static void compare_if_stalled(diagnosis *diagnosis, const gossip *gossip, int queue, nanos now)
{
    const ledger_view *head = &gossip->work.heads[queue];
    nanos last = nanos_max(head->since, diagnosis->compared_at[queue]);
    nanos interval = nanos_min(nanos_max(last - head->since, STALL_TIME), COMPARE_INTERVAL_MAX);
    /* Once more at the deadline: a mismatch is the better reason. */
    if (now < last + interval && (now < head->deadline || last >= head->deadline))
        return;

    diagnosis->compared_at[queue] = now;
    note made = {.kind = NOTE_COMPARE, .compare = {head->number, head->signature}};
    gossip_spread(gossip, &made, -1);
}

/* Such a finding owes nothing to who answers, and the time saved is slack for a busy machine. */
static bool has_found_one_not_started(const diagnosis *diagnosis, const gossip *gossip, nanos now)
{
    int queue = overdue_queue(&gossip->work, now);
    if (queue < 0)
        return false;

    const standing *last = &diagnosis->result.last[queue];
    return last->stage != STANDING_RUNNING && last->number <= gossip->work.heads[queue].number;
}

/* When this rank next has something to do for the survey. */
static nanos run_survey(diagnosis *diagnosis, gossip *gossip, nanos now)
{
    if (!diagnosis->has_counted_answers && now >= diagnosis->started_at + SURVEY_ANSWER_TIME)
        count_answers(diagnosis, gossip);

    if (diagnosis->has_news) {
        diagnosis->has_news = false;
        note made = {.kind = NOTE_SURVEY, .serial = diagnosis->serial, .survey = diagnosis->result};
        gossip_spread(gossip, &made, -1);
    }

    bool is_plain = has_found_one_not_started(diagnosis, gossip, now);
    nanos ends_at = diagnosis->started_at + (is_plain ? SURVEY_EARLY_TIME : SURVEY_TIME);
    if (diagnosis->is_asking && now >= ends_at)
        conclude(diagnosis, gossip, now);

    nanos next = diagnosis->is_asking ? ends_at : NANOS_NEVER;
    if (diagnosis->has_counted_answers)
        return next;
    return nanos_min(next, diagnosis->started_at + SURVEY_ANSWER_TIME);
}

nanos diagnosis_judge(diagnosis *diagnosis, gossip *gossip, nanos now)
{
    nanos next = NANOS_NEVER;
    for (int queue = 0; queue < COLLECTIVE_QUEUES; queue++) {
        if (!gossip->work.has_head[queue])
            continue;
        compare_if_stalled(diagnosis, gossip, queue, now);
        if (now < gossip->work.heads[queue].deadline)
            next = nanos_min(next, gossip->work.heads[queue].deadline);
    }

    bool is_overdue = overdue_queue(&gossip->work, now) >= 0;
    bool is_under_way = diagnosis->serial && now < diagnosis->started_at + SURVEY_TIME;
    if (is_overdue && !diagnosis->is_asking && !is_under_way)
        start_survey(diagnosis, gossip, diagnosis->serial + 1, now);
    diagnosis->is_asking = is_overdue;

    return diagnosis->serial ? nanos_min(next, run_survey(diagnosis, gossip, now)) : next;
}
