/* The memory of device windows. Workers only, unless said.
 *
 * Whoever delivers must be able to write it without a CUDA call. So a window is in device memory
 * only if every peer's GPU maps it, and otherwise in pinned host memory, which the receiver's
 * progress loop writes. The same goes for its counters. */
#pragma once

#include "gpu/allocations.h"
#include "gpu/gpu.h"

/* What a communicator's device windows share. The first four are the same at every rank. */
typedef struct window_paths {
    device *device;
    const roster *group;
    bool data_is_direct;
    bool signals_are_direct;

    /* Made with the first window. */
    pinned *memory;
    CUdeviceptr queue;
    ring ring;

    /* Any thread: the windows that all ranks map, by their slot, and a bound on the slots used. */
    _Atomic(const belay_window *) direct[BELAY_MAX_WINDOWS];
    atomic_size_t direct_end;
} window_paths;

/* As gpu_window_new. The other gpu_window_ functions are in device_window.c too. */
belay_status device_window_new(window_paths *paths, window *self, void *memory);
/* Any thread. The guard of the first of those that holds the range, or NULL. */
belay_device_guard *device_window_around(const window_paths *paths, const void *memory,
                                         size_t bytes);
/* After the last window's release. */
void device_window_free_paths(window_paths *paths);
