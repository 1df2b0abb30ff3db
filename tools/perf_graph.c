#include "perf_graph.h"

#include "cli.h"

#if BELAY_HAS_CUDA
#include <cuda_runtime_api.h>

static belay_status explain(cudaError_t error, const char *doing)
{
    if (error == cudaSuccess)
        return BELAY_OK;
    cli_say("cannot %s a graph: %s", doing, cudaGetErrorString(error));
    return BELAY_ERR_DEVICE;
}

belay_status perf_graph_capture(belay_comm *comm, const perf_case *test, const perf_memory *memory,
                                int times, perf_graph **graph)
{
    cudaStream_t stream = memory->opts.stream;
    cudaError_t error = cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    if (error != cudaSuccess)
        return explain(error, "capture");

    belay_status status = perf_post_all(comm, test, memory, times);
    cudaGraph_t captured = NULL;
    error = cudaStreamEndCapture(stream, &captured);
    if (status == BELAY_OK)
        status = explain(error, "capture");
    cudaGraphExec_t runnable = NULL;
    if (status == BELAY_OK)
        status = explain(cudaGraphInstantiate(&runnable, captured, 0), "instantiate");
    if (captured)
        cudaGraphDestroy(captured);
    if (status == BELAY_OK)
        *graph = (perf_graph *)runnable;
    return status;
}

belay_status perf_graph_replay(belay_comm *comm, perf_graph *graph, const perf_memory *memory,
                               int launches)
{
    for (int i = 0; i < launches; i++) {
        cudaError_t error = cudaGraphLaunch((cudaGraphExec_t)graph, memory->opts.stream);
        if (error != cudaSuccess)
            return explain(error, "launch");
    }
    return perf_await(comm, memory);
}

void perf_graph_free(perf_graph *graph)
{
    if (graph)
        cudaGraphExecDestroy((cudaGraphExec_t)graph);
}

#else

belay_status perf_graph_capture(belay_comm *comm, const perf_case *test, const perf_memory *memory,
                                int times, perf_graph **graph)
{
    (void)comm, (void)test, (void)memory, (void)times, (void)graph;
    cli_say("cannot capture a graph: this build has no CUDA");
    return BELAY_ERR_UNSUPPORTED;
}

belay_status perf_graph_replay(belay_comm *comm, perf_graph *graph, const perf_memory *memory,
                               int launches)
{
    (void)comm, (void)graph, (void)memory, (void)launches;
    return BELAY_ERR_UNSUPPORTED;
}

void perf_graph_free(perf_graph *graph)
{
    (void)graph;
}

#endif
