/* belay_window_destroy. It needs nothing of the peers: those that write to the memory directly have
 * mappings of their own, and what comes through the links for a window that is gone is dropped. */
#include <stdlib.h>

#include "comm/call.h"
#include "comm/window_job.h"
#include "util/refusal.h"
#include "util/thread.h"

/* Once the window is closed, the token waits this long for CUDA to take the memory back. */
#define TOKEN_PATIENCE (2 * SECOND)

typedef struct destruction {
    window_job job;
    window *live; /* NULL if its create has failed */
    atomic_bool is_busy;
    atomic_bool is_closed;
} destruction;

static destruction *destruction_of(window_job *job)
{
    return container_of(job, destruction, job);
}

static bool is_unused(window_job *job)
{
    destruction *self = destruction_of(job);
    atomic_store(&self->is_busy, windows_is_busy(job->parts->windows, self->live));
    return !atomic_load(&self->is_busy) && !atomic_load(&job->window->users);
}

/* A halt ends tokens at once, but cannot cancel the copies that a stream has queued. */
static bool has_no_copies(window_job *job)
{
    return !abort_is_halted(&job->parts->comm->scope) || gpu_is_quiet(job->parts->gpu);
}

static belay_status work(window_job *job)
{
    destruction *self = destruction_of(job);
    if (!self->live)
        return BELAY_OK;

    window_job_await(job, is_unused);
    windows_close(self->live);
    atomic_store(&self->is_closed, true);
    window_job_set_deadline(job,
                            nanos_min(atomic_load(&job->deadline), clock_now() + TOKEN_PATIENCE));
    if (job->window->is_on_device)
        window_job_await(job, has_no_copies);
    window_job_discard(job, self->live);
    return BELAY_OK;
}

static void on_deadline(window_job *job)
{
    destruction *self = destruction_of(job);
    belay_comm *comm = job->parts->comm;
    if (atomic_load(&self->is_closed) || !self->live)
        window_job_end_token(job, BELAY_OK);
    else if (atomic_load(&self->is_busy))
        abort_fail(&comm->scope, BELAY_ERR_ABORTED, comm->rank,
                   "rank %d gave up its puts and waits at the deadline of a window's destroy",
                   comm->rank);
}

static void finish(window_job *job)
{
    window_job_end_token(job, BELAY_OK);
    free(destruction_of(job));
}

static const window_job_kind destroying = {
    .work = work, .on_deadline = on_deadline, .finish = finish};

/* Gives the state that it had. */
static window_state claim(belay_window *window)
{
    int state = atomic_load(&window->state);
    while (state != WINDOW_CREATING &&
           !atomic_compare_exchange_weak(&window->state, &state, WINDOW_DESTROYED))
        continue;
    return (window_state)state;
}

static belay_status destroy(belay_window *window, const belay_opts *given, belay_token *token)
{
    belay_opts opts;
    belay_status status = call_read_opts(given, BELAY_ON_STREAM, &opts);
    if (status != BELAY_OK)
        return status;

    destruction *self = calloc(1, sizeof *self);
    request *request = self ? request_new(&opts, NULL, &window->comm->bell, token) : NULL;
    if (!request) {
        free(self);
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a token");
    }
    window_state before = claim(window);
    if (before == WINDOW_CREATING || before == WINDOW_DESTROYED) {
        request_withdraw(request);
        free(self);
        return before == WINDOW_CREATING
                   ? refuse(BELAY_ERR_AGAIN, "the window's create has not ended")
                   : refuse(BELAY_ERR_STALE, "the window is destroyed already");
    }

    self->job = (window_job){&destroying, window->comm->assembly, window, request,
                             .deadline = clock_now() + call_timeout(&opts, NANOS_NEVER)};
    self->live = before == WINDOW_READY ? window->live : NULL;
    window_job_start(&self->job);
    return BELAY_IN_PROGRESS;
}

belay_status belay_window_destroy(belay_window *window, const belay_opts *opts, belay_token *token)
{
    belay_token issued = 0;
    belay_status status =
        window ? comm_enter(window->comm) : refuse(BELAY_ERR_INVALID, "window is NULL");
    if (window && status == BELAY_OK) {
        int before = thread_forbid_cancel();
        status = destroy(window, opts, &issued);
        if (status != BELAY_IN_PROGRESS)
            comm_leave(window->comm);
        thread_restore_cancel(before);
    }
    return call_return(status, issued, token);
}
