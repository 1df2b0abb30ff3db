/* Device windows, with puts and waits on streams and in graphs. */
#include "gpu/app_kernels.h"
#include "gpu/window_paths.h"
#include "harness/trial.h"
#include "scenarios/windows.h"

TEST_WITHIN(puts_on_streams_are_exact_on_each_path, 40)
{
    run_on_paths(2, PATHS_ALL, puts_and_signals_are_exact);
}

TEST_WITHIN(puts_are_exact_among_three_ranks_and_alone, 40)
{
    run_on_paths(3, PATH_KERNEL | PATH_COPY | PATH_PROXY_TCP, puts_and_signals_are_exact);
    run_on_paths(1, PATH_KERNEL | PATH_COPY, odd_puts_are_exact);
}

static void refuse_and_fall_short(job_rank *self)
{
    bad_window_calls_are_refused(self);
    a_window_that_one_rank_cannot_get_fails_for_all(self);
    a_window_may_go_while_peers_put(self);
}

TEST_WITHIN(refusals_shortages_and_early_destroys_harm_nothing, 30)
{
    run_on_paths(2, PATHS_ALL, refuse_and_fall_short);
}

TEST_WITHIN(departures_and_failures_end_with_their_cause, 40)
{
    run_on_paths(2, PATHS_ALL, windows_fail_with_their_cause);
}

/* The wait that is posted first starts last. */
static void wait_for_the_next_on_two_streams(job_rank *self)
{
    app_kernels_load();
    rank_window w = window_open(self, 0, 1);
    belay_opts other = *BELAY_STREAM(device_new_stream());
    belay_token waits[2] = {0};
    if (self->rank == 1)
        expect_ok(window_signal(&w, 0, 0));
    rank_meet(self);
    if (self->rank == 0) {
        app_launch_busy(other.stream, PATIENCE_MS);
        expect_posted(belay_wait_next_signals(w.handle, 1, 0, 1, &other, &waits[0]));
        expect_posted(belay_wait_next_signals(w.handle, 1, 0, 1, &self->opts, &waits[1]));
        expect_pending(waits[1], 100);
        app_end_busy();
        expect_ok(waits[0]);
    }
    rank_meet(self);
    expect_ok(self->rank == 0 ? waits[1] : window_signal(&w, 0, 0));
    window_close(&w);
}

TEST_WITHIN(waits_for_the_next_signal_count_in_posting_order_across_streams, 30)
{
    run_on_paths(2, PATH_KERNEL | PATH_COPY | PATH_PROXY_TCP, wait_for_the_next_on_two_streams);
}

/* ---- Leaks ---- */

static void cycle_windows(job_rank *self)
{
    windows_leave_nothing_behind(self, 6);
}

/* Together they are more than the GPU holds, whatever other programs take of it. */
static void cycle_large_windows(job_rank *self)
{
    size_t total = 0;
    expect_cuda(cudaMemGetInfo(&(size_t){0}, &total));
    for (int i = 0; i < 24; i++) {
        rank_window w = window_open(self, total / 32, 1);
        window_close(&w);
        rank_meet(self);
    }
}

TEST_WITHIN(windows_come_and_go_and_leave_nothing_behind, 40)
{
    run_on_paths(2, PATH_KERNEL | PATH_COPY | PATH_PROXY_TCP, cycle_windows);
    run_on_paths(2, PATH_AUTO, cycle_large_windows);
}

/* ---- Graphs ---- */

#define SHARE ((size_t)300007)

/* The second signal says that the data has been copied out, so that the next replay may put. */
static cudaGraphExec_t capture_exchange(const rank_window *w, const buffer *source,
                                        const buffer *result)
{
    job_rank *self = w->self;
    belay_opts opts = rank_opts_within(self, 5000);
    belay_token wait = 0;
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    expect_cuda(cudaStreamBeginCapture(opts.stream, cudaStreamCaptureModeGlobal));
    expect_status(belay_test(window_put(w, source->data, SHARE, rank_after(self), 0, 0)), BELAY_OK);
    expect_posted(belay_wait_next_signals(w->handle, rank_before(self), 0, 1, &opts, &wait));
    expect_status(belay_test(wait), BELAY_OK);
    if (result)
        expect_cuda(cudaMemcpyAsync(result->data, w->base, SHARE, cudaMemcpyDefault, opts.stream));

    expect_status(belay_group_begin(), BELAY_OK);
    expect_posted(belay_wait_next_signals(w->handle, rank_after(self), 1, 1, &opts, NULL));
    window_signal(w, rank_before(self), 1);
    expect_posted(belay_group_end(NULL, NULL));
    window_wait(w, rank_before(self), 0, 1);
    expect_cuda(cudaStreamEndCapture(opts.stream, &graph));
    expect_cuda(cudaGraphInstantiate(&executable, graph, 0));
    expect_cuda(cudaGraphDestroy(graph));
    return executable;
}

static void replay(job_rank *self, cudaGraphExec_t graph)
{
    expect_cuda(cudaGraphLaunch(graph, self->opts.stream));
    expect_stream_drains(self);
}

