/* The kernels, as loaded into one context, and which of them runs a launch. */
#pragma once

#include "gpu/driver.h"
#include "gpu/geometry.h"
#include "util/dtype.h"

/* For a launch of one collective. */
typedef struct single_kernels {
    CUfunction shortest;
    CUfunction tiles;
    CUfunction flat;
    CUfunction lanes;
} single_kernels;

typedef struct kernel_set {
    CUfunction general;
    CUfunction channels;
    CUfunction short_transfers;
    CUfunction finish;
    CUfunction puts;
    CUfunction waits;
    single_kernels copying;
    single_kernels reducing[DTYPE_COUNT][REDOP_COUNT]; /* NULL unless tuned */
    bool can_overlap;
} kernel_set;

CUresult kernel_set_load(kernel_set *kernels, int compute_major);

/* `overlaps` lets it be set up while the kernel before it on the stream winds up. */
CUresult kernel_set_launch(const kernel_set *kernels, const launch_header *header, grid shape,
                           CUstream stream, bool overlaps);
CUresult kernel_set_finish(const kernel_set *kernels, const finish_arguments *arguments,
                           CUstream stream);
