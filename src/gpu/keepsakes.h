/* Small pieces of memory that are never freed or reused, so that a kernel may come to them at any
 * later time and learn that its window is gone. Workers only. */
#pragma once

#include "gpu/device.h"

/* Device memory, aligned to a cache line, with a copy of `contents`. */
belay_status keepsakes_take(device *device, const void *contents, size_t bytes,
                            CUdeviceptr *address);
/* A zeroed word of pinned memory. */
belay_status keepsakes_take_word(device *device, int **word, CUdeviceptr *address);
