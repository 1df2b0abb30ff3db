#include "harness/device.h"

#include <cuda_runtime_api.h>
#include <stdio.h>

#include "harness/cuda_check.h"
#include "harness/job.h"

#define ARENA_BYTES (512 * MiB)

static char *arena;
static size_t arena_used;
static int arena_users;
static cudaStream_t copy_stream;

void check_cuda(const char *file, int line, const char *text, cudaError_t error)
{
    if (error != cudaSuccess)
        check_fail(file, line, "%s gave %s", text, cudaGetErrorName(error));
}

void *device_new_stream(void)
{
    cudaStream_t stream = NULL;
    expect_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

void *device_start(void)
{
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaErrorNoDevice || error == cudaErrorInsufficientDriver ||
        error == cudaErrorStubLibrary) {
        char reason[128];
        snprintf(reason, sizeof reason, "no GPU (%s)", cudaGetErrorName(error));
        skip(reason);
    }
    expect_cuda(error);
    expect_cuda(cudaSetDevice(0));
    expect_cuda(cudaMalloc((void **)&arena, ARENA_BYTES));
    copy_stream = device_new_stream();
    return device_new_stream();
}

bool device_stream_is_idle(void *stream)
{
    cudaError_t state = cudaStreamQuery(stream);
    if (state == cudaErrorNotReady)
        return false;
    check_cuda(__FILE__, __LINE__, "cudaStreamQuery", state);
    return true;
}

void *device_take(size_t bytes)
{
    expect(arena_used + bytes <= ARENA_BYTES);
    void *taken = arena + arena_used;
    arena_used += (bytes + 255) / 256 * 256;
    arena_users++;
    return taken;
}

void device_give_back(void)
{
    if (--arena_users == 0)
        arena_used = 0;
}

void device_copy(void *to, const void *from, size_t bytes)
{
    expect_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, copy_stream));
    expect_cuda(cudaStreamSynchronize(copy_stream));
}
