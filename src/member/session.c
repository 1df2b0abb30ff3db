#include "member/session.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void session_init(session *group, session_send_fn send, bool is_only_one)
{
    memset(group, 0, offsetof(session, joins));
    group->send = send;
    group->is_only_one = is_only_one;
    group->root_rank = -1;
}

static void tell(const session *group, rank_set ranks, note_kind kind, const void *data,
                 size_t bytes)
{
    for (int rank = 0; rank < RANKS_MAX; rank++)
        if ((ranks & rank_set_of(rank)) && group->lines[rank])
            group->send(group->lines[rank], kind, data, bytes);
}

static bool is_live(const session *group)
{
    return group->state == SESSION_FORMING || group->state == SESSION_MEETING;
}

static rank_set absent_ranks(const session *group)
{
    return rank_set_all(group->size) & ~group->joined;
}

/* ---- Failing ---- */

void session_tick(session *group, nanos now)
{
    if (group->state != SESSION_TELLING || (absent_ranks(group) && now < group->forget_at))
        return;
    group->state = SESSION_OVER;
    tell(group, group->joined, NOTE_ADJOURNED, NULL, 0);
}

static void spread(session *group, const failure_note *failure, nanos now)
{
    group->state = SESSION_TELLING;
    group->failure = *failure;
    tell(group, group->joined, NOTE_FAILURE, failure, sizeof *failure);
    /* A rank that has missed the deadline may have skipped this create. If it comes now, it does
     * better to wait for the others' next try than to fail in its turn. */
    bool is_worth_keeping = failure->cause != BELAY_ERR_TIMEOUT || group->is_only_one;
    group->forget_at = now + (is_worth_keeping ? FAILURE_LINGER : 0);
}

__attribute__((format(printf, 5, 6))) static void
blame(session *group, nanos now, belay_status cause, int rank, const char *format, ...)
{
    failure_note failure = {.cause = cause, .rank = rank};
    va_list args;
    va_start(args, format);
    vsnprintf(failure.message, sizeof failure.message, format, args);
    va_end(args);
    spread(group, &failure, now);
}

/* ---- Attendance ---- */

static void report_attendance(const session *group, rank_set ranks, note_kind kind)
{
    attendance seen = {.absent = absent_ranks(group),
                       .silent = group->silent,
                       .behind = group->joined & ~group->offered,
                       .refusals = group->refusals};
    tell(group, ranks, kind, &seen, sizeof seen);
}

/* One roll call is enough: the first rank's deadline ends the create for all. */
static void call_roll(session *group, int asker)
{
    group->asking |= rank_set_of(asker);
    if (group->has_called_roll)
        return;
    group->has_called_roll = true;
    group->silent = group->joined & ~rank_set_of(asker);
    tell(group, group->silent, NOTE_ROLL_CALL, NULL, 0);
}

static void settle(session *group, nanos now)
{
    if (is_live(group))
        report_attendance(group, group->asking, NOTE_ATTENDANCE);
    session_tick(group, now);
}

/* ---- Joining ---- */

bool session_is_for(const session *group, const join_note *join)
{
    if (group->state == SESSION_OVER)
        return false;
    if (group->is_only_one || !(group->joined & rank_set_of(join->rank)))
        return true;
    /* The same process again has moved on to its next create; another one is a duplicate. */
    return is_live(group) && group->joins[join->rank].process != join->process;
}

static void check_join(session *group, const join_note *join, nanos now)
{
    if (group->joined & rank_set_of(join->rank)) {
        const join_note *first = &group->joins[join->rank];
        blame(group, now, BELAY_ERR_MISMATCH, join->rank,
              "rank %d was claimed twice: on %s by pid %d, and on %s by pid %d", join->rank,
              first->host, first->pid, join->host, join->pid);
    } else if (group->joined && join->size != group->size) {
        const join_note *seated = &group->joins[__builtin_ctzll(group->joined)];
        /* Two against one settles it; one against one goes to the lower rank. */
        bool is_outvoted = (group->joined & (group->joined - 1)) || seated->rank < join->rank;
        const join_note *odd = is_outvoted ? join : seated;
        const join_note *other = is_outvoted ? seated : join;
        blame(group, now, BELAY_ERR_MISMATCH, odd->rank,
              "rank %d (%s, pid %d) has size %d, but rank %d (%s, pid %d) has size %d", odd->rank,
              odd->host, odd->pid, odd->size, other->rank, other->host, other->pid, other->size);
    }
}

