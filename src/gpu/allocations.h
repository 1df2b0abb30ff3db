/* The memory from belay_memory_alloc. Each allocation lasts until the user has freed it and no
 * window lies in it. Any thread that may call CUDA. */
#pragma once

#include "gpu/region.h"

typedef struct allocation {
    region memory;
    size_t asked_bytes;
    device *device;
    int holders; /* the user, and windows */
    list_node node;
} allocation;

/* The allocation of that GPU in which the range lies, or a refusal. It calls no CUDA. */
belay_status allocations_hold(const device *device, const void *memory, size_t bytes,
                              allocation **held);
/* With its context current, unless the user still holds it. */
void allocations_let_go(allocation *held);
