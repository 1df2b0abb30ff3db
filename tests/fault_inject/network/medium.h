/* What the scenarios run over. Each program links one definition. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct medium {
    bool on_gpu;
    /* In the Soft-RoCE guest. Control connections there go over loopback and outlive any fault. */
    bool is_rdma;
    int rail_timeout_ms;
    size_t count; /* of a large allreduce: many chunks on each rail */
} medium;

extern const medium this_medium;
