/* A rank's staging memory on its GPU, and its neighbours', mapped side by side. Workers only. */
#pragma once

#include "gpu/device.h"

typedef struct staging {
    size_t bytes; /* of each rank's */
    int size;
    CUdeviceptr base;
    uint64_t mapped; /* a bit for each rank */
    int fd;          /* by which neighbours map this rank's */
} staging;

/* Allocates this rank's memory, zeroed. Free it also if this fails. */
belay_status staging_allocate(staging *staging, const device *device, int rank, int size,
                              size_t bytes);
belay_status staging_map_peer(staging *staging, const device *device, int peer, int fd);
/* No kernel of this rank may use it any more. */
void staging_free(staging *staging);

static inline CUdeviceptr staging_of(const staging *staging, int rank)
{
    return staging->base + (size_t)rank * staging->bytes;
}
