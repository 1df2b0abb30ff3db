/* on_failure=spread: the output of a failed operation reaches no peer of another communicator. */
#include "gpu/engines.h"
#include "harness/trial.h"

static belay_comm *split_reversed(job_rank *self)
{
    belay_comm *child = NULL;
    belay_token made = 0;
    expect_posted(belay_comm_split(self->comm, 0, -self->rank, NULL, &child, NULL, &made));
    expect_ok(made);
    return child;
}

/* At rank 0 alone, an operation that fails stands before one of the second communicator. */
static void fail_before_the_next(job_rank *self, int aborter, belay_status next_ends)
{
    belay_comm *second = split_reversed(self);
    trial failing = trial_sum(self, 1000, 1);
    trial next = trial_sum(self, 1000, 2);
    if (self->rank == 0)
        expect_posted(trial_post(&failing, self->comm, &self->opts));
    expect_posted(trial_post(&next, second, &self->opts));
    rank_meet(self);
    if (self->rank == aborter)
        expect_abort(self->comm);

    expect_ends(next.token, next_ends);
    expect_stream_drains(self);
    if (next_ends != BELAY_OK) {
        expect(belay_comm_failure(second)->rank == 1 - aborter);
        expect_contains(belay_comm_failure(second)->message, "a related communicator failed");
    }
    expect_failure(self, BELAY_ERR_ABORTED, aborter);
    expect_destroy(second);
    trial_abandon(&failing);
    trial_abandon(&next);
}

static void spread_every_way(job_rank *self)
{
    /* Once more than there are engines: the last is between hosts. */
    for (int turn = 0; turn <= ENGINE_COUNT; turn++) {
        rank_set(self, "host", turn == ENGINE_COUNT && self->rank ? "host-b" : "host-a");
        use_engine(self, engine_names[turn % ENGINE_COUNT]);
        fail_before_the_next(self, turn % 2, BELAY_ERR_ABORTED);
    }
    rank_set(self, "on_failure", "release");
    rank_renew(self);
    fail_before_the_next(self, 0, BELAY_OK);
}

static void fail_while_idle(job_rank *self)
{
    belay_comm *second = split_reversed(self);
    expect_allreduce(self, 1000, 1);
    rank_meet(self);
    if (self->rank == 0)
        expect_abort(self->comm);
    expect_failure(self, BELAY_ERR_ABORTED, 0);
    rank_destroy(self);

    trial t = trial_sum(self, 1000, 2);
    expect_posted(trial_post(&t, second, &self->opts));
    trial_finish(&t);
    expect_destroy(second);
}

TEST_WITHIN(what_stands_behind_a_failed_operation_fails_at_every_rank, 30)
{
    job_run(&(job_plan){.ranks = 2,
                        .on_gpu = true,
                        .options = "on_failure=spread log=off",
                        .creates_itself = true,
                        .run = spread_every_way});
}

TEST(a_communicator_without_work_spreads_nothing)
{
    job_run(&(job_plan){.ranks = 2,
                        .on_gpu = true,
                        .options = "on_failure=spread log=off",
                        .run = fail_while_idle});
}
