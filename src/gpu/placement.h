/* What follows from where the ranks' GPUs are. Pure functions, with the same result at every rank.
 */
#pragma once

#include "gpu/gpu.h"

typedef enum mover {
    MOVER_WAITING_KERNELS, /* the kernel engine */
    MOVER_SHORT_KERNELS,   /* the copy engine, as `auto` picks it */
    MOVER_STREAM_COPIES    /* the copy engine, as it is asked for */
} mover;

/* The copy engine needs one host. A rank that asks for the kernel engine wins over one that asks
 * for the copy engine. Otherwise it is for processes that time-slice a GPU. */
mover placement_mover(const roster *roster);
/* The least that any rank asks for, or that fits its GPU. */
uint32_t placement_blocks(const roster *roster);
/* Per rank, the lowest whose GPU memory it maps. has_mapped is nonzero for each rank that maps all
 * its neighbours'. */
void placement_islands(const roster *roster, const uint64_t *has_mapped, int *islands);
