/* What a process keeps for one GPU, for life: the primary context, the loaded kernels, pinned
 * memory, and the count of launches. Any thread that may call CUDA. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "gpu/driver.h"
#include "util/dtype.h"
#include "util/list.h"

typedef struct device {
    int ordinal;
    CUdevice handle;
    CUcontext context;
    unsigned long long context_id;
    CUstream stream; /* for set-up, and for asking whether the context is broken */
    CUfunction packet_kernels[DTYPE_COUNT];
    CUfunction lane_kernels[DTYPE_COUNT];
    atomic_int launches; /* of all communicators, not yet seen to finish */
    pthread_mutex_t pool_lock;
    list_node pool;
    list_node node;
} device;

/* On a worker. Every kernel is loaded now: loading one later waits for all that are running. */
belay_status device_open(int ordinal, device **opened);
/* On a worker, before any other CUDA call. */
belay_status device_enter(const device *device);
/* On a worker. Not CUDA_SUCCESS once a kernel has broken the context. */
CUresult device_health(const device *device);

/* Zeroed host memory that kernels can reach. It is pooled, never freed: unpinning would wait for
 * every kernel, and block each thread's CUDA calls meanwhile. */
typedef struct pinned {
    char *host;
    CUdeviceptr address;
    size_t bytes;
    list_node node;
} pinned;

belay_status device_take_pinned(device *device, size_t bytes, pinned **taken);
/* No kernel may use it any more. NULL is harmless. */
void device_return_pinned(device *device, pinned *block);

static inline void *device_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}
