/* The root's decisions about one create, with no sockets and no clock. */
#include <string.h>

#include "harness/check.h"
#include "member/session.h"

typedef struct inbox {
    int counts[NOTE_CALL_AGAIN + 1];
    failure_note failure;
    attendance seen;
} inbox;

static session group;
static inbox inboxes[RANKS_MAX + 1];

static void deliver(void *line, note_kind kind, const void *data, size_t bytes)
{
    inbox *box = line;
    box->counts[kind]++;
    if (kind == NOTE_FAILURE)
        expect(note_read_failure(data, bytes, &box->failure));
    if (kind == NOTE_ATTENDANCE)
        memcpy(&box->seen, data, sizeof box->seen);
}

static join_note note_of(int rank, int size, int process)
{
    return (join_note){.process = (uint64_t)process, .rank = rank, .size = size, .pid = process};
}

static bool join_as(int rank, int size, int process)
{
    join_note note = note_of(rank, size, process);
    expect(session_is_for(&group, &note));
    return session_join(&group, &note, &inboxes[process], 0);
}

static void seat_first(int count, int size)
{
    session_init(&group, deliver, false);
    for (int rank = 0; rank < count; rank++)
        expect(join_as(rank, size, rank));
}

static void say(int rank, note_kind kind)
{
    session_hear(&group, rank, kind, "", 0, 0);
}

static void expect_blame(int asker, int blamed, const char *words)
{
    char text[FAILURE_MESSAGE_MAX];
    expect_equal(attendance_explain(&inboxes[asker].seen, asker, text, sizeof text), blamed);
    expect_contains(text, words);
}

TEST(missing_ranks_are_named_in_ranges)
{
    seat_first(2, 64);
    say(1, NOTE_QUERY);
    expect_blame(1, 2, "ranks 2-63 never arrived");
    expect(join_as(4, 64, 4) && join_as(6, 64, 6));
    expect_blame(1, 2, "ranks 2-3, 5, 7-63 never arrived");
}

TEST(a_rank_that_hangs_is_blamed_rather_than_those_it_holds_up)
{
    seat_first(4, 4);
    say(0, NOTE_OFFER);
    say(1, NOTE_QUERY);
    say(0, NOTE_HERE);
    say(2, NOTE_HERE);
    expect_blame(1, 3, "rank 3 stopped answering");
    say(3, NOTE_HERE);
    expect_blame(1, 2, "ranks 2-3 did not finish");
}

TEST(a_second_claim_to_a_rank_fails_everyone)
{
    seat_first(2, 3);
    join_note next_create = note_of(1, 3, 1);
    expect(!session_is_for(&group, &next_create));
    expect(!join_as(1, 3, 9));
    expect(join_as(2, 3, 2));
    const int processes[] = {0, 1, 9, 2};
    for (size_t i = 0; i < count_of(processes); i++) {
        const failure_note *failure = &inboxes[processes[i]].failure;
        expect(failure->cause == BELAY_ERR_MISMATCH && failure->rank == 1);
        expect_contains(failure->message, "pid 9");
    }
    expect_equal(group.state, SESSION_OVER);
}

TEST(the_odd_size_is_blamed_whoever_comes_first)
{
    session_init(&group, deliver, false);
    expect(join_as(1, 3, 1) && join_as(0, 2, 0));
    expect(inboxes[0].failure.cause == BELAY_ERR_MISMATCH && inboxes[0].failure.rank == 1);

    session_init(&group, deliver, false);
    expect(join_as(1, 3, 1) && join_as(2, 3, 2) && join_as(0, 4, 0));
    expect_equal(inboxes[2].failure.rank, 0);
}

TEST(a_failure_waits_for_latecomers_but_not_for_ever)
{
    seat_first(2, 4);
    session_lose(&group, 1, 0);
    join_note restarted = note_of(1, 4, 9);
    expect(!session_is_for(&group, &restarted));
    expect(join_as(2, 4, 2));
    expect(inboxes[2].failure.cause == BELAY_ERR_PEER_DEAD && inboxes[2].failure.rank == 1);
    session_tick(&group, FAILURE_LINGER - 1);
    expect_equal(inboxes[0].counts[NOTE_ADJOURNED], 0);
    session_tick(&group, FAILURE_LINGER);
    expect(inboxes[0].counts[NOTE_ADJOURNED] == 1 && group.state == SESSION_OVER);
}

TEST(a_failure_is_forgotten_when_the_roots_rank_leaves)
{
    join_note host = note_of(0, 3, 0);
    host.serves_root = true;
    session_init(&group, deliver, false);
    expect(session_join(&group, &host, &inboxes[0], 0) && join_as(1, 3, 1));
    session_lose(&group, 1, 0);
    expect_equal(group.state, SESSION_TELLING);
    session_lose(&group, 0, 0);
    expect_equal(group.state, SESSION_OVER);
}

TEST(ranks_at_different_meetings_fail_instead_of_waiting)
{
    seat_first(2, 2);
    say(0, NOTE_OFFER);
    say(1, NOTE_LAST_OFFER);
    expect(inboxes[0].failure.cause == BELAY_ERR_MISMATCH && !inboxes[0].counts[NOTE_RESULT]);
}

TEST(malformed_notes_are_not_read)
{
    join_note read;
    const join_note bad[] = {note_of(-1, 2, 0), note_of(2, 2, 0), note_of(64, 65, 0)};
    for (size_t i = 0; i < count_of(bad); i++)
        expect(!note_read_join(&bad[i], sizeof bad[i], &read));
    failure_note failure = {.cause = BELAY_OK};
    expect(!note_read_failure(&failure, sizeof failure, &(failure_note){0}));
}
