#include "gpu/staging.h"

#include <fcntl.h>

#include "util/fd.h"

static CUmemLocation location_of(const device *device)
{
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->ordinal};
}

/* Gives up the handle: the mapping keeps the memory. */
static CUresult map(staging *staging, const device *device, int rank,
                    CUmemGenericAllocationHandle handle)
{
    size_t bytes = staging->bytes;
    CUresult result = cuda.cuMemMap(staging_of(staging, rank), bytes, 0, handle, 0);
    cuda.cuMemRelease(handle);
    if (result != CUDA_SUCCESS)
        return result;

    staging->mapped |= UINT64_C(1) << rank;
    /* This is also the check for peer access. */
    CUmemAccessDesc access = {location_of(device), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuda.cuMemSetAccess(staging_of(staging, rank), bytes, &access, 1);
}

static CUresult create(staging *staging, const device *device, int rank)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes =
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location = location_of(device)};
    CUmemGenericAllocationHandle handle;
    CUresult result = cuda.cuMemCreate(&handle, staging->bytes, &properties, 0);
    if (result != CUDA_SUCCESS)
        return result;

    int fd = -1;
    result =
        cuda.cuMemExportToShareableHandle(&fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (result != CUDA_SUCCESS) {
        cuda.cuMemRelease(handle);
        return result;
    }
    staging->fd = fd_adopt(fd);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return map(staging, device, rank, handle);
}

belay_status staging_allocate(staging *staging, const device *device, int rank, int size,
                              size_t bytes)
{
    *staging = (struct staging){.bytes = bytes, .size = size, .fd = -1};
    CUresult result = cuda.cuMemAddressReserve(&staging->base, (size_t)size * bytes, 0, 0, 0);
    if (result == CUDA_SUCCESS)
        result = create(staging, device, rank);
    if (result == CUDA_SUCCESS)
        result = cuda.cuMemsetD8Async(staging_of(staging, rank), 0, bytes, device->stream);
    if (result == CUDA_SUCCESS)
        result = cuda.cuStreamSynchronize(device->stream);
    return driver_check(result, "allocate staging memory on the GPU");
}

belay_status staging_map_peer(staging *staging, const device *device, int peer, int fd)
{
    CUmemGenericAllocationHandle handle;
    CUresult result = cuda.cuMemImportFromShareableHandle(&handle, device_pointer((CUdeviceptr)fd),
                                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (result == CUDA_SUCCESS)
        result = map(staging, device, peer, handle);
    return driver_check(result, "map its GPU's memory");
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
