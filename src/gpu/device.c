#include "gpu/device.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "gpu/gpu.h"
#include "util/refusal.h"

#define PAGE_BYTES 4096

static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;
static list_node devices = LIST_EMPTY(devices);

static void unlock_in_child(void)
{
    pthread_mutex_init(&devices_lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, unlock_in_child);
}

belay_status gpu_check_driver(void)
{
    return driver_load();
}

static belay_status find_handle(int ordinal, CUdevice *handle)
{
    belay_status status = driver_load();
    if (status != BELAY_OK)
        return status;

    int count = 0;
    CUresult result = cuda.cuInit(0);
    if (result == CUDA_SUCCESS)
        result = cuda.cuDeviceGetCount(&count);
    if (result != CUDA_SUCCESS)
        return refuse(BELAY_ERR_UNSUPPORTED, "cannot start CUDA: %s", driver_error_text(result));
    if (ordinal < 0 || ordinal >= count)
        return refuse(BELAY_ERR_INVALID, "device: there is no GPU %d; this process sees %d",
                      ordinal, count);
    return driver_check(cuda.cuDeviceGet(handle, ordinal), "find the GPU");
}

static int attribute(CUdevice handle, CUdevice_attribute which)
{
    int value = 0;
    cuda.cuDeviceGetAttribute(&value, which, handle);
    return value;
}

belay_status gpu_describe(int device, belay_device_info *info)
{
    CUdevice handle = 0;
    belay_status status = find_handle(device, &handle);
    if (status != BELAY_OK)
        return status;

    size_t bytes = 0;
    cuda.cuDeviceTotalMem(&bytes, handle);
    cuda.cuDeviceGetName(info->name, sizeof info->name, handle);
    info->memory_bytes = bytes;
    info->multiprocessors = attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    info->compute_capability =
        10 * attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
        attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    return BELAY_OK;
}

belay_status device_enter(const device *device)
{
    /* Or this thread's calls would spoil a capture that the application has open in global mode. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return driver_check(cuda.cuCtxSetCurrent(device->context), "use the GPU's context");
}

CUresult device_health(const device *device)
{
    device_enter(device);
    CUresult result = cuda.cuStreamQuery(device->stream);
    return result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result;
}

bool device_is_atomic_with(const device *device, const uint8_t uuid[16])
{
    int is_atomic = memcmp(device->uuid.bytes, uuid, sizeof device->uuid.bytes) == 0;
    CUdevice other;
    for (int ordinal = 0; !is_atomic && cuda.cuDeviceGet(&other, ordinal) == CUDA_SUCCESS;
         ordinal++) {
        CUuuid others = {0};
        cuda.cuDeviceGetUuid(&others, other);
        if (memcmp(others.bytes, uuid, sizeof others.bytes) == 0)
            cuda.cuDeviceGetP2PAttribute(
                &is_atomic, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, device->handle, other);
    }
    return is_atomic;
}

static belay_status load_kernels(device *device)
{
    int major = attribute(device->handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    CUresult result = kernel_set_load(&device->kernels, major);
    if (result == CUDA_SUCCESS)
        result = cuda.cuStreamCreate(&device->stream, CU_STREAM_NON_BLOCKING);
    return driver_check(result, "load the kernels, which need compute capability 8.0 or later");
}

/* By the context's id, which changes when the application resets the device. */
static belay_status find_or_add(const device *wanted, device **found)
{
    list_each (node, &devices) {
        *found = container_of(node, device, node);
        if ((*found)->context_id == wanted->context_id)
            return BELAY_OK;
    }

    device *added = malloc(sizeof *added);
    if (!added)
        return refuse_errno("allocate the GPU's record");
    *added = *wanted;
    belay_status status = load_kernels(added);
    if (status != BELAY_OK) {
        free(added);
        return status;
    }
    cuda.cuDeviceGetUuid(&added->uuid, added->handle);
    added->multiprocessors = attribute(added->handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    added->has_mps = attribute(added->handle, CU_DEVICE_ATTRIBUTE_MPS_ENABLED);
    pthread_mutex_init(&added->signal_lock, NULL);
    list_init(&added->signal_pages);
    pthread_mutex_init(&added->keepsakes.lock, NULL);
    pthread_mutex_init(&added->pool_lock, NULL);
    list_init(&added->pool);
    list_append(&devices, &added->node);
    *found = added;
    return BELAY_OK;
}

belay_status device_open(int ordinal, device **opened)
{
    device wanted = {.ordinal = ordinal};
    if (find_handle(ordinal, &wanted.handle) != BELAY_OK)
        return BELAY_ERR_DEVICE;

    CUresult result = cuda.cuDevicePrimaryCtxRetain(&wanted.context, wanted.handle);
    if (result == CUDA_SUCCESS)
        result = cuda.cuCtxGetId(wanted.context, &wanted.context_id);
    belay_status status = driver_check(result, "make the GPU's context");
    if (status == BELAY_OK)
        status = device_enter(&wanted);
    if (status != BELAY_OK)
        return status;

    pthread_mutex_lock(&devices_lock);
    status = find_or_add(&wanted, opened);
    pthread_mutex_unlock(&devices_lock);
    return status;
}

/* ---- Pinned memory ---- */

/* A small request must not take a large block, or the next large one would pin another. */
static bool suits(const pinned *block, size_t bytes)
{
    return block->bytes >= bytes && (block->bytes - bytes) / 8 <= bytes + PAGE_BYTES;
}

static pinned *take_pooled(device *device, size_t bytes)
{
    pinned *found = NULL;
    pthread_mutex_lock(&device->pool_lock);
    list_each (node, &device->pool) {
        pinned *block = container_of(node, pinned, node);
        if (suits(block, bytes) && (!found || block->bytes < found->bytes))
            found = block;
    }
    if (found)
        list_remove(&found->node);
    pthread_mutex_unlock(&device->pool_lock);
    return found;
}

/* The mapping is Belay's own, so the loops can read it whatever becomes of the context. */
belay_status device_pin(pinned *block, int fd)
{
    block->host = mmap(NULL, block->bytes, PROT_READ | PROT_WRITE,
                       fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (block->host == MAP_FAILED)
        return refuse_errno("allocate memory to pin");
    madvise(block->host, block->bytes, MADV_DONTFORK);

    CUresult result =
        cuda.cuMemHostRegister(block->host, block->bytes, CU_MEMHOSTREGISTER_DEVICEMAP);
    if (result == CUDA_SUCCESS)
        result = cuda.cuMemHostGetDevicePointer(&block->address, block->host, 0);
    if (result != CUDA_SUCCESS)
        munmap(block->host, block->bytes);
    return driver_check(result, "pin host memory");
}

belay_status device_take_pinned(device *device, size_t bytes, pinned **taken)
{
    pinned *block = take_pooled(device, bytes);
    if (block) {
        memset(block->host, 0, bytes);
        *taken = block;
        return BELAY_OK;
    }

    block = calloc(1, sizeof *block);
    if (!block)
        return refuse_errno("allocate memory to pin");
    block->bytes = bytes;
    belay_status status = device_pin(block, -1);
    if (status == BELAY_OK)
        *taken = block;
    else
        free(block);
    return status;
}

void device_return_pinned(device *device, pinned *block)
{
    if (!block)
        return;
    pthread_mutex_lock(&device->pool_lock);
    list_append(&device->pool, &block->node);
    pthread_mutex_unlock(&device->pool_lock);
}
