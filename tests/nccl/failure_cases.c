/* Failures, and the wait for room, through NCCL's interface. */
#include <pthread.h>
#include <string.h>

#include "nccl/program.h"

#define ROOM 4
#define FLOOD 40

static void learn_of_a_death(job_rank *self)
{
    ncclComm_t comm = join(self, self->rank != 1);
    trial t = sum_for(comm, 1000, 1);
    stderr_capture();
    if (self->rank == 0)
        expect_success(post(&t, comm, self->opts.stream));
    rank_meet(self);
    if (self->rank == 2)
        job_kill(self->job, 2);

    expect_eventually(state_of(comm) == ncclRemoteError);
    expect_contains(ncclGetLastError(NULL), "rank 2");
    expect_eventually(strstr(stderr_so_far(), "died"));
    stderr_release();
    expect_error(post(&t, comm, self->opts.stream), ncclRemoteError, "rank 2");
    expect_success(ncclGroupStart());
    expect_success(post(&t, comm, self->opts.stream));
    expect_success(post(&t, comm, self->opts.stream));
    expect_error(ncclGroupEnd(), ncclRemoteError, "rank 2");
    /* Only rank 0 has lost any work. */
    expect_result(ncclCommFinalize(comm), self->rank == 0 ? ncclRemoteError : ncclSuccess);

    expect_success(ncclGroupStart());
    expect_success(ncclCommAbort(comm));
    expect_success(ncclGroupEnd());
    expect_stream_drains(self);
    trial_abandon(&t);
}

TEST(a_death_is_an_asynchronous_error_that_every_later_call_gives)
{
    run_program(3, learn_of_a_death);
}

static void destroy_without_looking(job_rank *self)
{
    ncclComm_t comm = join(self, 1);
    trial t = sum_for(comm, 1000 + (size_t)self->rank, 1);
    expect_success(post(&t, comm, self->opts.stream));
    expect_error(ncclCommDestroy(comm), ncclInvalidUsage, "1001");
    expect_stream_drains(self);
    trial_abandon(&t);
}

TEST(destroy_gives_a_failure_that_nobody_has_seen)
{
    run_program(2, destroy_without_looking);
}

static void revoke_stuck_work(job_rank *self)
{
    ncclComm_t comm = join(self, 1);
    trial t = sum_for(comm, 1000, 1);
    if (self->rank == 0)
        expect_success(post(&t, comm, self->opts.stream));
    else
        expect_eventually(state_of(comm) == ncclRemoteError);
    expect_result(ncclCommRevoke(comm, 1), ncclInvalidArgument);
    expect_success(ncclCommRevoke(comm, 0));
    expect_stream_drains(self);
    expect_success(state_of(comm));
    expect_error(post(&t, comm, self->opts.stream), ncclInvalidUsage, "revoked");
    leave(self, comm);
    trial_abandon(&t);
}

TEST(revoke_frees_the_stream_and_clears_the_error)
{
    run_program(2, revoke_stuck_work);
}

/* ---- Waiting for room ---- */

typedef struct flood {
    job_rank *self;
    ncclComm_t comm;
    bool is_grouped;
    buffer sums;
    atomic_int posted;
    ncclResult_t result;
    pthread_t thread;
} flood;

static void *post_flood(void *arg)
{
    flood *f = arg;
    while (f->posted < FLOOD && f->result == ncclSuccess) {
        if (f->is_grouped)
            expect_success(ncclGroupStart());
        for (int i = 0; i < 2 && f->result == ncclSuccess; i++) {
            char *byte = (char *)f->sums.data + f->posted + i;
            f->result =
                ncclAllReduce(byte, byte, 1, ncclUint8, ncclSum, f->comm, f->self->opts.stream);
        }
        if (f->is_grouped)
            f->result = ncclGroupEnd();
        f->posted += 2;
    }
    return NULL;
}

/* Returns once rank 0 is waiting for room, since rank 1 has posted nothing. */
static void begin_flood(job_rank *self, flood *f, bool is_grouped)
{
    set_variable("BELAY_MAX_IN_FLIGHT", "4");
    *f = (flood){self, join(self, 1), is_grouped, .sums = buffer_new(medium_is_gpu, FLOOD, 0)};
    buffer_fill(&f->sums, 1 + self->rank);
    if (self->rank == 0) {
        expect(pthread_create(&f->thread, NULL, post_flood, f) == 0);
        expect_eventually(f->posted == ROOM);
        sleep_ms(30);
        expect_equal(f->posted, ROOM);
    }
    rank_meet(self);
}

static void flood_a_late_rank(job_rank *self)
{
    for (int is_grouped = 0; is_grouped <= 1; is_grouped++) {
        flood f;
        begin_flood(self, &f, is_grouped);
        if (self->rank == 0)
            pthread_join(f.thread, NULL);
        else
            post_flood(&f);
        expect_success(f.result);
        medium_drain(self, f.comm);
        expect(buffer_is_filled(&f.sums, 3));
        buffer_free(&f.sums);
        leave(self, f.comm);
    }
}

TEST(a_call_waits_for_room)
{
    run_program(2, flood_a_late_rank);
}

static void end_a_flood(job_rank *self)
{
    flood f;
    begin_flood(self, &f, true);
    if (self->rank == 0) {
        expect_success(ncclCommAbort(f.comm));
        pthread_join(f.thread, NULL);
        expect(f.result != ncclSuccess);
    } else {
        expect_eventually(state_of(f.comm) == ncclRemoteError);
        expect_contains(ncclGetLastError(NULL), "aborted");
        expect_success(ncclCommAbort(f.comm));
    }
    expect_stream_drains(self);
    buffer_free(&f.sums);

    begin_flood(self, &f, false);
    if (self->rank == 1)
        job_kill(self->job, 1);
    pthread_join(f.thread, NULL);
    expect_error(f.result, ncclRemoteError, "died");
    expect_success(ncclCommAbort(f.comm));
    expect_stream_drains(self);
    buffer_free(&f.sums);
}

TEST(the_wait_for_room_ends_with_an_abort_or_a_death)
{
    run_program(2, end_a_flood);
}
