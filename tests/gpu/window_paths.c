#include "gpu/window_paths.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct tour {
    unsigned paths;
    void (*scenario)(job_rank *self);
} tour;

static void set_path(job_rank *self, unsigned path)
{
    const char *engine = path == PATH_COPY ? "copy" : path == PATH_AUTO ? "auto" : "kernel";
    const char *proxy = path == PATH_PROXY_SHM ? "over shm" : "over TCP";
    if (self->rank == 0)
        printf("     %s %s\n", path & PATHS_PROXY ? "proxy" : "engine",
               path & PATHS_PROXY ? proxy : engine);
    rank_set(self, "gpu_engine", engine);
    rank_set(self, "gpu_p2p", path == PATH_PROXY_SHM ? "off" : "on");
    rank_set(self, "host", path == PATH_PROXY_TCP && self->rank % 2 ? "host-b" : "host-a");
}

void use_path(job_rank *self, unsigned path)
{
    set_path(self, path);
    rank_renew(self);
}

static void visit_paths(job_rank *self)
{
    const tour *plan = self->arg;
    expect_cuda(window_kernels_load());
    script_new();
    for (unsigned path = 1; path <= plan->paths; path *= 2) {
        if (plan->paths & path) {
            use_path(self, path);
            plan->scenario(self);
        }
    }
}

static void run_tour(int ranks, void (*run)(job_rank *self), tour plan)
{
    const char *only = getenv("TEST_PATHS");
    if (only)
        plan.paths &= (unsigned)strtoul(only, NULL, 10);
    if (!plan.paths) {
        printf("     TEST_PATHS leaves a job out\n");
        return;
    }
    job_run(&(job_plan){.ranks = ranks,
                        .on_gpu = true,
                        .options = "op_timeout=15s log=off",
                        .creates_itself = true,
                        .run = run,
                        .arg = &plan});
}

void run_on_paths(int ranks, unsigned paths, void (*scenario)(job_rank *self))
{
    run_tour(ranks, visit_paths, (tour){paths, scenario});
}

/* ---- Two ranks in one process ---- */

static void *be_a_rank(void *arg)
{
    job_rank *self = arg;
    expect_cuda(cudaSetDevice(0));
    ((const tour *)self->arg)->scenario(self);
    expect_barrier(self->comm, NULL);
    expect_destroy(self->comm);
    return NULL;
}

static void run_both(job_rank *pair, unsigned path)
{
    belay_token creates[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        set_path(&pair[i], path);
        rank_set(&pair[i], "rank", i ? "1" : "0");
        expect_posted(belay_comm_create(pair[i].config, &pair[i].comm, NULL, &creates[i]));
    }
    for (int i = 0; i < 2; i++)
        expect_ok(creates[i]);
    for (int i = 0; i < 2; i++)
        expect(pthread_create(&threads[i], NULL, be_a_rank, &pair[i]) == 0);
    for (int i = 0; i < 2; i++)
        expect(pthread_join(threads[i], NULL) == 0);
}

static void visit_paths_as_two_ranks(job_rank *self)
{
    const tour *plan = self->arg;
    job_rank pair[2];
    expect_cuda(window_kernels_load());
    rank_set(self, "size", "2");
    for (int i = 0; i < 2; i++) {
        pair[i] =
            (job_rank){.rank = i, .size = 2, .on_gpu = true, .arg = plan, .config = self->config};
        pair[i].opts = *BELAY_STREAM(device_new_stream());
    }
    for (unsigned path = 1; path <= plan->paths; path *= 2)
        if (plan->paths & path)
            run_both(pair, path);
}

void run_side_by_side(unsigned paths, void (*scenario)(job_rank *self))
{
    run_tour(1, visit_paths_as_two_ranks, (tour){paths, scenario});
}

/* ---- Kernels ---- */

belay_device_window handle_of(const rank_window *w, int64_t timeout_ms)
{
    belay_device_window handle;
    expect_status(belay_window_get_handle(w->handle, timeout_ms, &handle), BELAY_OK);
    return handle;
}

verdict *verdict_new(const job_rank *self)
{
    verdict *result = NULL;
    expect_cuda(cudaMalloc((void **)&result, sizeof *result));
    expect_cuda(cudaMemsetAsync(result, 0, sizeof *result, self->opts.stream));
    expect_stream_drains(self);
    return result;
}

void expect_clean(const job_rank *self, const verdict *result)
{
    verdict copy;
    expect_stream_drains(self);
    expect_cuda(cudaMemcpyAsync(&copy, result, sizeof copy, cudaMemcpyDefault, self->opts.stream));
    expect_stream_drains(self);
    expect_status(copy.status, BELAY_OK);
    expect(!belay_comm_failure(self->comm));
    if (copy.wrong)
        fail("%llu values were wrong when their signal showed", copy.wrong);
}

script script_new(void)
{
    static step *steps;
    if (!steps)
        expect_cuda(cudaHostAlloc((void **)&steps, SCRIPT_STEPS * sizeof *steps, 0));
    return (script){.steps = steps};
}

step *script_add(script *s, step next)
{
    expect(s->count < SCRIPT_STEPS);
    next.status = BELAY_IN_PROGRESS;
    s->steps[s->count] = next;
    return &s->steps[s->count++];
}

void script_launch(const script *s, const job_rank *self, team_kind team, belay_device_window w)
{
    expect_cuda(launch_script(team, w, s->steps, s->count, self->opts.stream));
}

void expect_script_fails(const script *s, const job_rank *self, int first_failed,
                         belay_status cause)
{
    expect_stream_drains(self);
    for (int i = 0; i < s->count; i++) {
        belay_status expected = i < first_failed ? BELAY_OK : cause;
        if (s->steps[i].status != expected)
            fail("step %d gave %s, not %s", i, belay_status_name(s->steps[i].status),
                 belay_status_name(expected));
        if (s->steps[i].is_divided)
            fail("the threads got different statuses at step %d", i);
    }
}

void expect_script_ok(const script *s, const job_rank *self)
{
    expect_script_fails(s, self, s->count, BELAY_OK);
}
