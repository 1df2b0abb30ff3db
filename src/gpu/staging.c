#include "gpu/staging.h"

#include "gpu/region.h"
#include "util/fd.h"

static CUresult map(staging *staging, const device *device, int rank, int fd)
{
    CUresult result = region_place(device, staging_of(staging, rank), staging->bytes, fd);
    staging->mapped |= (uint64_t)(result == CUDA_SUCCESS) << rank;
    return result;
}

belay_status staging_allocate(staging *staging, const device *device, int rank, int size,
                              size_t bytes)
{
    *staging = (struct staging){.bytes = bytes, .size = size, .fd = -1};
    CUresult result = cuda.cuMemAddressReserve(&staging->base, (size_t)size * bytes, 0, 0, 0);
    if (result == CUDA_SUCCESS)
        result = map(staging, device, rank, -1);
    if (result == CUDA_SUCCESS)
        result = region_export(staging_of(staging, rank), &staging->fd);
    if (result == CUDA_SUCCESS)
        result = region_zero(device, staging_of(staging, rank), bytes);
    return driver_check(result, "allocate staging memory on the GPU");
}

belay_status staging_map_peer(staging *staging, const device *device, int peer, int fd)
{
    return driver_check(fd < 0 ? CUDA_ERROR_INVALID_HANDLE : map(staging, device, peer, fd),
                        "map its GPU's memory");
}

void staging_free(staging *staging)
{
    if (!staging->base)
        return;

    size_t bytes = staging->bytes;
    for (int rank = 0; rank < staging->size; rank++)
        if (staging->mapped >> rank & 1)
            cuda.cuMemUnmap(staging_of(staging, rank), bytes);
    cuda.cuMemAddressFree(staging->base, (size_t)staging->size * bytes);
    fd_close(&staging->fd);
    staging->base = 0;
}
