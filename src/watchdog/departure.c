#include "watchdog/departure.h"

#include <stdio.h>
#include <stdlib.h>

/* A graph's replays are in no goodbye, so a kernel that may be meeting one gets this long to take
 * what has been sent. */
#define KERNEL_GRACE (500 * MILLISECOND)

void departure_init(departure *departure)
{
    *departure = (struct departure){.earliest = -1, .missing = -1};
}

static void keep_earlier(const gossip *gossip, int *kept, int rank)
{
    const rumour *of = gossip->rumours;
    if (*kept < 0 || of[rank].finished < of[*kept].finished ||
        (of[rank].finished == of[*kept].finished && rank < *kept))
        *kept = rank;
}

static void keep_transfers(gossip *gossip, rumour *of, const tally *transfers, nanos now)
{
    const roster *roster = gossip->roster;
    of->transfers = malloc(sizeof *of->transfers);
    if (of->transfers)
        *of->transfers = *transfers;
    else if (gossip_may_judge(gossip))
        gossip_blame(gossip, now, BELAY_ERR_SYSTEM, roster->rank,
                     "%s ran out of memory for a goodbye",
                     roster_describe(roster, roster->rank).text);
}

void departure_take_goodbye(departure *departure, gossip *gossip, int from, const note *note,
                            nanos now)
{
    rumour *of = &gossip->rumours[note->rank];
    if (of->presence == LEFT)
        return;

    of->finished = note->finished;
    if (note->kind == NOTE_LONG_GOODBYE)
        keep_transfers(gossip, of, &note->transfers, now);
    gossip->news++;
    gossip_spread(gossip, note, from);
    gossip_lose(gossip, note->rank, LEFT, now);
    if (note->rank == gossip->roster->rank)
        return;

    keep_earlier(gossip, &departure->earliest, note->rank);
    gossip->port.left(gossip->port.arg, note->rank);
}

void departure_note_gone(departure *departure, gossip *gossip, int peer, nanos now)
{
    if (!gossip_is_present(gossip, peer))
        return;

    const contact *gone = gossip_contact(gossip, peer, now);
    /* Still in create: the rendezvous knows better why. */
    if (!gone->is_heard && gone->is_founding && !gossip->is_leaving)
        return;

    /* Only a peer that was talking to this rank would have sent its goodbye here. Another's may be
     * on its way round; if it died, those who were watching it say so. */
    if (gone->is_heard && gossip_may_judge(gossip))
        gossip_blame(gossip, now, BELAY_ERR_PEER_DEAD, peer, "%s died%s",
                     roster_describe(gossip->roster, peer).text, gossip_during(gossip).text);

    gossip->rumours[peer].finished = gossip->work.posted;
    gossip_lose(gossip, peer, MISSING, now);
    keep_earlier(gossip, &departure->missing, peer);
}

/* What the rank did finish is spared, here and at the peers. */
static void blame_for_leaving(gossip *gossip, int rank, const ledger_view *head, nanos now)
{
    note made = {.kind = NOTE_VERDICT, .rank = rank};
    made.verdict =
        (verdict){.cause = BELAY_ERR_PEER_DEAD, .spared = gossip->rumours[rank].finished};
    char where[32] = "";
    if (head->signature.is_captured || signature_is_transfer(&head->signature))
        (void)snprintf(where, sizeof where, " at rank %d", gossip->roster->rank);
    (void)snprintf(made.verdict.message, sizeof made.verdict.message,
                   "%s left before %s%s: it destroyed the communicator or exited",
                   roster_describe(gossip->roster, rank).text,
                   signature_name(&head->signature, head->number).text, where);
    gossip_take_verdict(gossip, -1, &made, now);
}

static void judge_beyond(gossip *gossip, int rank, const ledger_view *head, nanos now)
{
    uint64_t limit = gossip->rumours[rank].finished;
    if (head->number >= limit && gossip->work.finished >= limit)
        blame_for_leaving(gossip, rank, head, now);
}

static bool has_run_without(const rumour *of, const ledger_view *head, nanos span, nanos now)
{
    return of->presence != PRESENT && head->stage == STAGE_RUNNING &&
           now - nanos_max(head->since, of->gone_at) >= span;
}

