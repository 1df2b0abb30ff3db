#include "comm/window_job.h"

#include <time.h>

#include "util/thread.h"

#define POLL_MIN (20 * MICROSECOND)
#define POLL_MAX (10 * MILLISECOND)
#define RETRY_DELAY (10 * MILLISECOND)

static void work(void *arg)
{
    window_job *job = arg;
    job->outcome = job->kind->work(job);
    loop_call(LOOP_CONTROL, &job->step);
}

static void tend(loop_task *task)
{
    window_job *job = container_of(task, window_job, tend.task);
    if (!job->has_begun)
        return;
    if (!job->has_worker)
        job->has_worker = thread_start("belay-window", work, job);
    if (job->kind->on_halt && abort_is_halted(&job->parts->comm->scope))
        job->kind->on_halt(job);

    nanos now = clock_now();
    nanos deadline = atomic_load(&job->deadline);
    if (job->request && now >= deadline)
        job->kind->on_deadline(job);
    if (!job->has_worker || (job->request && now >= deadline))
        timer_set(&job->tend, now + RETRY_DELAY);
    else if (job->request && deadline < NANOS_NEVER)
        timer_set(&job->tend, deadline);
}

static void halt(abort_part *part, const belay_failure *failure)
{
    (void)failure;
    timer_poke(&container_of(part, window_job, stopper)->tend);
}

static void finish(loop_task *task)
{
    window_job *job = container_of(task, window_job, step);
    belay_comm *comm = job->parts->comm;
    abort_remove(&comm->scope, &job->stopper);
    timer_cancel(&job->tend);
    job->kind->finish(job);
    comm_leave(comm);
}

static void begin(loop_task *task)
{
    window_job *job = container_of(task, window_job, step);
    job->has_begun = true;
    job->step.run = finish;
    tend(&job->tend.task);
}

void window_job_start(window_job *job)
{
    timer_init(&job->tend, tend);
    job->step.run = begin;
    job->stopper = (abort_part){.halt = halt, .is_quiet = job->kind->is_quiet};
    abort_add(&job->parts->comm->scope, &job->stopper);
    loop_call(LOOP_CONTROL, &job->step);
}

void window_job_end_token(window_job *job, belay_status status)
{
    if (job->request)
        request_end(job->request, status);
    job->request = NULL;
}

void window_job_set_deadline(window_job *job, nanos deadline)
{
    atomic_store(&job->deadline, deadline);
    timer_poke(&job->tend);
}

void window_job_await(window_job *job, bool (*is_done)(window_job *job))
{
    engine *engine = &job->parts->comm->engine;
    for (nanos since = clock_raw();;) {
        engine_lock(engine);
        bool has_ended = is_done(job);
        engine_unlock(engine);
        if (has_ended)
            return;
        nanos delay = nanos_min(POLL_MIN + (clock_raw() - since) / 4, POLL_MAX);
        nanosleep(&(struct timespec){.tv_nsec = delay}, NULL);
    }
}

void window_job_discard(window_job *job, window *live)
{
    engine *engine = &job->parts->comm->engine;
    engine_lock(engine);
    windows_remove(job->parts->windows, live);
    engine_unlock(engine);
    windows_free(job->parts->windows, live);
}
