#include "bare_contender.h"

#include "bare_exchange.h"
#include "cli.h"

static bool succeeded(cudaError_t error)
{
    if (error != cudaSuccess)
        cli_say("the bare exchange: %s", cudaGetErrorString(error));
    return error == cudaSuccess;
}

static bool post_bare(void *plan, const perf_case *test, const perf_memory *memory, int times)
{
    if (test->operation->kind != PERF_ALLREDUCE || test->data.type->dtype != BELAY_F32 ||
        test->data.count != 2) {
        cli_say("the bare exchange is an allreduce of 8 bytes of f32");
        return false;
    }
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cudaError_t error = cudaStreamIsCapturing(memory->opts.stream, &capture);
    for (int i = 0; i < times && error == cudaSuccess; i++)
        error = bare_exchange_launch(plan, memory->send, memory->recv,
                                     capture == cudaStreamCaptureStatusActive, memory->opts.stream);
    return succeeded(error);
}

static bool await_bare(void *handle, const perf_memory *memory)
{
    const bare_exchange *plan = handle;
    bool good = perf_memory_wait(memory);
    if (plan->report->gave_up)
        cli_say("the bare exchange has given up on a peer");
    return good && !plan->report->gave_up;
}

/* The process's end frees the memory. */
static bool share_inboxes(belay_comm *comm, bare_exchange *plan)
{
    void *own = NULL;
    cudaIpcMemHandle_t handles[BARE_RANKS_MAX];
    belay_token token;
    if (!succeeded(cudaMalloc(&own, sizeof(bare_inbox))) ||
        !succeeded(cudaMemset(own, 0, sizeof(bare_inbox))) || !succeeded(cudaDeviceSynchronize()) ||
        !succeeded(cudaIpcGetMemHandle(&handles[plan->rank], own)) ||
        !ends_well(comm,
                   belay_allgather(comm, &handles[plan->rank], handles, sizeof *handles, BELAY_U8,
                                   NULL, &token),
                   &token))
        return false;
    for (int rank = 0; rank < plan->ranks; rank++) {
        void *inbox = own;
        if (rank != plan->rank &&
            !succeeded(cudaIpcOpenMemHandle(&inbox, handles[rank], cudaIpcMemLazyEnablePeerAccess)))
            return false;
        plan->inboxes[rank] = inbox;
    }
    return true;
}

bool bare_open(belay_comm *comm, contender *contenders, int *count)
{
    static bare_exchange alone;
    static bare_exchange reporting;
    alone = (bare_exchange){.rank = belay_comm_rank(comm), .ranks = belay_comm_size(comm)};
    if (alone.ranks > BARE_RANKS_MAX) {
        cli_say("the bare exchange has at most %d ranks", BARE_RANKS_MAX);
        return false;
    }
    void *report = NULL;
    if (!succeeded(bare_exchange_load()) || !share_inboxes(comm, &alone) ||
        !succeeded(cudaMallocHost(&report, sizeof(bare_report))))
        return false;

    *(bare_report *)report = (bare_report){0};
    alone.report = report;
    reporting = alone;
    reporting.reports = true;
    contenders[(*count)++] =
        (contender){.name = "bare", .handle = &alone, .post = post_bare, .await = await_bare};
    contenders[(*count)++] = (contender){
        .name = "reporting", .handle = &reporting, .post = post_bare, .await = await_bare};
    return true;
}
