#include "watchdog/silence.h"

#include <stdio.h>

/* A line that has failed unseen is noticed by its missing beats, so they are never rare. */
#define BEAT_MAX (500 * MILLISECOND)

nanos silence_beat(nanos peer_timeout)
{
    /* An outage of half the timeout, a redial of a quarter and one beat must fit in the timeout. */
    return nanos_max(MILLISECOND, nanos_min(peer_timeout / 10, BEAT_MAX));
}

void silence_init(silence *silence)
{
    *silence = (struct silence){.unreachable = -1};
}

nanos silence_send_beats(gossip *gossip, nanos now)
{
    nanos next = NANOS_NEVER;
    for (int i = 0; i < gossip->contact_count; i++) {
        contact *peer = &gossip->contacts[i];
        if (!gossip_is_present(gossip, peer->rank))
            continue;

        if (now >= peer->beat_at) {
            /* On a grid, so that one wake-up serves all contacts and communicators. */
            nanos beat = silence_beat(gossip->roster->cards[peer->rank].peer_timeout);
            peer->beat_at = (now / beat + 1) * beat;
            gossip_send(gossip, peer->rank, &(note){.kind = NOTE_BEAT});
        }
        next = nanos_min(next, peer->beat_at);
    }
    return next;
}

static void allow_a_redial(const gossip *gossip, contact *peer, nanos now)
{
    peer->heard_at = nanos_max(peer->heard_at, now - gossip->peer_timeout / 2);
}

void silence_note_word(gossip *gossip, const contact *from, nanos now)
{
    if (now - from->heard_at < gossip->peer_timeout / 2 || !silence_is_cut_off(gossip, now))
        return;
    for (int i = 0; i < gossip->contact_count; i++)
        allow_a_redial(gossip, &gossip->contacts[i], now);
}

void silence_take_alive(gossip *gossip, int from, const note *note, nanos now)
{
    rumour *of = &gossip->rumours[note->rank];
    if (note->serial <= of->alive_serial)
        return;

    /* It may be back from an outage, with the direct connection yet to recover. */
    if (!silence_is_known_alive(gossip, note->rank, now))
        for (int i = 0; i < gossip->contact_count; i++)
            if (gossip->contacts[i].rank == note->rank)
                allow_a_redial(gossip, &gossip->contacts[i], now);

    of->alive_serial = note->serial;
    of->alive_at = now;
    gossip_spread(gossip, note, from);
}

static bool was_doubted_within(const rumour *of, nanos span, nanos now)
{
    return of->presence == PRESENT && of->doubt_serial && now - of->doubted_at < span;
}

static bool is_in_doubt(const gossip *gossip, int rank, nanos now)
{
    return was_doubted_within(&gossip->rumours[rank], gossip->peer_timeout / 3, now);
}

void silence_take_doubt(gossip *gossip, int from, const note *note, nanos now)
{
    rumour *of = &gossip->rumours[note->rank];
    if (note->serial <= of->doubt_serial)
        return;

    if (!is_in_doubt(gossip, note->rank, now))
        of->doubted_since = now;
    of->doubt_serial = note->serial;
    of->doubted_at = now;
    of->doubter = (int)note->doubter;
    gossip_spread(gossip, note, from);

    if (note->rank == gossip->roster->rank) {
        struct note answer = {.kind = NOTE_ALIVE, .rank = note->rank};
        answer.serial = of->alive_serial + 1;
        silence_take_alive(gossip, -1, &answer, now);
    }
}

void silence_note_unreachable(silence *silence, int peer, const char *tried, nanos now)
{
    if (peer == silence->unreachable)
        return;

    silence->unreachable = peer;
    silence->unreachable_at = now;
    (void)snprintf(silence->tried, sizeof silence->tried, "%s", peer < 0 ? "" : tried);
}

static bool has_answered_since(const rumour *of, nanos since)
{
    return of->alive_serial && of->alive_at >= since;
}

/* One doubt a beat about each rank is enough, whoever raises it. */
void silence_doubt(gossip *gossip, int rank, nanos now)
{
    const rumour *of = &gossip->rumours[rank];
    if (was_doubted_within(of, silence_beat(gossip->peer_timeout), now))
        return;

    note made = {.kind = NOTE_DOUBT, .rank = rank, .serial = of->doubt_serial + 1};
    made.doubter = gossip->roster->rank;
    silence_take_doubt(gossip, -1, &made, now);
}

bool silence_is_known_alive(const gossip *gossip, int rank, nanos now)
{
    return has_answered_since(&gossip->rumours[rank], now - gossip->peer_timeout / 2);
}

