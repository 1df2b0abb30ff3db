#include "watchdog/departure.h"

#include <inttypes.h>
#include <stdio.h>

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

void departure_take_goodbye(departure *departure, gossip *gossip, int from, const note *note,
                            nanos now)
{
    rumour *of = &gossip->rumours[note->rank];
    if (of->presence == LEFT)
        return;

    of->finished = note->finished;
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

/* Earlier operations are spared: here by waiting for them, at the peers by saying so. */
static void judge_beyond(gossip *gossip, int rank, const ledger_view *head, nanos now)
{
    uint64_t limit = gossip->rumours[rank].finished;
    if (head->number < limit || gossip->work.finished < limit)
        return;

    note made = {.kind = NOTE_VERDICT, .rank = rank};
    made.verdict = (verdict){.cause = BELAY_ERR_PEER_DEAD, .spared = limit};
    (void)snprintf(made.verdict.message, sizeof made.verdict.message,
                   "%s left before %s #%" PRIu64 ": it destroyed the communicator or exited",
                   roster_describe(gossip->roster, rank).text,
                   signature_kind_name(&head->signature), head->number);
    gossip_take_verdict(gossip, -1, &made, now);
}

static void judge_stalled(gossip *gossip, int rank, const ledger_view *head, nanos now)
{
    const rumour *of = &gossip->rumours[rank];
    if (of->presence == PRESENT || head->stage != STAGE_RUNNING ||
        now - nanos_max(head->since, of->gone_at) < gossip->peer_timeout)
        return;

    gossip_blame(gossip, now, BELAY_ERR_PEER_DEAD, rank,
                 "%s left, and its data for %s #%" PRIu64 " has not come in %s",
                 roster_describe(gossip->roster, rank).text, signature_kind_name(&head->signature),
                 head->number, clock_describe(gossip->peer_timeout).text);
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
