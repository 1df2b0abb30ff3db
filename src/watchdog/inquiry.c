#include "watchdog/inquiry.h"

#include <stdio.h>

#include "watchdog/diagnosis.h"

/* ---- Asking and answering ---- */

static match_state find_match(const workload *work, const op_signature *theirs, int asker)
{
    if (!tally_counts_match(work->transfers_posted, theirs, asker))
        return MATCH_UNPOSTED;
    if (tally_counts_match(work->transfers_finished, theirs, asker))
        return MATCH_ENDED;

    for (int i = 0; i < work->other_count; i++) {
        const op_signature *own = &work->others[i].signature;
        if (work->others[i].stage == STAGE_BEHIND_STREAM && theirs->on_stream &&
            own->root == asker && own->kind != theirs->kind)
            return MATCH_BEHIND_STREAM;
    }
    return MATCH_UNDER_WAY;
}

static void take_reply(inquiry *inquiry, gossip *gossip, const note *reply)
{
    rumour *asker = &gossip->rumours[reply->rank];
    if (reply->serial <= asker->reply_serial)
        return;

    asker->reply_serial = reply->serial;
    if (reply->rank != gossip->roster->rank)
        gossip_route(gossip, reply->rank, reply);
    else if (reply->serial == asker->inquiry_serial)
        inquiry->reply = (match_state)reply->reply;
}

static void take_question(inquiry *inquiry, gossip *gossip, const note *question)
{
    rumour *asker = &gossip->rumours[question->rank];
    if (question->serial <= asker->inquiry_serial)
        return;

    asker->inquiry_serial = question->serial;
    if (question->inquiry.root != gossip->roster->rank) {
        gossip_route(gossip, question->inquiry.root, question);
        return;
    }
    note reply = {.kind = NOTE_REPLY, .rank = question->rank, .serial = question->serial};
    reply.reply = find_match(&gossip->work, &question->inquiry, question->rank);
    take_reply(inquiry, gossip, &reply);
}

void inquiry_take(inquiry *inquiry, gossip *gossip, const note *note)
{
    if (note->kind == NOTE_INQUIRY)
        take_question(inquiry, gossip, note);
    else
        take_reply(inquiry, gossip, note);
}

/* Can its peer say more than this rank knows? */
static bool is_worth_asking(const ledger_view *head)
{
    return !head->signature.is_captured && head->stage == STAGE_RUNNING;
}

static void ask(inquiry *inquiry, gossip *gossip, const ledger_view *head, nanos now)
{
    *inquiry = (struct inquiry){.is_asking = true, .subject = *head, .started_at = now};
    if (!is_worth_asking(head))
        return;

    int rank = gossip->roster->rank;
    note question = {
        .kind = NOTE_INQUIRY, .rank = rank, .serial = gossip->rumours[rank].inquiry_serial + 1};
    question.inquiry = head->signature;
    take_question(inquiry, gossip, &question);
}

/* ---- Concluding ---- */

/* Each of these writes the reason, and returns the rank to blame. */
static int explain_transfer(const gossip *gossip, const ledger_view *head, match_state reply,
                            char *text, size_t room)
{
    int peer = head->signature.root;
    rank_text who = roster_describe(gossip->roster, peer);
    const char *match = head->signature.kind == OP_SEND ? "receive" : "send";
    if (!gossip_is_present(gossip, peer))
        (void)snprintf(text, room, "%s has left", who.text);
    else if (reply == MATCH_UNKNOWN)
        (void)snprintf(text, room, "%s does not answer: it is stopped, hung or cut off", who.text);
    else if (reply == MATCH_UNPOSTED)
        (void)snprintf(text, room, "%s has not posted the %s that matches it", who.text, match);
    else if (reply == MATCH_BEHIND_STREAM)
        (void)snprintf(text, room,
                       "at %s, the %s that matches it has not started: the stream is busy with "
                       "earlier work",
                       who.text, match);
    else
        (void)snprintf(text, room, "%s has %s the %s that matches it, and it is still running",
                       who.text, reply == MATCH_ENDED ? "finished" : "posted", match);
    return reply >= MATCH_UNDER_WAY ? -1 : peer;
}

static int explain_alone(const gossip *gossip, const ledger_view *head, char *text, size_t room)
{
    const roster *roster = gossip->roster;
    if (head->stage == STAGE_BEHIND_STREAM) {
        (void)snprintf(text, room,
                       "at %s, it has not started: the stream is busy with earlier work",
                       roster_describe(roster, roster->rank).text);
        return roster->rank;
    }

    if (head->waiting_for >= 0)
        (void)snprintf(text, room, "it is waiting for %s",
                       roster_describe(roster, head->waiting_for).text);
    else
        (void)snprintf(text, room, "it is still running");
    return head->waiting_for;
}

static void conclude(const inquiry *inquiry, gossip *gossip, const ledger_view *head, nanos now)
{
    char reason[FAILURE_MESSAGE_MAX];
    int blamed = is_worth_asking(head)
                     ? explain_transfer(gossip, head, inquiry->reply, reason, sizeof reason)
                     : explain_alone(gossip, head, reason, sizeof reason);
    char copy[64] = "";
    if (head->copies)
        (void)snprintf(copy, sizeof copy, "; copy %u of %u has not finished", head->copy,
                       head->copies);
    gossip_blame(gossip, now, BELAY_ERR_TIMEOUT, blamed, "%s timed out after %s at rank %d: %s%s",
                 signature_name(&head->signature, head->number).text,
                 clock_describe(head->deadline - head->since).text, gossip->roster->rank, reason,
                 copy);
}

static bool is_subject(const inquiry *inquiry, const ledger_view *head)
{
    return inquiry->is_asking && head->since == inquiry->subject.since &&
           signature_equal(&head->signature, &inquiry->subject.signature);
}

/* A group's members share a deadline, and on a stream one holds up all. The one whose peer the
 * kernel is waiting for says the most, and failing that a receive. */
static int urgency(const ledger_view *head)
{
    return 2 * (head->waiting_for == head->signature.root) + (head->signature.kind == OP_RECV);
}

static const ledger_view *most_urgent(const inquiry *inquiry, const workload *work)
{
    const ledger_view *found = NULL;
    for (int i = 0; i < work->other_count; i++) {
        const ledger_view *head = &work->others[i];
        if (is_subject(inquiry, head))
            return head;
        if (!found || head->deadline < found->deadline ||
            (head->deadline == found->deadline && urgency(head) > urgency(found)))
            found = head;
    }
    return found;
}

nanos inquiry_judge(inquiry *inquiry, gossip *gossip, nanos now)
{
    const ledger_view *head = most_urgent(inquiry, &gossip->work);
    if (!head || now < head->deadline)
        return head ? nanos_min(head->deadline, NANOS_NEVER) : NANOS_NEVER;
    if (!is_subject(inquiry, head))
        ask(inquiry, gossip, head, now);

    /* Never at once: the data may be waiting to be read. */
    bool awaits_reply = is_worth_asking(head) && inquiry->reply == MATCH_UNKNOWN;
    nanos ends_at = inquiry->started_at + (awaits_reply ? SURVEY_TIME : SURVEY_EARLY_TIME);
    if (now >= ends_at)
        conclude(inquiry, gossip, head, now);
    return ends_at;
}
