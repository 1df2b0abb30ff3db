/* Making and ending communicators through NCCL's interface. */
#include "nccl/program.h"

static void expect_seat(ncclComm_t comm, int rank, int size)
{
    int number = -1;
    expect_success(ncclCommUserRank(comm, &number));
    expect_equal(number, rank);
    expect_success(ncclCommCount(comm, &number));
    expect_equal(number, size);
    expect_success(ncclCommCuDevice(comm, &number));
    expect_equal(number, 0);
    expect_equal(ncclTeamRankToWorld(comm, ncclTeamLsa(comm), 0), rank);
    expect_equal(ncclTeamRankToWorld(comm, ncclTeamWorld(comm), size - 1), size - 1);
}

/* ---- Several ranks in one thread ---- */

static void sum_in_one_thread_and_destroy(job_rank *self, ncclComm_t *comms)
{
    job_rank seats[2] = {{.on_gpu = self->on_gpu}, {.on_gpu = self->on_gpu}};
    trial sums[2];
    for (int rank = 0; rank < 2; rank++) {
        expect_seat(comms[rank], rank, 2);
        seats[rank].opts.stream = medium_is_gpu ? device_new_stream() : NULL;
        sums[rank] = sum_for(comms[rank], 1000, 1);
    }
    expect_success(ncclGroupStart());
    for (int rank = 0; rank < 2; rank++)
        expect_success(post(&sums[rank], comms[rank], seats[rank].opts.stream));
    expect_success(ncclGroupEnd());
    for (int rank = 0; rank < 2; rank++)
        medium_drain(&seats[rank], comms[rank]);

    expect_success(ncclGroupStart());
    for (int rank = 0; rank < 2; rank++) {
        finish(&seats[rank], comms[rank], &sums[rank]);
        expect_success(ncclCommFinalize(comms[rank]));
        expect_success(ncclCommDestroy(comms[rank]));
    }
    expect_success(ncclGroupEnd());
}

static void make_two_ranks(job_rank *self)
{
    ncclComm_t comms[2];
    ncclComm_t children[2];
    ncclUniqueId id = share_id(self);
    expect_success(ncclGroupStart());
    expect_success(ncclCommInitRank(&comms[0], 2, id, 0));
    expect_success(ncclCommInitRankScalable(&comms[1], 2, 1, 1, &id, NULL));
    expect_success(ncclGroupEnd());

    expect_success(ncclGroupStart());
    for (int rank = 0; rank < 2; rank++)
        expect_success(ncclCommSplit(comms[rank], 0, -rank, &children[1 - rank], NULL));
    expect_success(ncclGroupEnd());
    sum_in_one_thread_and_destroy(self, comms);
    sum_in_one_thread_and_destroy(self, children);

    expect_success(ncclCommInitAll(comms, 2, (int[]){0, 0}));
    sum_in_one_thread_and_destroy(self, comms);
    expect_result(ncclCommInitAll(comms, 2, (int[]){0, -7}), ncclInvalidArgument);
    expect(!comms[0] && !comms[1]);
}

TEST(one_thread_makes_and_splits_several_ranks_in_a_group)
{
    run_program(1, make_two_ranks);
}

/* ---- Nonblocking ---- */

