/* The drop-in libnccl.so.2 on a GPU: the cases of tests/nccl, and those that need a stream. */
#include <stdlib.h>
#include <unistd.h>

#include "harness/cuda_check.h"
#include "nccl/program.h"

const bool medium_is_gpu = true;

void medium_drain(job_rank *self, ncclComm_t comm)
{
    (void)comm;
    expect_stream_drains(self);
}

void *medium_allocate(size_t bytes)
{
    void *memory = NULL;
    expect_success(ncclMemAlloc(&memory, bytes));
    return memory;
}

void medium_free(void *memory)
{
    expect_success(ncclMemFree(memory));
}

void *medium_last_window(void *memory)
{
    return memory;
}

void medium_read(void *to, const void *from, size_t bytes)
{
    device_copy(to, from, bytes);
}

/* ---- The held stream ---- */

/* Rank 0 posts a sum, and behind it a stand-in for an optimizer. Rank 1 posts nothing and goes. */
static void fail_ahead_of_a_consumer(job_rank *self, ncclComm_t comm, trial *t, const buffer *model)
{
    expect_sum(self, comm, 1);
    buffer_fill(model, 0);
    if (self->rank == 0) {
        expect_success(post(t, comm, self->opts.stream));
        expect_cuda(cudaMemsetAsync(model->data, 1, model->bytes, self->opts.stream));
    }
    rank_meet(self);
    if (self->rank == 1)
        expect_success(ncclCommAbort(comm));
}

static void hold_until_abort(job_rank *self)
{
    static const char *const variables[][2] = {{"NCCL_P2P_USE_CUDA_MEMCPY", "0"},
                                               {"NCCL_P2P_USE_CUDA_MEMCPY", "1"},
                                               {"BELAY_GPU_ENGINE", "kernel"}};
    buffer model = buffer_new(true, 64, 0);
    for (int turn = 0; turn < 3; turn++) {
        set_variable(variables[turn][0], variables[turn][1]);
        ncclComm_t comm = join(self, 1);
        trial t = sum_for(comm, 1000, 2);
        fail_ahead_of_a_consumer(self, comm, &t, &model);
        if (self->rank == 0) {
            expect_eventually(state_of(comm) == ncclRemoteError);
            sleep_ms(200);
            expect(!device_stream_is_idle(self->opts.stream) && buffer_is_filled(&model, 0));
            expect_success(ncclCommAbort(comm));
            expect_stream_drains(self);
            expect(buffer_is_filled(&model, 1));
        }
        trial_abandon(&t);
    }
    buffer_free(&model);
}

TEST(nothing_behind_a_failed_collective_runs_until_the_abort)
{
    run_program(2, hold_until_abort);
}

static void only_synchronise(job_rank *self)
{
    set_variable("BELAY_HOLD_TIMEOUT", "500ms");
    set_variable("BELAY_GPU_ENGINE", self->arg);
    ncclComm_t comm = join(self, 1);
    buffer model = buffer_new(true, 64, 0);
    trial t = sum_for(comm, 1000, 2);
    int64_t start = now_ms();
    fail_ahead_of_a_consumer(self, comm, &t, &model);
    if (self->rank == 1)
        return;

    cudaError_t error = cudaErrorNotReady;
    expect_eventually((error = cudaStreamQuery(self->opts.stream)) != cudaErrorNotReady);
    expect(error != cudaSuccess && now_ms() - start >= 500);
    expect_result(state_of(comm), ncclRemoteError);
    expect_success(ncclCommAbort(comm));
}

TEST(a_stream_that_nobody_frees_ends_in_a_cuda_error)
{
    if (getenv("CUDA_MPS_PIPE_DIRECTORY") || access("/tmp/nvidia-mps/control", F_OK) == 0)
        skip("under MPS, a trap can harm other clients");
    static const char *const engines[] = {"kernel", "auto", "copy"};
    for (int i = 0; i < 3; i++) {
        job_plan plan = program_plan(2, only_synchronise);
        plan.arg = engines[i];
        job_run(&plan);
    }
}

/* ---- Graphs ---- */

static void replay_a_group(job_rank *self)
{
    ncclComm_t comm = join(self, 1);
    void *stream = self->opts.stream;
    trial sums[] = {sum_for(comm, 1000, 1), sum_for(comm, 100000, 2)};
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    expect_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    expect_success(ncclGroupStart());
    expect_success(post(&sums[0], comm, stream));
    expect_success(post(&sums[1], comm, stream));
    expect_success(ncclGroupEnd());
    expect_cuda(cudaStreamEndCapture(stream, &graph));
    expect_cuda(cudaGraphInstantiate(&executable, graph, 0));

    for (uint64_t seed = 3; seed < 6; seed++) {
        trial_refill(&sums[0], seed);
        trial_refill(&sums[1], seed);
        expect_cuda(cudaGraphLaunch(executable, stream));
        expect_stream_drains(self);
        trial_check(&sums[0]);
        trial_check(&sums[1]);
    }
    finish(self, comm, &sums[0]);
    finish(self, comm, &sums[1]);
    expect_cuda(cudaGraphExecDestroy(executable));
    expect_cuda(cudaGraphDestroy(graph));
    leave(self, comm);
}

TEST(a_captured_group_is_right_in_every_replay)
{
    run_program(2, replay_a_group);
}

static void capture_behind_stuck_work(job_rank *self)
{
    ncclComm_t comm = join(self, 1);
    trial t = sum_for(comm, 1000, 1);
    if (self->rank == 0) {
        void *aside = device_new_stream();
        cudaGraph_t graph = NULL;
        expect_success(post(&t, comm, self->opts.stream));
        expect_cuda(cudaStreamBeginCapture(aside, cudaStreamCaptureModeGlobal));
        expect_success(post(&t, comm, aside));
        expect_cuda(cudaStreamEndCapture(aside, &graph));
        expect_cuda(cudaGraphDestroy(graph));
    }
    rank_meet(self);
    if (self->rank == 0)
        expect_result(ncclCommDestroy(comm), ncclRemoteError);
    else
        expect_success(ncclCommAbort(comm));
    expect_stream_drains(self);
    trial_abandon(&t);
}

TEST(a_capture_hides_no_failed_work_from_destroy)
{
    run_program(2, capture_behind_stuck_work);
}

/* ---- Windows ---- */

static void register_across_hosts(job_rank *self)
{
    set_variable("NCCL_HOSTID", self->rank ? "host-b" : "host-a");
    ncclComm_t comm = join(self, 1);
    void *stream = self->opts.stream;
    void *memory = medium_allocate(MiB);
    ncclWindow_t window = NULL;
    int peer = 1 - self->rank;
    expect_success(ncclCommWindowRegister(comm, memory, MiB, &window, 1));
    expect_error(ncclPutSignal(memory, 1, ncclInt8, peer, window, 8, 0, 0, 0, comm, stream),
                 ncclInvalidUsage, "map each other's memory");

    expect_success(ncclSignal(peer, 0, 0, 0, comm, stream));
    expect_success(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){1, peer, 0, 0}, comm, stream));
    expect_sum(self, comm, 1);
    expect_success(ncclCommWindowDeregister(comm, window));
    leave(self, comm);
    medium_free(memory);
}

TEST(across_hosts_a_window_is_registered_but_takes_no_puts)
{
    run_program(2, register_across_hosts);
}
