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

belay_status perf_graph_begin(const perf_memory *memory)
{
    return explain(cudaStreamBeginCapture(memory->opts.stream, cudaStreamCaptureModeGlobal),
                   "capture");
}

belay_status perf_graph_end(const perf_memory *memory, belay_status posted, perf_graph **graph)
{
    cudaGraph_t captured = NULL;
    cudaError_t error = cudaStreamEndCapture(memory->opts.stream, &captured);
    belay_status status = posted == BELAY_OK ? explain(error, "capture") : posted;
    cudaGraphExec_t runnable = NULL;
    if (status == BELAY_OK)
        status = explain(cudaGraphInstantiate(&runnable, captured, 0), "instantiate");
    if (captured)
        cudaGraphDestroy(captured);
    if (status == BELAY_OK)
        *graph = (perf_graph *)runnable;
    return status;
}

belay_status perf_graph_launch(perf_graph *graph, const perf_memory *memory, int launches)
{
    for (int i = 0; i < launches; i++) {
        cudaError_t error = cudaGraphLaunch((cudaGraphExec_t)graph, memory->opts.stream);
        if (error != cudaSuccess)
            return explain(error, "launch");
    }
    return BELAY_OK;
}

void perf_graph_free(perf_graph *graph)
{
    if (graph)
        cudaGraphExecDestroy((cudaGraphExec_t)graph);
}

#else

belay_status perf_graph_begin(const perf_memory *memory)
{
    (void)memory;
    cli_say("cannot capture a graph: this build has no CUDA");
    return BELAY_ERR_UNSUPPORTED;
}

belay_status perf_graph_end(const perf_memory *memory, belay_status posted, perf_graph **graph)
{
    (void)memory, (void)posted, (void)graph;
    return BELAY_ERR_UNSUPPORTED;
}

belay_status perf_graph_launch(perf_graph *graph, const perf_memory *memory, int launches)
{
    (void)graph, (void)memory, (void)launches;
    return BELAY_ERR_UNSUPPORTED;
}

void perf_graph_free(perf_graph *graph)
{
    (void)graph;
}

#endif
