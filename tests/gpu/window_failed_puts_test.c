/* A put fails or is skipped: nothing behind it says that its data is there. */
#include <limits.h>

#include "gpu/app_kernels.h"
#include "gpu/window_paths.h"

static const step one_signal = {.call = CALL_SIGNAL, .peer = 1};

static const step *launch_step(script *s, const rank_window *w, step only, void *stream)
{
    step *added = script_add(s, only);
    expect_cuda(launch_script(TEAM_THREAD, handle_of(w, 0), added, 1, stream));
    return added;
}

/* A kernel on another stream makes calls to the end, so that the window's lease is running when the
 * communicator fails. */
static void keep_the_lease_running(script *s, const rank_window *w)
{
    static void *stream;
    stream = stream ? stream : device_new_stream();
    const step *checks =
        launch_step(s, w, (step){.call = CALL_CHECK, .repeats = INT_MAX - 1}, stream);
    expect_eventually(checks->begun);
}

static const step *signal_behind_a_bad_put_elsewhere(script *s, const rank_window *w,
                                                     const rank_window *other)
{
    void *stream = w->self->opts.stream;
    step bad = {.call = CALL_PUT, .source = w->base, .bytes = other->bytes + 1, .peer = 1};
    launch_step(s, other, bad, stream);
    return launch_step(s, w, one_signal, stream);
}

static const step *signal_behind_a_skipped_put(script *s, const rank_window *w)
{
    job_rank *self = w->self;
    expect_posted(belay_barrier(self->comm, &self->opts, NULL));
    window_put(w, w->base, 8, 1, 0, -1);
    const step *signal = launch_step(s, w, one_signal, self->opts.stream);
    sleep_ms(10);
    expect_abort(self->comm);
    return signal;
}

static void signal_behind(job_rank *self, belay_status cause)
{
    note("a signal behind %s", belay_status_name(cause));
    rank_window w = window_open(self, 64, 1);
    rank_window other = window_open(self, 8, 0);
    rank_meet(self);
    if (self->rank == 0) {
        script s = script_new();
        keep_the_lease_running(&s, &w);
        const step *signal = cause == BELAY_ERR_DEVICE
                                 ? signal_behind_a_bad_put_elsewhere(&s, &w, &other)
                                 : signal_behind_a_skipped_put(&s, &w);
        expect_cuda(cudaDeviceSynchronize());
        expect_status(signal->status, cause);
    }
    expect_failure(self, cause, 0);
    rank_renew(self);
}

/* A try may come too late for the lease. */
static void signal_behind_bad_puts(job_rank *self)
{
    for (int i = 0; i < 4; i++)
        signal_behind(self, BELAY_ERR_DEVICE);
}

static void signal_behind_skipped_puts(job_rank *self)
{
    for (int i = 0; i < 4; i++)
        signal_behind(self, BELAY_ERR_ABORTED);
}

TEST_WITHIN(no_signal_follows_a_bad_put_in_another_window, 30)
{
    run_on_paths(2, PATH_KERNEL, signal_behind_bad_puts);
}

TEST_WITHIN(no_signal_follows_a_put_that_its_stream_has_skipped, 30)
{
    run_on_paths(2, PATH_KERNEL, signal_behind_skipped_puts);
}

/* CUDA refuses to copy from beyond the end of an allocation. */
static void put_more_than_the_source_has(job_rank *self)
{
    rank_window w = window_open(self, 64 * MiB, 1);
    belay_token token = 0;
    void *source = NULL;
    expect_cuda(cudaMalloc(&source, 2 * MiB));
    if (self->rank == 1)
        token = window_wait(&w, 0, 0, 1);
    rank_meet(self);
    if (self->rank == 0)
        token = window_put(&w, source, w.bytes, 1, 0, 0);
    expect_ends(token, BELAY_ERR_DEVICE);
    expect_contains(expect_failure(self, BELAY_ERR_DEVICE, 0)->message, "cannot launch its put");
    expect_stream_drains(self);
    expect_cuda(cudaFree(source));
}

TEST_WITHIN(a_copy_that_cuda_refuses_fails_its_put, 30)
{
    run_on_paths(2, PATH_COPY, put_more_than_the_source_has);
}

static void hold_at_a_signal(job_rank *self)
{
    app_kernels_load();
    rank_set(self, "on_failure", "hold");
    rank_renew(self);
    rank_window w = window_open(self, 0, 1);
    if (self->rank == 0) {
        app_launch_busy(self->opts.stream, PATIENCE_MS);
        window_signal(&w, 1, 0);
    }
    rank_meet(self);
    if (self->rank == 1)
        expect_abort(self->comm);
    expect_failure(self, BELAY_ERR_ABORTED, 1);
    if (self->rank == 0) {
        sleep_ms(5);
        app_end_busy();
        sleep_ms(100);
        expect(!device_stream_is_idle(self->opts.stream));
        expect_abort(self->comm);
    }
    expect_stream_drains(self);
}

TEST_WITHIN(a_signal_that_fails_holds_its_stream_if_asked_to, 30)
{
    run_on_paths(2, PATH_KERNEL, hold_at_a_signal);
}