bool session_join(session *group, const join_note *join, void *line, nanos now)
{
    if (is_live(group))
        check_join(group, join, now);
    if (join->size > group->size)
        group->size = join->size;

    rank_set seat = rank_set_of(join->rank);
    bool gets_seat = !(group->joined & seat);
    if (gets_seat) {
        group->joined |= seat;
        group->joins[join->rank] = *join;
        group->lines[join->rank] = line;
    }

    if (is_live(group)) {
        group->root_rank = join->serves_root ? join->rank : group->root_rank;
        group->state = absent_ranks(group) ? SESSION_FORMING : SESSION_MEETING;
        int32_t root_rank = group->root_rank;
        tell(group, join->serves_root ? group->joined : seat, NOTE_SEATED, &root_rank,
             sizeof root_rank);
    } else {
        group->send(line, NOTE_FAILURE, &group->failure, sizeof group->failure);
        if (!gets_seat)
            group->send(line, NOTE_ADJOURNED, NULL, 0);
    }
    settle(group, now);
    return gets_seat;
}

/* ---- Meetings ---- */

static bool take_offer(session *group, int rank, note_kind kind, const void *data, size_t bytes)
{
    if (!group->offered) {
        group->offer_kind = kind;
        group->offer_bytes = bytes;
    }
    if ((group->offered & rank_set_of(rank)) || bytes > OFFER_BYTES_MAX ||
        kind != group->offer_kind || bytes != group->offer_bytes)
        return false;

    memcpy(group->offers + (size_t)rank * bytes, data, bytes);
    group->offered |= rank_set_of(rank);
    if (group->offered != rank_set_all(group->size))
        return true;

    tell(group, group->joined, NOTE_RESULT, group->offers, (size_t)group->size * bytes);
    group->offered = 0;
    if (kind == NOTE_LAST_OFFER)
        group->state = SESSION_OVER;
    return true;
}

/* False if the note makes no sense here. */
static bool take_note(session *group, int rank, note_kind kind, const void *data, size_t bytes,
                      nanos now)
{
    failure_note failure;
    switch (kind) {
    case NOTE_OFFER:
    case NOTE_LAST_OFFER:
        return take_offer(group, rank, kind, data, bytes);
    case NOTE_QUERY:
        call_roll(group, rank);
        return true;
    case NOTE_CENSUS:
        report_attendance(group, rank_set_of(rank), NOTE_CENSUS);
        return true;
    case NOTE_HERE:
        return true;
    case NOTE_FAILURE:
        if (!note_read_failure(data, bytes, &failure))
            return false;
        spread(group, &failure, now);
        return true;
    default:
        return false;
    }
}

void session_hear(session *group, int rank, note_kind kind, const void *data, size_t bytes,
                  nanos now)
{
    if (!is_live(group))
        return;
    group->silent &= ~rank_set_of(rank);
    if (!take_note(group, rank, kind, data, bytes, now))
        blame(group, now, BELAY_ERR_MISMATCH, rank,
              "rank %d (%s, pid %d) is at another step of create than the others", rank,
              group->joins[rank].host, group->joins[rank].pid);
    settle(group, now);
}

void session_lose(session *group, int rank, nanos now)
{
    group->lines[rank] = NULL;
    /* Rank 0 has destroyed it. Its root may live on, but only for other creates. */
    if (group->joins[rank].serves_root && !group->is_only_one)
        group->forget_at = now;
    if (is_live(group))
        blame(group, now, BELAY_ERR_PEER_DEAD, rank, "rank %d (%s, pid %d) died during create",
              rank, group->joins[rank].host, group->joins[rank].pid);
    settle(group, now);
}