/* A founding contact that has yet to speak is still in create, which has a deadline of its own. */
bool silence_owes_beats(const gossip *gossip, const contact *peer)
{
    return gossip_is_present(gossip, peer->rank) && (peer->is_heard || !peer->is_founding);
}

bool silence_is_cut_off(const gossip *gossip, nanos now)
{
    int missed = 0;
    for (int i = 0; i < gossip->contact_count; i++) {
        const contact *peer = &gossip->contacts[i];
        if (!silence_owes_beats(gossip, peer))
            continue;
        if (now - peer->heard_at < gossip->peer_timeout / 2)
            return false;
        missed++;
    }
    return missed > 1;
}

void silence_blame_cut(gossip *gossip, int one, int other, const char *tried, nanos now)
{
    int lower = one < other ? one : other;
    int higher = one < other ? other : one;
    gossip_blame(gossip, now, BELAY_ERR_LINK, higher, "no rail works between %s and %s%s%s%s",
                 roster_describe(gossip->roster, higher).text,
                 roster_describe(gossip->roster, lower).text, gossip_during(gossip).text,
                 *tried ? "; tried " : ", though both are alive", tried);
}

/* A cut between two hosts parts many pairs of ranks: all name the one with the highest rank. */
static void blame_highest_cut(gossip *gossip, int peer, const char *tried, nanos now)
{
    int own = gossip->roster->rank;
    for (int rank = gossip->roster->size - 1; rank > own && rank > peer; rank--) {
        if (is_in_doubt(gossip, rank, now) && silence_is_known_alive(gossip, rank, now)) {
            silence_blame_cut(gossip, gossip->rumours[rank].doubter, rank, "", now);
            return;
        }
    }
    silence_blame_cut(gossip, own, peer, tried, now);
}

/* The answer to a fresh doubt may be on its way. */
static bool has_failed_to_answer(const gossip *gossip, int rank, nanos now)
{
    return is_in_doubt(gossip, rank, now) && !silence_is_known_alive(gossip, rank, now) &&
           now - gossip->rumours[rank].doubted_since >= silence_beat(gossip->peer_timeout);
}

static void blame_lowest_silent(gossip *gossip, int peer, nanos now)
{
    const roster *roster = gossip->roster;
    duration_text timeout = clock_describe(gossip->peer_timeout);
    if (silence_is_cut_off(gossip, now)) {
        gossip_blame(gossip, now, BELAY_ERR_PEER_SILENT, roster->rank,
                     "%s is cut off: it has heard none of its peers for %s%s",
                     roster_describe(roster, roster->rank).text, timeout.text,
                     gossip_during(gossip).text);
        return;
    }

    int rank = 0;
    while (rank < peer && !has_failed_to_answer(gossip, rank, now))
        rank++;
    gossip_blame(gossip, now, BELAY_ERR_PEER_SILENT, rank,
                 "%s has been silent for %s%s: it is stopped, hung or cut off",
                 roster_describe(roster, rank).text, timeout.text, gossip_during(gossip).text);
}

/* The links cannot tell a cut from a silent peer, so it is a cut only once the peer answers. */
static nanos judge_unreachable(const silence *silence, gossip *gossip, nanos now)
{
    int peer = silence->unreachable;
    if (peer < 0 || !gossip_is_present(gossip, peer))
        return NANOS_NEVER;

    nanos limit = silence->unreachable_at + gossip->peer_timeout;
    if (has_answered_since(&gossip->rumours[peer], silence->unreachable_at))
        blame_highest_cut(gossip, peer, silence->tried, now);
    else if (now >= limit)
        blame_lowest_silent(gossip, peer, now);
    else
        silence_doubt(gossip, peer, now);
    return limit;
}

nanos silence_judge(silence *silence, gossip *gossip, nanos now)
{
    nanos next = judge_unreachable(silence, gossip, now);
    for (int i = 0; i < gossip->contact_count && gossip_may_judge(gossip); i++) {
        const contact *peer = &gossip->contacts[i];
        if (!silence_owes_beats(gossip, peer))
            continue;

        nanos limit = peer->heard_at + gossip->peer_timeout;
        if (now >= limit && silence_is_known_alive(gossip, peer->rank, now))
            blame_highest_cut(gossip, peer->rank, "", now);
        else if (now >= limit)
            blame_lowest_silent(gossip, peer->rank, now);
        else if (now >= limit - gossip->peer_timeout / 2)
            silence_doubt(gossip, peer->rank, now);
        next = nanos_min(next, limit);
    }
    return next;
}
