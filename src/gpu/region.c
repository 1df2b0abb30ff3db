#include "gpu/region.h"

#include <fcntl.h>
#include <sys/param.h>

#include "util/fd.h"

#define SHARED_BY CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

CUresult region_place(const device *device, CUdeviceptr address, size_t bytes, int fd)
{
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->ordinal};
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes = SHARED_BY,
                                      .location = location};
    CUmemGenericAllocationHandle handle;
    CUresult result = fd < 0 ? cuda.cuMemCreate(&handle, bytes, &properties, 0)
                             : cuda.cuMemImportFromShareableHandle(
                                   &handle, device_pointer((CUdeviceptr)fd), SHARED_BY);
    if (result != CUDA_SUCCESS)
        return result;
    result = cuda.cuMemMap(address, bytes, 0, handle, 0);
    /* The mapping keeps the memory. */
    cuda.cuMemRelease(handle);
    if (result != CUDA_SUCCESS)
        return result;

    /* This is also the check for peer access. */
    CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    result = cuda.cuMemSetAccess(address, bytes, &access, 1);
    if (result != CUDA_SUCCESS)
        cuda.cuMemUnmap(address, bytes);
    return result;
}

CUresult region_export(CUdeviceptr address, int *fd)
{
    CUmemGenericAllocationHandle handle;
    CUresult result = cuda.cuMemRetainAllocationHandle(&handle, device_pointer(address));
    if (result != CUDA_SUCCESS)
        return result;
    int exported = -1;
    result = cuda.cuMemExportToShareableHandle(&exported, handle, SHARED_BY, 0);
    cuda.cuMemRelease(handle);
    if (result == CUDA_SUCCESS) {
        *fd = fd_adopt(exported);
        fcntl(exported, F_SETFD, FD_CLOEXEC);
    }
    return result;
}

CUresult region_zero(const device *device, CUdeviceptr address, size_t bytes)
{
    CUresult result = cuda.cuMemsetD8Async(address, 0, bytes, device->stream);
    return result == CUDA_SUCCESS ? cuda.cuStreamSynchronize(device->stream) : result;
}

CUresult region_map(region *self, const device *device, size_t bytes, int fd)
{
    *self = (region){0};
    if (bytes > PTRDIFF_MAX)
        return CUDA_ERROR_OUT_OF_MEMORY;
    region made = {.bytes = roundup(MAX(bytes, 1), REGION_GRANULE)};
    CUresult result = cuda.cuMemAddressReserve(&made.address, made.bytes, 0, 0, 0);
    if (result != CUDA_SUCCESS)
        return result;
    result = region_place(device, made.address, made.bytes, fd);
    if (result == CUDA_SUCCESS)
        *self = made;
    else
        cuda.cuMemAddressFree(made.address, made.bytes);
    return result;
}

void region_free(region *self)
{
    if (!self->address)
        return;
    cuda.cuMemUnmap(self->address, self->bytes);
    cuda.cuMemAddressFree(self->address, self->bytes);
    *self = (region){0};
}