static void poll_through_a_life(job_rank *self)
{
    ncclComm_t comm = NULL;
    ncclConfig_t config = config_with(0);
    ncclUniqueId id = share_id(self);
    if (self->rank == 1)
        rank_meet(self);
    expect_success(ncclGroupStart());
    expect_success(ncclCommInitRankConfig(&comm, 2, id, self->rank, &config));
    expect_result(ncclGroupEnd(), ncclInProgress);
    if (self->rank == 0) {
        expect_result(state_of(comm), ncclInProgress);
        expect_error(ncclBcast(NULL, 0, ncclInt8, 0, comm, NULL), ncclInvalidArgument, "not ready");
        rank_meet(self);
    }
    expect_success(settle(comm));

    trial t = sum_for(comm, 1000, 1);
    if (self->rank == 1)
        rank_meet(self);
    expect_success(post(&t, comm, self->opts.stream));
    if (self->rank == 0) {
        /* PyTorch's watchdog would take anything else for an error. */
        expect_success(state_of(comm));
        expect_result(ncclCommFinalize(comm), ncclInProgress);
        expect_result(state_of(comm), ncclInProgress);
        rank_meet(self);
        expect_success(settle(comm));
        trial_check(&t);
    }
    finish(self, comm, &t);
    leave(self, comm);
    expect_error(ncclCommDestroy(comm), ncclInvalidArgument, "destroyed");
    expect_error(ncclBcast(NULL, 0, ncclInt8, 0, comm, NULL), ncclInvalidArgument, "destroyed");
}

TEST(only_init_and_finalize_are_in_progress_when_nonblocking)
{
    run_program(2, poll_through_a_life);
}

static void give_up_on_a_missing_rank(job_rank *self)
{
    ncclComm_t comm = NULL;
    ncclConfig_t config = config_with(0);
    expect_result(ncclCommInitRankConfig(&comm, 2, share_id(self), 0, &config), ncclInProgress);
    expect_success(ncclCommAbort(comm));
    expect_success(ncclCommAbort(comm));

    set_variable("BELAY_INIT_TIMEOUT", "200ms");
    expect_result(ncclCommInitRankConfig(&comm, 2, share_id(self), 0, &config), ncclInProgress);
    expect_result(settle(comm), ncclRemoteError);
    expect_success(ncclCommDestroy(comm));
    expect_result(ncclCommInitRank(&comm, 2, share_id(self), 0), ncclRemoteError);
    expect(!comm);
}

TEST(an_init_that_lacks_a_rank_can_be_aborted_or_times_out)
{
    run_program(1, give_up_on_a_missing_rank);
}

/* ---- Split ---- */

static void split_both_ways(job_rank *self)
{
    for (int blocking = 0; blocking <= 1; blocking++) {
        ncclComm_t parent = join(self, blocking);
        ncclComm_t child = parent;
        int color = self->rank == 1 ? NCCL_SPLIT_NOCOLOR : 5;
        expect_result(ncclCommSplit(parent, color, -self->rank, &child, NULL),
                      blocking ? ncclSuccess : ncclInProgress);
        /* Programs poll the parent for the child. */
        expect_success(settle(parent));
        expect_sum(self, parent, 1);
        leave(self, parent);

        expect_equal(child == NULL, self->rank == 1);
        if (child) {
            expect_seat(child, self->rank == 0, 2);
            expect_sum(self, child, 2);
        }
        leave(self, child);
    }
}

TEST(a_split_orders_by_key_and_leaves_out_ranks_without_a_color)
{
    run_program(3, split_both_ways);
}

/* ---- Abort as a way out ---- */

static void abort_when_done(job_rank *self)
{
    ncclComm_t comm = join(self, 1);
    trial t = sum_for(comm, 1000, 1);
    expect_success(post(&t, comm, self->opts.stream));
    if (self->rank == 0) {
        finish(self, comm, &t);
        expect_success(ncclCommAbort(comm));
    }
    rank_meet(self);
    if (self->rank == 0)
        return;

    finish(self, comm, &t);
    expect_success(ncclCommFinalize(comm));
    t = sum_for(comm, 1000, 2);
    ncclResult_t result = post(&t, comm, self->opts.stream);
    expect(result == ncclSuccess || result == ncclRemoteError);
    expect_eventually(state_of(comm) == ncclRemoteError);
    expect_contains(ncclGetLastError(comm), "left");
    expect_success(ncclCommAbort(comm));
    expect_stream_drains(self);
    trial_abandon(&t);
}

TEST(an_abort_after_the_last_operation_fails_only_later_ones)
{
    run_program(2, abort_when_done);
}
