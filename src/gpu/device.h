/* What a process keeps for one GPU, for life: the primary context, the loaded kernels, pinned
 * memory, and the count of launches. Any thread that may call CUDA. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "gpu/kernel_set.h"
#include "util/list.h"

/* Zeroed host memory that kernels can reach. It is pooled, never freed: unpinning would wait for
 * every kernel, and block each thread's CUDA calls meanwhile. */
typedef struct pinned {
    char *host;
    CUdeviceptr address;
    size_t bytes;
    list_node node;
} pinned;

/* See keepsakes.h. */
typedef struct keepsake_stock {
    pthread_mutex_t lock;
    CUdeviceptr memory;
    size_t bytes_left;
    pinned words;
    size_t words_left;
} keepsake_stock;

typedef struct device {
    int ordinal;
    CUdevice handle;
    CUcontext context;
    unsigned long long context_id;
    CUstream stream; /* for set-up, and for asking whether the context is broken */
    CUuuid uuid;
    bool has_mps;
    int multiprocessors;
    kernel_set kernels;
    atomic_int queue_entries; /* of all communicators' launches that are not yet seen to finish */

    /* See signals.h. */
    pthread_mutex_t signal_lock;
    list_node signal_pages;
    int signal_fd;
    size_t signal_page_bytes; /* 0 before the first */
    size_t signal_bytes_left;

    keepsake_stock keepsakes;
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

/* Does a store to that GPU's memory arrive whole? CUDA promises it over NVLink, not over PCIe. */
bool device_is_atomic_with(const device *device, const uint8_t uuid[16]);

/* Maps block->bytes of a file, or of new memory if fd is -1, and pins them. */
belay_status device_pin(pinned *block, int fd);
belay_status device_take_pinned(device *device, size_t bytes, pinned **taken);
/* No kernel may use it any more. NULL is harmless. */
void device_return_pinned(device *device, pinned *block);

static inline void *device_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}
