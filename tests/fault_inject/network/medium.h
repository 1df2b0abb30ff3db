/* What the scenarios run over. Each program links one definition. */
#pragma once

#include <belay.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct medium {
    bool on_gpu;
    /* In the Soft-RoCE guest. Control connections there go over loopback and outlive any fault. */
    bool is_rdma;
    int rail_timeout_ms;
    /* Of the large allreduces, which fill a chunk or more on each rail. */
    belay_dtype dtype;
    size_t count;
} medium;

extern const medium this_medium;