static void judge_stalled(gossip *gossip, int rank, const ledger_view *head, nanos now)
{
    if (has_run_without(&gossip->rumours[rank], head, gossip->peer_timeout, now))
        gossip_blame(gossip, now, BELAY_ERR_PEER_DEAD, rank,
                     "%s left, and its data for %s has not come in %s",
                     roster_describe(gossip->roster, rank).text,
                     signature_name(&head->signature, head->number).text,
                     clock_describe(gossip->peer_timeout).text);
}

static bool is_past_kernel_grace(const gossip *gossip, int rank, const ledger_view *head, nanos now)
{
    return has_run_without(&gossip->rumours[rank], head,
                           nanos_min(KERNEL_GRACE, gossip->peer_timeout), now);
}

static void judge_replay(gossip *gossip, const ledger_view *head, nanos now)
{
    int rank = head->waiting_for;
    if (rank < 0)
        return;
    if (gossip->rumours[rank].presence == LEFT && is_past_kernel_grace(gossip, rank, head, now))
        blame_for_leaving(gossip, rank, head, now);
    else
        judge_stalled(gossip, rank, head, now);
}

static void judge_transfer(gossip *gossip, const ledger_view *head, nanos now)
{
    int peer = head->signature.root;
    const rumour *of = &gossip->rumours[peer];
    bool on_stream = head->signature.on_stream;
    if (of->presence == LEFT &&
        !tally_counts_match(of->transfers, &head->signature, gossip->roster->rank) &&
        (!on_stream || is_past_kernel_grace(gossip, peer, head, now)))
        blame_for_leaving(gossip, peer, head, now);
    /* One in a group's kernel may be waiting for any of the others. */
    else if (!on_stream || head->waiting_for >= 0)
        judge_stalled(gossip, on_stream ? head->waiting_for : peer, head, now);
}

bool departure_can_finish_transfer(const gossip *gossip, int rank, nanos now)
{
    for (int i = 0; i < gossip->work.other_count; i++) {
        const ledger_view *head = &gossip->work.others[i];
        if (head->signature.on_stream || head->signature.root != rank)
            continue;
        const rumour *of = &gossip->rumours[rank];
        if (tally_counts_match(of->transfers, &head->signature, gossip->roster->rank) &&
            !has_run_without(of, head, gossip->peer_timeout, now))
            return true;
    }
    return false;
}

void departure_judge(const departure *departure, gossip *gossip, nanos now)
{
    for (int queue = 0; queue < COLLECTIVE_QUEUES; queue++) {
        if (!gossip->work.has_head[queue])
            continue;

        const ledger_view *head = &gossip->work.heads[queue];
        if (departure->earliest >= 0)
            judge_beyond(gossip, departure->earliest, head, now);
        if (head->waiting_for >= 0)
            judge_stalled(gossip, head->waiting_for, head, now);
        if (departure->missing >= 0 && head->number >= gossip->rumours[departure->missing].finished)
            judge_stalled(gossip, departure->missing, head, now);
    }
    for (int i = 0; i < gossip->work.other_count; i++) {
        const ledger_view *head = &gossip->work.others[i];
        if (head->signature.is_captured)
            judge_replay(gossip, head, now);
        else
            judge_transfer(gossip, head, now);
    }
}

void departure_hand_over(gossip *gossip)
{
    for (int i = 0; i < gossip->contact_count; i++) {
        contact *peer = &gossip->contacts[i];
        if (!gossip_is_present(gossip, peer->rank) || peer->handover_serial == gossip->news)
            continue;

        peer->handover_serial = gossip->news;
        gossip_send(gossip, peer->rank, &(note){.kind = NOTE_HANDOVER, .serial = gossip->news});
    }
}

/* Would waiting for its receipt be in vain? */
static bool is_past_telling(const gossip *gossip, const contact *peer, nanos verdict_at)
{
    if (peer->is_founding && !peer->is_heard)
        return true;
    if (!gossip->has_verdict)
        return false;

    const note *verdict = &gossip->verdict;
    return verdict_at - peer->heard_at > gossip->peer_timeout / 2 ||
           (verdict->rank == peer->rank && (verdict->verdict.cause == BELAY_ERR_PEER_SILENT ||
                                            verdict->verdict.cause == BELAY_ERR_PEER_DEAD));
}

bool departure_is_handed_over(const gossip *gossip)
{
    for (int i = 0; i < gossip->contact_count; i++) {
        const contact *peer = &gossip->contacts[i];
        if (gossip_is_present(gossip, peer->rank) && peer->receipt_serial != gossip->news &&
            !is_past_telling(gossip, peer, gossip->verdict_at))
            return false;
    }
    return true;
}
