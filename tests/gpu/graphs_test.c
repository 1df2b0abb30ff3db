/* Operations that are captured into CUDA graphs, and replayed. */
#include "gpu/app_kernels.h"
#include "gpu/engines.h"
#include "harness/cuda_check.h"
#include "harness/trial.h"

static void begin_capture(const job_rank *self)
{
    expect_cuda(cudaStreamBeginCapture(self->opts.stream, cudaStreamCaptureModeGlobal));
}

static void capture(job_rank *self, trial *t, int64_t timeout_ms)
{
    belay_opts opts = rank_opts_within(self, timeout_ms);
    expect_posted(trial_post(t, self->comm, &opts));
    expect_status(belay_test(t->token), BELAY_OK);
}

static cudaGraph_t end_capture(const job_rank *self)
{
    cudaGraph_t graph = NULL;
    expect_cuda(cudaStreamEndCapture(self->opts.stream, &graph));
    return graph;
}

/* From here on only the executable holds what was captured. */
static cudaGraphExec_t instantiate(const job_rank *self, cudaGraph_t graph)
{
    cudaGraphExec_t executable = NULL;
    expect_cuda(cudaGraphInstantiate(&executable, graph, 0));
    expect_cuda(cudaGraphDestroy(graph));
    expect_cuda(cudaGraphUpload(executable, self->opts.stream));
    expect_stream_drains(self);
    return executable;
}

static cudaGraphExec_t graph_of(job_rank *self, trial *trials, int count, int64_t timeout_ms)
{
    begin_capture(self);
    for (int i = 0; i < count; i++)
        capture(self, &trials[i], timeout_ms);
    return instantiate(self, end_capture(self));
}

static void replay_and_check(job_rank *self, cudaGraphExec_t graph, trial *trials, int count,
                             uint64_t seed)
{
    for (int i = 0; i < count; i++)
        trial_refill(&trials[i], 100 * seed + (uint64_t)i);
    rank_meet(self);
    note("replay %d of %d operations", (int)seed, count);
    expect_cuda(cudaGraphLaunch(graph, self->opts.stream));
    expect_stream_drains(self);
    expect(!belay_comm_failure(self->comm));
    for (int i = 0; i < count; i++)
        trial_check(&trials[i]);
}

static void discard(cudaGraphExec_t graph, trial *trials, int count)
{
    expect_cuda(cudaGraphExecDestroy(graph));
    for (int i = 0; i < count; i++)
        trial_abandon(&trials[i]);
}

/* There are more of them than max_in_flight, against which a captured post does not count. */
static void every_operation_replays_with_new_data(job_rank *self)
{
    enum {
        COUNT = 2 * DO_KINDS
    };
    trial trials[COUNT];
    for (int i = 0; i < COUNT; i++)
        trials[i] = trial_plain(self, i % DO_KINDS, i < DO_KINDS ? 100 : 100003, (uint64_t)i);
    cudaGraphExec_t graph = graph_of(self, trials, COUNT, 0);
    for (uint64_t seed = 1; seed <= 3; seed++)
        replay_and_check(self, graph, trials, COUNT, seed);
    discard(graph, trials, COUNT);
}

static void replays_mix_with_plain_calls(job_rank *self)
{
    enum {
        PLAIN = 6
    };
    trial captured[2] = {trial_sum(self, 1000, 1), trial_sum(self, 300000, 2)};
    cudaGraphExec_t graphs[2] = {graph_of(self, &captured[0], 1, 0),
                                 graph_of(self, &captured[1], 1, 0)};
    trial plain[PLAIN];
    for (int i = 0; i < PLAIN; i++)
        plain[i] = trial_sum(self, i % 3 ? 1000 : 300000, 10 + (uint64_t)i);

    rank_meet(self);
    for (int i = 0; i < PLAIN; i++) {
        for (int replays = 0; replays < i % 3; replays++)
            expect_cuda(cudaGraphLaunch(graphs[i % 2], self->opts.stream));
        expect_posted(trial_post(&plain[i], self->comm, &self->opts));
    }
    for (int i = 0; i < PLAIN; i++)
        trial_finish(&plain[i]);
    for (int i = 0; i < 2; i++) {
        trial_check(&captured[i]);
        discard(graphs[i], &captured[i], 1);
    }
}