static void replay_with_new_data(job_rank *self)
{
    rank_window w = window_open(self, SHARE, 2);
    buffer source = buffer_new(true, SHARE, 1);
    buffer result = buffer_new(true, SHARE, 0);
    rank_window copied = {.self = self, .base = result.data, .bytes = SHARE};
    cudaGraphExec_t graph = capture_exchange(&w, &source, &result);
    rank_meet(self);
    for (uint64_t turn = 0; turn < 4; turn++) {
        note("replay %d", (int)turn);
        pattern_write(&source, 2 * turn + (uint64_t)self->rank);
        /* A wait that did not count its replays would end before the late rank's put. */
        sleep_ms(turn % 2 == (uint64_t)self->rank ? 20 : 0);
        replay(self, graph);
        expect_healthy(self);
        expect_window_pattern(&copied, 0, SHARE, 2 * turn + (uint64_t)rank_before(self));
    }
    expect_signal_stands_at(&w, 1, 4);

    note("a replay after destroy");
    expect_cuda(cudaGraphExecDestroy(graph));
    graph = capture_exchange(&w, &source, NULL);
    rank_meet(self);
    window_close(&w);
    replay(self, graph);
    expect_contains(expect_failure(self, BELAY_ERR_DEVICE, ANY_RANK)->message, "destroyed");
    rank_meet(self);
    rank_destroy(self);
    replay(self, graph);
    expect_cuda(cudaGraphExecDestroy(graph));
    buffer_free(&source);
    buffer_free(&result);
}

/* Replays, which wait for 4 more each, and a plain wait between them add to one sum. */
static void replay_alone_until_the_deadline(job_rank *self, uint64_t plain_count, int late_at)
{
    rank_window w = window_open(self, 0, 3);
    belay_opts hurried = rank_opts_within(self, 200);
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    expect_cuda(cudaStreamBeginCapture(hurried.stream, cudaStreamCaptureModeGlobal));
    expect_posted(belay_wait_next_signals(w.handle, 1, 2, 4, &hurried, NULL));
    expect_cuda(cudaStreamEndCapture(hurried.stream, &graph));
    expect_cuda(cudaGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < 5 && self->rank == 1; i++)
        expect_ok(window_signal(&w, 0, 2));
    rank_meet(self);
    if (self->rank == 0) {
        replay(self, executable);
        expect_posted(belay_wait_next_signals(w.handle, 1, 2, plain_count, &hurried, NULL));
        replay(self, executable);
        replay(self, executable);
    }
    expect_timeout_message(expect_failure(self, BELAY_ERR_TIMEOUT, 1), 1, 2, 5, late_at);
    expect_cuda(cudaGraphExecDestroy(executable));
    expect_cuda(cudaGraphDestroy(graph));
}

static void replay_in_each_way(job_rank *self)
{
    replay_with_new_data(self);
    rank_renew(self);
    replay_alone_until_the_deadline(self, 1, 9);
    rank_renew(self);
    replay_alone_until_the_deadline(self, 2, 6);
}

TEST_WITHIN(captured_puts_and_waits_replay_on_each_path, 30)
{
    run_on_paths(2, PATHS_ALL, replay_in_each_way);
}

/* ---- Attached memory ---- */

#define ALLOCATED (3 * MiB)

static belay_token attach(rank_window *w, char *memory)
{
    belay_token token = 0;
    belay_window_attach(w->self->comm, memory, w->bytes, 1, &w->handle, &w->self->opts, &token);
    w->base = memory;
    return token;
}

static void attach_a_part_of_an_allocation(job_rank *self)
{
    void *memory = NULL;
    expect_status(belay_memory_alloc(0, ALLOCATED, &memory), BELAY_OK);
    rank_window whole = {.self = self, .base = memory, .bytes = ALLOCATED};
    pattern_write(&(buffer){.data = memory, .bytes = ALLOCATED, .on_gpu = true}, 1);
    buffer source = pattern_buffer(self, MiB, 2);
    size_t start = 4099 * (size_t)(self->rank + 1);
    rank_window part = {.self = self, .bytes = 2 * MiB};

    expect_ends(attach(&part, source.data), BELAY_ERR_INVALID);
    expect_ends(attach(&part, whole.base + MiB + 1), BELAY_ERR_INVALID);
    expect_ok(attach(&part, whole.base + start));
    expect(belay_window_base(part.handle) == part.base);
    expect_window_pattern(&whole, 0, ALLOCATED, 1);

    expect_status(belay_memory_free(memory), BELAY_OK);
    expect_status(belay_memory_free(memory), BELAY_ERR_INVALID);
    rank_meet(self);
    window_put(&part, source.data, MiB, rank_after(self), MiB, 0);
    expect_ok(window_wait(&part, rank_before(self), 0, 1));
    expect_window_pattern(&part, MiB, MiB, 2);
    expect_window_pattern(&whole, 0, start + MiB, 1);
    window_close(&part);
    buffer_free(&source);
}

static void attach_in_vain(job_rank *self)
{
    void *memory = NULL;
    expect_status(belay_memory_alloc(0, (size_t)1 << 50, &memory), BELAY_ERR_NO_MEMORY);
    expect_status(belay_memory_alloc(0, MiB, &memory), BELAY_OK);
    expect_ends(attach(&(rank_window){.self = self, .bytes = MiB}, memory), BELAY_ERR_UNSUPPORTED);
    expect_status(belay_memory_free(memory), BELAY_OK);
    expect_allreduce(self, 100, 1);
    expect_healthy(self);
}

TEST_WITHIN(attached_memory_is_a_window_where_peers_can_map_it, 20)
{
    run_on_paths(2, PATHS_MAPPED, attach_a_part_of_an_allocation);
    run_on_paths(2, PATHS_PROXY, attach_in_vain);
}
