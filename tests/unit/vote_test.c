/* Whom the detectors blame for a mismatch, on a make-believe network. */
#include "unit/detector_world.h"

#define MS MILLISECOND
#define SPREADING (40 * MS)
#define PATIENCE (STORY_PEER_TIMEOUT / 2)

static op_signature *posted_by(world *w, int rank)
{
    return &w->actors[rank].work.heads[QUEUE_HOST].signature;
}

static void all_post_but_one_differs(world *w, uint64_t number, nanos timeout, int odd)
{
    for (int rank = 0; rank < w->size; rank++)
        world_post(w, rank, number, timeout);
    posted_by(w, odd)->count = 7;
}

static void find(world *w, int rank, op_signature own, int peer)
{
    mismatch found = {rank, peer, own, *posted_by(w, peer)};
    detector_note_mismatch(&w->actors[rank].detector, &found, w->now);
    w->actors[rank].ticks_at = w->now;
}

static void notice(world *w, int rank, int peer)
{
    find(w, rank, *posted_by(w, rank), peer);
}

static void expect_all_blame(const world *w, int odd, const char *words)
{
    world_expect_failure(w, BELAY_ERR_MISMATCH, odd, words);
    world_expect_failure_at(w, odd, BELAY_ERR_MISMATCH, odd, words);
}

STORY(all_name_the_odd_rank_whoever_notices, 3)
{
    int odd = w->seed % 2 ? 0 : world_pick(w, w->size);
    all_post_but_one_differs(w, (UINT64_C(1) << 32) * w->seed - 1, 10 * SECOND, odd);
    notice(w, odd, (odd + 1) % w->size);
    for (int rank = 0; rank < w->size; rank++)
        if (rank != odd && world_pick(w, 2))
            notice(w, rank, odd);
    world_run(w, SPREADING);
    expect_all_blame(w, odd, "(7 x i8");
    expect_all_blame(w, odd, "(1024 x i8");
    expect(w->sent[NOTE_BALLOTS] <= 16L * 11 * w->size);
}

STORY(a_tie_waits_for_the_ranks_that_post_late, 3)
{
    all_post_but_one_differs(w, 17, 10 * SECOND, 0);
    for (int rank = 2; rank < w->size; rank++)
        world_idle(w, rank, 17);
    notice(w, 1, 0);
    world_run(w, PATIENCE / 2);
    world_expect_no_failure(w);
    for (int rank = 2; rank < w->size; rank++)
        world_post(w, rank, 17, 10 * SECOND);
    world_run(w, SPREADING);
    expect_all_blame(w, 0, "rank 0 posted allreduce #17 (7 x");
}

STORY(a_tie_that_lasts_blames_the_higher_rank, 2)
{
    all_post_but_one_differs(w, 17, 10 * SECOND, 0);
    for (int rank = 2; rank < w->size; rank++)
        world_idle(w, rank, 17);
    notice(w, 0, 1);
    world_run(w, (w->size > 2 ? PATIENCE : 0) + SPREADING);
    expect_all_blame(w, 1, "but rank 0 posted allreduce #17 (7 x");
}

STORY(a_deadline_ends_the_vote_and_is_not_the_cause, 4)
{
    all_post_but_one_differs(w, 17, 20 * MS, 0);
    for (int rank = 3; rank < w->size; rank++)
        world_idle(w, rank, 17);
    notice(w, 1, 0);
    world_run(w, 20 * MS + SURVEY_TIME);
    expect_all_blame(w, 0, "rank 0 posted allreduce #17 (7 x");
}

STORY(a_stopped_rank_does_not_hold_up_a_majority, 5)
{
    all_post_but_one_differs(w, 17, 10 * SECOND, 0);
    w->actors[2].state = ACTOR_STOPPED;
    notice(w, 1, 0);
    world_run(w, SPREADING);
    expect_all_blame(w, 0, "rank 0 posted allreduce #17 (7 x");
}

STORY(data_left_over_from_an_earlier_collective_puts_that_one_to_the_vote, 4)
{
    all_post_but_one_differs(w, 17, 10 * SECOND, 0);
    world_post(w, 1, 18, 10 * SECOND);
    notice(w, 1, 0);
    world_run(w, PATIENCE + SPREADING);
    expect_all_blame(w, 0, "posted allreduce #17 (1024 x");
}

STORY(a_finding_that_the_ballots_do_not_bear_out_still_fails_all, 2)
{
    for (int rank = 0; rank < w->size; rank++)
        world_post(w, rank, 17, 10 * SECOND);
    find(w, 0, (op_signature){.number = 18, .kind = OP_BARRIER}, 1);
    world_run(w, SPREADING);
    expect_all_blame(w, 1, "but rank 0 posted barrier #18");
}

TEST(ballots_of_ranks_outside_the_group_are_refused)
{
    note made = {.kind = NOTE_BALLOTS, .ballots.camps[3].ranks = 1 << 4};
    expect(note_is_valid(&made, 5) && !note_is_valid(&made, 4));
}