/* It stays open for long enough that Belay's threads ask CUDA about the pending operation. */
static void a_global_capture_survives_pending_operations(job_rank *self)
{
    void *other_stream = device_new_stream();
    trial pending = trial_sum(self, 300000, 1);
    trial captured = trial_sum(self, 300000, 2);
    rank_meet(self);
    if (self->rank == 0)
        expect_posted(trial_post(&pending, self->comm, BELAY_STREAM(other_stream)));

    begin_capture(self);
    app_launch_nothing(self->opts.stream);
    capture(self, &captured, 0);
    if (self->rank == 0)
        expect_pending(pending.token, 400);
    cudaGraph_t graph = end_capture(self);

    rank_meet(self);
    if (self->rank != 0)
        expect_posted(trial_post(&pending, self->comm, BELAY_STREAM(other_stream)));
    trial_finish(&pending);
    cudaGraphExec_t executable = instantiate(self, graph);
    replay_and_check(self, executable, &captured, 1, 1);
    discard(executable, &captured, 1);
}

static void each_replay_has_its_own_deadline(job_rank *self)
{
    trial t = trial_sum(self, 1000, 1);
    cudaGraphExec_t graph = graph_of(self, &t, 1, 300);
    for (uint64_t seed = 1; seed <= 2; seed++) {
        replay_and_check(self, graph, &t, 1, seed);
        sleep_ms(seed == 1 ? 450 : 0);
    }

    rank_meet(self);
    int64_t start = now_ms();
    if (self->rank == 0)
        expect_cuda(cudaGraphLaunch(graph, self->opts.stream));
    expect_contains(expect_failure(self, BELAY_ERR_TIMEOUT, ANY_RANK)->message,
                    "replay #2 of captured allreduce");
    if (self->rank == 0)
        expect_took(start, 300);
    expect_stream_drains(self);
    discard(graph, &t, 1);
}

static void expect_replay_does_nothing(job_rank *self, cudaGraphExec_t graph, const trial *trials)
{
    expect_cuda(cudaGraphLaunch(graph, self->opts.stream));
    expect_stream_drains(self);
    for (int i = 0; i < 2; i++)
        expect(buffer_is_filled(&trials[i].recv, 0x22));
}

static void a_graph_outlives_abort_and_destroy(job_rank *self, bool aborts)
{
    trial trials[2] = {trial_sum(self, 1000, 1), trial_sum(self, 300000, 2)};
    cudaGraphExec_t graph = graph_of(self, trials, 2, 0);
    replay_and_check(self, graph, trials, 2, 1);
    rank_meet(self);

    if (aborts && self->rank == 0) {
        expect_cuda(cudaGraphLaunch(graph, self->opts.stream));
        expect_cuda(cudaGraphLaunch(graph, self->opts.stream));
        sleep_ms(50);
        expect(!device_stream_is_idle(self->opts.stream));
        expect_abort(self->comm);
    }
    if (aborts) {
        expect_failure(self, BELAY_ERR_ABORTED, 0);
        expect_abort(self->comm);
    }
    for (int i = 0; i < 2; i++)
        buffer_fill(&trials[i].recv, 0x22);
    if (aborts)
        expect_replay_does_nothing(self, graph, trials);
    rank_destroy(self);
    expect_replay_does_nothing(self, graph, trials);

    /* A newer communicator would be the one to get its memory. */
    rank_renew(self);
    expect_allreduce(self, 300000, 3);
    expect_replay_does_nothing(self, graph, trials);
    expect_allreduce(self, 1000, 4);
    discard(graph, trials, 2);
}

static void replay_healthily(job_rank *self)
{
    rank_set(self, "max_in_flight", "8");
    rank_renew(self);
    every_operation_replays_with_new_data(self);
    replays_mix_with_plain_calls(self);
}

static void replay_into_faults(job_rank *self)
{
    app_kernels_load();
    a_global_capture_survives_pending_operations(self);
    each_replay_has_its_own_deadline(self);
    rank_renew(self);
    a_graph_outlives_abort_and_destroy(self, true);
    a_graph_outlives_abort_and_destroy(self, false);
}

TEST_WITHIN(replay_in_a_group_of_one, 15)
{
    run_on_gpu("a", replay_healthily);
}

TEST_WITHIN(replay_on_one_host, 25)
{
    run_on_each_engine("aa", replay_healthily);
}

TEST_WITHIN(replay_between_hosts, 20)
{
    run_on_gpu("aba", replay_healthily);
}

TEST_WITHIN(faults_on_one_host, 20)
{
    job_run(&(job_plan){.hosts = "aa", .on_gpu = true, .run = replay_into_faults});
}

TEST_WITHIN(faults_between_hosts, 20)
{
    run_on_gpu("ab", replay_into_faults);
}
