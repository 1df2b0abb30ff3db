#include "perf_memory.h"

#include "cli.h"

#include <stdlib.h>
#include <string.h>

#if BELAY_HAS_CUDA
#include <cuda_runtime_api.h>

static bool succeeded(const perf_memory *memory, cudaError_t error, const char *doing)
{
    if (error != cudaSuccess)
        cli_say("cannot %s GPU %d: %s", doing, memory->device, cudaGetErrorString(error));
    return error == cudaSuccess;
}

static bool open_device(perf_memory *memory, size_t bytes)
{
    cudaStream_t stream;
    if (!succeeded(memory, cudaSetDevice(memory->device), "use") ||
        !succeeded(memory, cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "use"))
        return false;
    memory->opts.flags = BELAY_ON_STREAM;
    memory->opts.stream = stream;
    return succeeded(memory, cudaMalloc(&memory->send, bytes), "allocate the buffers on") &&
           succeeded(memory, cudaMalloc(&memory->recv, bytes), "allocate the buffers on");
}

static void close_device(perf_memory *memory)
{
    if (!memory->opts.stream)
        return;
    cudaFree(memory->send);
    cudaFree(memory->recv);
    cudaStreamDestroy(memory->opts.stream);
}

static bool wait_for_device(const perf_memory *memory)
{
    return succeeded(memory, cudaStreamSynchronize(memory->opts.stream), "wait for");
}

/* Without `from` it zeroes. */
static bool write_in_order(const perf_memory *memory, void *to, const void *from, size_t bytes)
{
    cudaStream_t stream = memory->opts.stream;
    cudaError_t error = from ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream)
                             : cudaMemsetAsync(to, 0, bytes, stream);
    return succeeded(memory, error, "copy to or from");
}

#else

static bool refuse_device(const perf_memory *memory)
{
    cli_say("cannot use GPU %d: this build has no CUDA", memory->device);
    return false;
}

static bool open_device(perf_memory *memory, size_t bytes)
{
    (void)bytes;
    return refuse_device(memory);
}

static void close_device(perf_memory *memory)
{
    (void)memory;
}

static bool wait_for_device(const perf_memory *memory)
{
    return refuse_device(memory);
}

static bool write_in_order(const perf_memory *memory, void *to, const void *from, size_t bytes)
{
    (void)to, (void)from, (void)bytes;
    return refuse_device(memory);
}

#endif

bool perf_memory_wait(const perf_memory *memory)
{
    return memory->device == PERF_ON_HOST || wait_for_device(memory);
}

bool perf_memory_post_copy(const perf_memory *memory, void *to, const void *from, size_t bytes)
{
    if (memory->device != PERF_ON_HOST)
        return write_in_order(memory, to, from, bytes);
    memcpy(to, from, bytes);
    return true;
}

bool perf_memory_copy(const perf_memory *memory, void *to, const void *from, size_t bytes)
{
    return perf_memory_post_copy(memory, to, from, bytes) && perf_memory_wait(memory);
}

bool perf_memory_clear(const perf_memory *memory, void *buffer, size_t bytes)
{
    if (memory->device != PERF_ON_HOST)
        return write_in_order(memory, buffer, NULL, bytes);
    memset(buffer, 0, bytes);
    return true;
}

static bool allocate(void **buffer, size_t bytes)
{
    if (posix_memalign(buffer, 4096, bytes) == 0)
        return true;
    cli_say("cannot allocate %zu bytes; try a smaller -e", bytes);
    return false;
}

bool perf_memory_open(perf_memory *memory, int device, size_t bytes)
{
    *memory = (perf_memory){.device = device, .opts.size = sizeof(belay_opts)};
    bytes = bytes ? bytes : 1;
    if (!allocate(&memory->scratch, bytes))
        return false;
    if (device != PERF_ON_HOST)
        return open_device(memory, bytes);
    return allocate(&memory->send, bytes) && allocate(&memory->recv, bytes);
}

void perf_memory_close(perf_memory *memory)
{
    if (memory->device == PERF_ON_HOST) {
        free(memory->send);
        free(memory->recv);
    } else {
        close_device(memory);
    }
    free(memory->scratch);
}
