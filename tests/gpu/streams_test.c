/* How operations sit among the application's own work on its streams. */
#include <stdlib.h>

#include "gpu/app_kernels.h"
#include "gpu/engines.h"
#include "harness/cuda_check.h"
#include "scenarios/faults.h"
#include "scenarios/results.h"

#define BUSY_LIMIT_MS 8000

/* The input arrives, and the output leaves, by copies on the stream; no token is tested. */
static void stream_order_alone_is_enough(job_rank *self, size_t count)
{
    trial outer = trial_sum(self, count, 1);
    trial inner = trial_sum(self, count, 2);
    cudaStream_t stream = self->opts.stream;
    size_t bytes = outer.recv.bytes;
    /* So that the first use of a copy within the device does not come behind a busy kernel. */
    device_copy(inner.recv.data, inner.send.data, bytes);
    rank_meet(self);

    app_launch_busy(stream, self->rank == 0 ? 50 : 0);
    expect_cuda(
        cudaMemcpyAsync(inner.send.data, outer.send.data, bytes, cudaMemcpyDefault, stream));
    expect_posted(trial_post(&inner, self->comm, &self->opts));
    expect_cuda(
        cudaMemcpyAsync(outer.recv.data, inner.recv.data, bytes, cudaMemcpyDefault, stream));
    expect_cuda(cudaStreamSynchronize(stream));
    expect(!belay_comm_failure(self->comm));
    trial_check(&outer);
    expect_ok(inner.token);
    trial_free(&inner);
    trial_free(&outer);
}

static void a_barrier_waits_for_every_stream(job_rank *self)
{
    belay_token token = 0;
    if (self->rank == 1)
        app_launch_busy(self->opts.stream, BUSY_LIMIT_MS);
    expect_posted(belay_barrier(self->comm, &self->opts, &token));
    rank_meet(self);
    expect_pending(token, 100);
    expect(!device_stream_is_idle(self->opts.stream));
    rank_meet(self);
    app_end_busy();
    expect_ok(token);
    expect_stream_drains(self);
}

static void streams_may_alternate(job_rank *self)
{
    enum {
        POSTS = 16
    };
    void *streams[] = {self->opts.stream, device_new_stream(), NULL, cudaStreamPerThread};
    trial trials[POSTS];
    for (int i = 0; i < POSTS; i++)
        trials[i] = trial_sum(self, i % 3 ? 1000 : 400000, (uint64_t)i);
    rank_meet(self);

    /* On rank 0 the later streams are free to run ahead of the first. */
    app_launch_busy(streams[0], self->rank == 0 ? 50 : 0);
    for (int i = 0; i < POSTS; i++) {
        void *stream = streams[(i + self->rank) % 4];
        expect_posted(trial_post(&trials[i], self->comm, BELAY_STREAM(stream)));
    }
    for (int i = 0; i < POSTS; i++)
        trial_finish(&trials[i]);

    /* The stream of the last operation may be gone by the next. */
    expect_barrier(self->comm, BELAY_STREAM(streams[1]));
    expect_cuda(cudaStreamDestroy(streams[1]));
    expect_allreduce(self, 1000, 1);
}

static void host_and_device_operations_mix(job_rank *self)
{
    enum {
        POSTS = 16
    };
    trial trials[POSTS];
    for (int i = 0; i < POSTS; i++) {
        reduction what = {BELAY_F32, BELAY_SUM, i % 5 ? 1000 : 400000, (uint64_t)i};
        trials[i] = trial_new(self->rank, self->size, what, (placement){.on_gpu = i % 3 != 1});
    }
    rank_meet(self);
    for (int i = 0; i < POSTS; i++) {
        const belay_opts *opts = trials[i].where.on_gpu ? &self->opts : NULL;
        expect_posted(trial_post(&trials[i], self->comm, opts));
    }
    expect_barrier(self->comm, NULL);
    for (int i = 0; i < POSTS; i++)
        trial_finish(&trials[i]);
}

/* Neither the wait for the stream nor the wait for the peer takes the timeout; together they do. */
static void the_clock_starts_again_with_the_kernel(job_rank *self)
{
    trial t = trial_sum(self, 1000, 1);
    belay_opts opts = rank_opts_within(self, 800);
    rank_meet(self);
    if (self->rank == 0)
        app_launch_busy(self->opts.stream, 500);
    else
        sleep_ms(1000);
    expect_posted(trial_post(&t, self->comm, &opts));
    trial_finish(&t);
}

static void a_busy_stream_is_named_at_the_deadline(job_rank *self)
{
    trial t = trial_sum(self, 1000, 1);
    belay_opts opts = rank_opts_within(self, self->rank == 0 ? 300 : 0);
    if (self->rank != 0)
        expect_posted(trial_post(&t, self->comm, &opts));
    rank_meet(self);
    if (self->rank == 0) {
        app_launch_busy(self->opts.stream, BUSY_LIMIT_MS);
        expect_posted(trial_post(&t, self->comm, &opts));
    }
    expect_ends(t.token, BELAY_ERR_TIMEOUT);
    const belay_failure *failure = expect_failure(self, BELAY_ERR_TIMEOUT, 0);
    expect_contains(failure->message, "stream is busy");
    if (self->rank == 0)
        expect(!device_stream_is_idle(self->opts.stream));
    app_end_busy();
    expect_stream_drains(self);
    trial_abandon(&t);
}

static void share_streams_with_the_application(job_rank *self)
{
    app_kernels_load();
    stream_order_alone_is_enough(self, 1000);
    stream_order_alone_is_enough(self, 1000000);
    a_barrier_waits_for_every_stream(self);
    streams_may_alternate(self);
    host_and_device_operations_mix(self);
}

TEST_WITHIN(operations_keep_stream_order_on_one_host, 20)
{
    run_on_each_engine("aa", share_streams_with_the_application);
}

TEST_WITHIN(operations_keep_stream_order_between_hosts, 15)
{
    run_on_gpu("aba", share_streams_with_the_application);
}

static void meet_and_miss_deadlines(job_rank *self)
{
    app_kernels_load();
    a_deep_healthy_queue_does_not_expire(self);
    the_clock_starts_again_with_the_kernel(self);
    a_busy_stream_is_named_at_the_deadline(self);
}

TEST_WITHIN(deadlines_follow_the_stream, 25)
{
    run_on_each_engine("aa", meet_and_miss_deadlines);
}

static void make_launches_block(job_rank *self)
{
    (void)self;
    expect(setenv("CUDA_LAUNCH_BLOCKING", "1", 1) == 0);
}

static void work_with_blocking_launches(job_rank *self)
{
    /* Once more than there are engines: the last is between hosts. */
    for (int turn = 0; turn <= ENGINE_COUNT; turn++) {
        rank_set(self, "host", turn == ENGINE_COUNT && self->rank ? "host-b" : "host-a");
        use_engine(self, engine_names[turn % ENGINE_COUNT]);
        random_operations_are_exact(self, 1, 8, 1 * MiB);
        expect_allreduce(self, 2 * MiB, 1);
        rank_renew(self);
        a_late_rank_is_named_at_the_deadline(self);
    }
}

TEST_WITHIN(blocking_launches_work_and_keep_their_deadlines, 20)
{
    job_run(&(job_plan){.ranks = 2,
                        .on_gpu = true,
                        .prepare = make_launches_block,
                        .creates_itself = true,
                        .run = work_with_blocking_launches});
}
