/* Device memory that processes share through a descriptor. The GPU's context must be current.
 *
 * CUDA counts the mappings of such memory. So it is never reused under a peer that still writes to
 * it, and a kernel does not fault on the memory of a peer that has died. Unlike cudaFree, unmapping
 * waits for no kernel: none may be using it. */
#pragma once

#include "gpu/device.h"

#define REGION_GRANULE ((size_t)2 << 20)

/* Maps the memory behind fd, or new memory if fd is -1, at an address that is reserved. */
CUresult region_place(const device *device, CUdeviceptr address, size_t bytes, int fd);
/* The descriptor is the caller's to close. */
CUresult region_export(CUdeviceptr address, int *fd);
/* Returns when that is done. */
CUresult region_zero(const device *device, CUdeviceptr address, size_t bytes);

/* With addresses of its own. Zeroed, it is none. */
typedef struct region {
    CUdeviceptr address;
    size_t bytes;
} region;

/* As region_place; the size is rounded up. After a failure it is none. */
CUresult region_map(region *self, const device *device, size_t bytes, int fd);
void region_free(region *self);
