/* Abort and failure while kernels wait, queue or block the application. */
#include <pthread.h>

#include "gpu/app_kernels.h"
#include "gpu/engines.h"
#include "harness/cuda_check.h"
#include "scenarios/faults.h"

#define BUSY_LIMIT_MS 8000

/* ---- The launch flood ---- */

#define APP_LAUNCHES 5000

typedef struct filler {
    job_rank *self;
    atomic_int launches;
    belay_token late_post;
} filler;

static void *fill_the_launch_queue(void *arg)
{
    filler *f = arg;
    for (; f->launches < APP_LAUNCHES; f->launches++)
        app_launch_nothing(f->self->opts.stream);
    return NULL;
}

static void *post_behind_the_full_queue(void *arg)
{
    filler *f = arg;
    belay_barrier(f->self->comm, &f->self->opts, &f->late_post);
    return NULL;
}

/* Without a timeout this thread aborts; with one, the deadline has to free the stream. */
static void block_in_a_full_queue(job_rank *self, int64_t timeout_ms)
{
    belay_status cause = timeout_ms ? BELAY_ERR_TIMEOUT : BELAY_ERR_ABORTED;
    belay_opts opts = rank_opts_within(self, timeout_ms);
    trial t = trial_sum(self, 1000000, 1);
    filler f = {.self = self};
    pthread_t threads[2];
    expect_posted(trial_post(&t, self->comm, &opts));
    expect(pthread_create(&threads[0], NULL, fill_the_launch_queue, &f) == 0);
    for (int seen = 0; seen == 0 || seen != f.launches; sleep_ms(100))
        seen = f.launches;
    note("the application is blocked after %d launches", (int)f.launches);
    expect(f.launches < APP_LAUNCHES);
    expect(pthread_create(&threads[1], NULL, post_behind_the_full_queue, &f) == 0);
    sleep_ms(100);

    if (!timeout_ms)
        expect_abort(self->comm);
    expect_ends(t.token, cause);
    expect_eventually(f.launches == APP_LAUNCHES);
    for (int i = 0; i < 2; i++)
        expect(pthread_join(threads[i], NULL) == 0);
    expect_ends(f.late_post, cause);
    expect_cuda(cudaStreamSynchronize(self->opts.stream));
    expect_failure(self, cause, ANY_RANK);
    trial_abandon(&t);
}

static void a_halt_drains_a_full_queue(job_rank *self, int64_t timeout_ms)
{
    rank_renew(self);
    if (self->rank == 0) {
        job_stop(self->job, 1);
        block_in_a_full_queue(self, timeout_ms);
        job_resume(self->job, 1);
    }
    expect_failure(self, timeout_ms ? BELAY_ERR_TIMEOUT : BELAY_ERR_ABORTED, ANY_RANK);
}

static void flood_every_way(job_rank *self)
{
    app_kernels_load();
    a_flood_of_posts_ends_with_an_abort(self);
    a_halt_drains_a_full_queue(self, 0);
    a_halt_drains_a_full_queue(self, 700);
    rank_renew(self);
    expect_allreduce(self, 1000000, 1);
}

TEST_WITHIN(a_launch_flood_ends_on_one_host, 25)
{
    run_on_each_engine("aa", flood_every_way);
}

TEST_WITHIN(a_launch_flood_ends_between_hosts, 15)
{
    run_on_gpu("ab", flood_every_way);
}

/* ---- Kernels that are stuck or have not started ---- */

/* They cannot be cancelled, so an abort ends only once the stream has got past them. */
static bool has_queued_copies(const job_rank *self)
{
    return engine_is(self, "copy");
}

static void abort_two_stuck_communicators(job_rank *self, void *second_stream, int first)
{
    belay_comm *comms[2];
    trial trials[2];
    for (int i = 0; i < 2; i++) {
        belay_token create = 0;
        expect_posted(belay_comm_create(self->config, &comms[i], NULL, &create));
        expect_ok(create);
        trials[i] = trial_sum(self, i ? 1000 : 1000000, 1);
    }
    rank_meet(self);
    if (self->rank == 0) {
        expect_posted(trial_post(&trials[0], comms[0], &self->opts));
        expect_posted(trial_post(&trials[1], comms[1], BELAY_STREAM(second_stream)));
        note("aborts %d first, on %s", first,
             second_stream == self->opts.stream ? "one stream" : "two streams");
        expect_pending(trials[0].token, 30);

        expect_abort(comms[first]);
        expect_status(belay_test(trials[first].token), BELAY_ERR_ABORTED);
        expect_pending(trials[!first].token, 30);
        expect(!belay_comm_failure(comms[!first]));
        expect_abort(comms[!first]);
        expect_status(belay_test(trials[!first].token), BELAY_ERR_ABORTED);
        expect_stream_drains(self);
        expect_eventually(device_stream_is_idle(second_stream));
    }
    rank_meet(self);
    for (int i = 0; i < 2; i++) {
        expect_destroy(comms[i]);
        trial_abandon(&trials[i]);
    }
}

