/* ncclCommShrink, as PyTorch's shrink_group uses it. */
#include "nccl/program.h"

static void go_on_as(job_rank *self, ncclComm_t parent, ncclComm_t child, int rank, int size)
{
    int number = -1;
    expect_success(state_of(parent));
    expect_success(ncclCommUserRank(child, &number));
    expect_equal(number, rank);
    expect_success(ncclCommCount(child, &number));
    expect_equal(number, size);
    expect_stream_drains(self);
    expect_sum(self, child, 2);
    expect_success(ncclCommFinalize(parent));
    expect_success(ncclCommDestroy(parent));
    expect_sum(self, child, 3);
}

static void shrink_after_a_death(job_rank *self)
{
    /* One survivor is blocking and has seen the error; the other is neither. */
    ncclComm_t parent = join(self, self->rank == 1);
    trial t = sum_for(parent, 1000, 1);
    if (self->rank != 0)
        expect_success(post(&t, parent, self->opts.stream));
    rank_meet(self);
    if (self->rank == 0)
        job_kill(self->job, 0);
    if (self->rank == 1)
        expect_eventually(state_of(parent) == ncclRemoteError);

    ncclComm_t child = NULL;
    expect_success(ncclCommShrink(parent, (int[]){0}, 1, &child, NULL, NCCL_SHRINK_ABORT));
    go_on_as(self, parent, child, self->rank - 1, 2);
    trial_abandon(&t);
    leave(self, child);
}

TEST(a_shrink_after_a_death_frees_the_stream_and_clears_the_parents_error)
{
    run_program(3, shrink_after_a_death);
}

static void leave_the_majority_out(job_rank *self)
{
    ncclComm_t parent = join(self, 1);
    ncclComm_t child = NULL;
    trial t = sum_for(parent, 1000, 1);
    expect_success(post(&t, parent, self->opts.stream));
    if (self->rank == 2) {
        expect_error(ncclCommShrink(parent, (int[]){2}, 1, &child, NULL, 0), ncclInvalidArgument,
                     "cannot exclude 2");
        expect_result(ncclCommShrink(parent, (int[]){0, 0}, 2, &child, NULL, 0),
                      ncclInvalidArgument);
        expect_result(ncclCommShrink(parent, (int[]){3}, 1, &child, NULL, 0), ncclInvalidArgument);
        expect_result(ncclCommShrink(parent, (int[]){0}, 1, &child, NULL, 2), ncclInvalidArgument);
        job_get(self->job, 0, "done");
        job_get(self->job, 1, "done");
        expect_success(ncclCommShrink(parent, (int[]){1, 0}, 2, &child, NULL, NCCL_SHRINK_DEFAULT));
        trial_check(&t);
        go_on_as(self, parent, child, 0, 1);
        trial_free(&t);
    } else {
        finish(self, parent, &t);
        job_put(self->job, "done", 1);
    }
    leave(self, self->rank == 2 ? child : parent);
}

TEST(a_shrink_needs_nothing_from_the_live_ranks_that_it_excludes)
{
    run_program(3, leave_the_majority_out);
}

static void exclude_too_few(job_rank *self)
{
    ncclComm_t parent = join(self, 1);
    ncclComm_t child = NULL;
    if (self->rank != 0)
        job_kill(self->job, self->rank);
    expect_error(ncclCommShrink(parent, (int[]){1}, 1, &child, NULL, NCCL_SHRINK_ABORT),
                 ncclRemoteError, "rank 2");
    expect(!child);
    expect_success(ncclCommShrink(parent, (int[]){1, 2}, 2, &child, NULL, NCCL_SHRINK_ABORT));
    go_on_as(self, parent, child, 0, 1);
    leave(self, child);
}

TEST(a_shrink_names_a_lost_rank_that_was_not_excluded_and_can_be_repeated)
{
    run_program(3, exclude_too_few);
}
