#include "watchdog/note.h"

#include <string.h>

#define WITH(member) (NOTE_HEADER_BYTES + sizeof(((note *)NULL)->member))

note note_goodbye(int rank, uint64_t finished, const tally *transfers)
{
    note made = {.kind = transfers ? NOTE_LONG_GOODBYE : NOTE_GOODBYE, .rank = rank};
    made.finished = finished;
    if (transfers)
        made.transfers = *transfers;
    return made;
}

size_t note_bytes(uint32_t kind)
{
    static const size_t bytes[NOTE_KINDS] = {
        [NOTE_VERDICT] = WITH(verdict),
        [NOTE_GOODBYE] = WITH(finished),
        [NOTE_NICS] = WITH(nics_down),
        [NOTE_HANDOVER] = NOTE_HEADER_BYTES,
        [NOTE_RECEIPT] = NOTE_HEADER_BYTES,
        [NOTE_BEAT] = NOTE_HEADER_BYTES,
        [NOTE_DOUBT] = WITH(doubter),
        [NOTE_ALIVE] = NOTE_HEADER_BYTES,
        [NOTE_SURVEY] = WITH(survey),
        [NOTE_COMPARE] = WITH(compare),
        [NOTE_INQUIRY] = WITH(inquiry),
        [NOTE_REPLY] = WITH(reply),
        [NOTE_BALLOTS] = WITH(ballots),
        [NOTE_LONG_GOODBYE] = WITH(finished) + sizeof(tally),
        [NOTE_RIDER] = NOTE_HEADER_BYTES + SHORT_RIDER_BYTES,
        [NOTE_LONG_RIDER] = WITH(rider),
    };
    return kind < NOTE_KINDS ? bytes[kind] : 0;
}

static bool is_rank(int64_t rank, int size)
{
    return rank >= 0 && rank < size;
}

static bool is_rank_or_none(int64_t rank, int size)
{
    return rank == -1 || is_rank(rank, size);
}

static bool is_valid_survey(const survey *survey, int size)
{
    for (int queue = 0; queue < COLLECTIVE_QUEUES; queue++) {
        const standing *last = &survey->last[queue];
        if (!is_rank(last->rank, size) || !is_rank_or_none(last->waiting_for, size) ||
            last->stage > STANDING_RUNNING)
            return false;
    }
    return is_rank_or_none(survey->mute, size);
}

static bool are_valid_ballots(const ballots *cast, int size)
{
    for (int i = 0; i < CAMPS_MAX; i++)
        if (cast->camps[i].ranks >> (size - 1) > 1)
            return false;
    return true;
}

bool note_is_valid(const note *note, int size)
{
    switch (note->kind) {
    case NOTE_VERDICT:
        /* The blame is only shown, never used as an index: a rendezvous may name a stray rank. */
        return note->verdict.cause < 0 && note->verdict.cause >= INT16_MIN &&
               memchr(note->verdict.message, 0, sizeof note->verdict.message);
    case NOTE_DOUBT:
        return is_rank(note->rank, size) && is_rank(note->doubter, size);
    case NOTE_INQUIRY:
        return is_rank(note->rank, size) && signature_is_transfer(&note->inquiry) &&
               is_rank(note->inquiry.root, size);
    case NOTE_REPLY:
        return is_rank(note->rank, size) && note->reply <= MATCH_ENDED;
    case NOTE_SURVEY:
        return is_valid_survey(&note->survey, size);
    case NOTE_BALLOTS:
        return are_valid_ballots(&note->ballots, size);
    default:
        return note->kind < NOTE_KINDS && is_rank(note->rank, size);
    }
}