/* The peers have posted, so the queued kernel would find all that it needs. */
static void abort_a_queued_kernel(job_rank *self, size_t count, bool destroys_first)
{
    rank_renew(self);
    trial t = trial_sum(self, count, 1);
    rank_meet(self);
    if (self->rank == 0)
        app_launch_busy(self->opts.stream, BUSY_LIMIT_MS);
    expect_posted(trial_post(&t, self->comm, &self->opts));
    rank_meet(self);

    if (self->rank == 0) {
        expect_pending(t.token, 30);
        belay_token abort = 0;
        expect_posted(belay_comm_abort(self->comm, NULL, NULL, &abort));
        bool stays_busy = !has_queued_copies(self) || belay_wait(abort, 50) == BELAY_OK;
        if (!stays_busy)
            app_end_busy();
        expect_ok(abort);
        buffer_fill(&t.send, 0x11);
        buffer_fill(&t.recv, 0x22);
        belay_token destroy = 0;
        if (destroys_first) {
            expect_posted(belay_comm_destroy(self->comm, NULL, &destroy));
            self->comm = NULL;
            belay_wait(destroy, 200);
        }
        expect(!stays_busy || !device_stream_is_idle(self->opts.stream));
        app_end_busy();
        expect_stream_drains(self);
        expect(buffer_is_filled(&t.send, 0x11) && buffer_is_filled(&t.recv, 0x22));
        if (destroys_first)
            expect_ok(destroy);
    }
    /* Rank 0 never gave its input, so nobody can have the sum. */
    expect_ends(t.token, BELAY_ERR_ABORTED);
    expect_stream_drains(self);
    trial_abandon(&t);
}

static void abort_stuck_and_queued_kernels(job_rank *self)
{
    app_kernels_load();
    void *other_stream = device_new_stream();
    for (int first = 0; first < 2 && self->size > 1; first++) {
        if (first == 0 || !has_queued_copies(self))
            abort_two_stuck_communicators(self, self->opts.stream, first);
        abort_two_stuck_communicators(self, other_stream, first);
    }
    abort_a_queued_kernel(self, 1000, false);
    abort_a_queued_kernel(self, 1000000, false);
    abort_a_queued_kernel(self, 1000, true);
    abort_races_with_post_and_wait(self, 5);
}

TEST_WITHIN(aborts_wait_for_no_other_kernel_in_a_group_of_one, 15)
{
    run_on_gpu("a", abort_stuck_and_queued_kernels);
}

TEST_WITHIN(aborts_wait_for_no_other_kernel_on_one_host, 30)
{
    run_on_each_engine("aa", abort_stuck_and_queued_kernels);
}

TEST_WITHIN(aborts_wait_for_no_other_kernel_between_hosts, 20)
{
    run_on_gpu("ab", abort_stuck_and_queued_kernels);
}

/* ---- on_failure=hold ---- */

static void fail_and_stay_parked(job_rank *self, size_t count, bool is_released_by_abort)
{
    expect_allreduce(self, count, 1);
    expect_stream_drains(self);
    trial t = trial_sum(self, count, 2);
    rank_meet(self);

    belay_token behind = 0;
    if (self->rank == 0) {
        expect_posted(trial_post(&t, self->comm, &self->opts));
        expect_posted(belay_barrier(self->comm, &self->opts, &behind));
    }
    rank_meet(self);
    /* A peer's abort is a failure like any other, and releases nothing here. */
    if (self->rank == 1)
        expect_abort(self->comm);
    expect_failure(self, BELAY_ERR_ABORTED, 1);

    if (self->rank == 0) {
        expect_ends(t.token, BELAY_ERR_ABORTED);
        expect_ends(behind, BELAY_ERR_ABORTED);
        sleep_ms(150);
        expect(!device_stream_is_idle(self->opts.stream));
        if (is_released_by_abort)
            expect_abort(self->comm);
        else
            rank_destroy(self);
    }
    expect_stream_drains(self);
    trial_abandon(&t);
}

static void hold_every_way(job_rank *self)
{
    /* Once more than there are engines: the last is between hosts. */
    for (int turn = 0; turn <= ENGINE_COUNT; turn++) {
        rank_set(self, "host", turn == ENGINE_COUNT && self->rank ? "host-b" : "host-a");
        use_engine(self, engine_names[turn % ENGINE_COUNT]);
        fail_and_stay_parked(self, 1000, turn % 2 == 0);
        rank_renew(self);
        fail_and_stay_parked(self, 1000000, turn % 2 == 1);
    }
}

TEST_WITHIN(hold_parks_the_stream_until_abort_or_destroy, 20)
{
    job_run(&(job_plan){.ranks = 2,
                        .on_gpu = true,
                        .options = "on_failure=hold",
                        .creates_itself = true,
                        .run = hold_every_way});
}
