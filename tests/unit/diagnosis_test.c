/* What the detectors say when an operation is late, on a make-believe network. */
#include "unit/detector_world.h"

#define MS MILLISECOND
#define DEADLINE (60 * MS)
/* The survey, a round for the ranks that did not ask, and the spreading of the verdict. */
#define DIAGNOSIS (SURVEY_TIME + 20 * MS)

/* Some at once and some a little later, so that deadlines pass during each other's surveys. */
static void all_post(world *w, uint64_t number, nanos timeout)
{
    for (int rank = 0; rank < w->size; rank++)
        world_post(w, rank, number, timeout + world_pick(w, 2) * world_pick(w, 60) * MS);
}

static void run_past_every_deadline(world *w)
{
    world_run(w, DEADLINE + 60 * MS + DIAGNOSIS);
}

STORY(all_name_the_rank_that_has_not_posted, 2)
{
    int late = world_pick(w, w->size);
    all_post(w, 17, DEADLINE);
    world_idle(w, late, 17);
    run_past_every_deadline(w);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, late, ") has not posted allreduce #17");
    world_expect_failure_at(w, late, BELAY_ERR_TIMEOUT, late, "has not posted");
}

STORY(one_impatient_rank_has_its_answer_in_time, 2)
{
    nanos start = w->now;
    all_post(w, 17, 10 * SECOND);
    world_post(w, 0, 17, DEADLINE);
    world_idle(w, w->size / 2, 3);
    run_past_every_deadline(w);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, w->size / 2, "allreduce #17 timed out after 60ms");
    expect(w->actors[0].failed_at >= start + DEADLINE);
    expect(w->actors[0].failed_at <= start + DEADLINE + SURVEY_EARLY_TIME);
}

STORY(all_name_the_rank_whose_stream_is_busy, 2)
{
    int busy = world_pick(w, w->size);
    all_post(w, 17, DEADLINE);
    w->actors[busy].work.heads[QUEUE_HOST].stage = STAGE_BEHIND_STREAM;
    run_past_every_deadline(w);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, busy,
                         "not started: the stream is busy with earlier work");
    world_expect_failure_at(w, busy, BELAY_ERR_TIMEOUT, busy, "the stream is busy");
}

STORY(all_name_the_rank_that_does_not_answer, 2)
{
    int stopped = world_pick(w, w->size);
    all_post(w, 17, DEADLINE);
    w->actors[stopped].state = ACTOR_STOPPED;
    run_past_every_deadline(w);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, stopped, "does not answer");
}

STORY(all_name_the_rank_that_is_still_in_an_earlier_operation, 2)
{
    int slow = world_pick(w, w->size);
    all_post(w, 17, DEADLINE);
    world_post(w, slow, 16, 10 * SECOND);
    run_past_every_deadline(w);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, slow, "is still in allreduce #16");
}

STORY(all_agree_when_nobody_is_behind, 2)
{
    all_post(w, 17, DEADLINE);
    run_past_every_deadline(w);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, 1, "every rank has posted it");
}

STORY(all_name_the_copy_that_is_stuck, 2)
{
    int stuck = world_pick(w, w->size);
    all_post(w, 18, DEADLINE);
    world_post(w, stuck, 17, 10 * SECOND);
    w->actors[stuck].work.heads[QUEUE_HOST].copy = 7;
    w->actors[stuck].work.heads[QUEUE_HOST].copies = 8;
    run_past_every_deadline(w);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, stuck, "copy 7 of 8 has not finished");
}

STORY(an_operation_that_ends_during_the_survey_is_not_failed, 2)
{
    for (int rank = 0; rank < w->size; rank++)
        world_post(w, rank, 17, DEADLINE);
    world_run(w, DEADLINE + 20 * MS);
    expect(w->sent[NOTE_SURVEY] > 0);
    all_post(w, 18, 10 * SECOND);
    world_run(w, 200 * MS);
    world_expect_no_failure(w);

    all_post(w, 19, DEADLINE);
    world_idle(w, 1, 19);
    run_past_every_deadline(w);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, 1, "has not posted allreduce #19");
}

STORY(a_stalled_rank_finds_a_peer_that_posted_something_else, 2)
{
    int odd = world_pick(w, w->size);
    all_post(w, 17, 10 * SECOND);
    w->actors[odd].work.heads[QUEUE_HOST].signature.count++;
    world_run(w, STALL_TIME - MS);
    expect_equal(w->sent[NOTE_COMPARE], 0);
    world_run(w, 30 * MS);
    expect(w->actors[odd].mismatches > 0);
}

TEST(a_group_of_one_explains_its_own_deadline)
{
    world *w = world_new(1, SECOND, 1);
    world_post(w, 0, 0, DEADLINE);
    w->actors[0].work.heads[QUEUE_HOST].stage = STAGE_BEHIND_STREAM;
    run_past_every_deadline(w);
    world_expect_failure_at(w, 0, BELAY_ERR_TIMEOUT, 0, "the stream is busy");
    world_free(w);
}

TEST(sixty_four_stalled_ranks_send_a_few_notes_per_connection)
{
    const long connections = 64L * 11;
    world *w = world_new(64, 10 * SECOND, 1);
    for (int rank = 0; rank < w->size; rank++)
        world_post(w, rank, 17, 5 * SECOND);
    world_idle(w, 40, 17);
    world_run(w, 5 * SECOND + DIAGNOSIS);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, 40, "has not posted");
    expect(w->sent[NOTE_COMPARE] <= 7 * connections);
    expect(w->sent[NOTE_SURVEY] <= 5 * connections);
    world_free(w);
}
