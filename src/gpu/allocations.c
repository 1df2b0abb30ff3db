#include "gpu/allocations.h"

#include <stdlib.h>

#include "gpu/gpu.h"
#include "util/refusal.h"
#include "window/window.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static list_node allocations = LIST_EMPTY(allocations);

/* With the lock held. */
static allocation *find(const void *memory, size_t bytes)
{
    list_each (node, &allocations) {
        allocation *each = container_of(node, allocation, node);
        uint64_t offset = (uintptr_t)memory - each->memory.address;
        if (offset < each->memory.bytes && window_holds(each->asked_bytes, offset, bytes))
            return each;
    }
    return NULL;
}

belay_status allocations_hold(const device *device, const void *memory, size_t bytes,
                              allocation **held)
{
    pthread_mutex_lock(&lock);
    allocation *found = find(memory, bytes);
    *held = found && found->device == device ? found : NULL;
    if (*held)
        found->holders++;
    pthread_mutex_unlock(&lock);
    if (*held)
        return BELAY_OK;
    return refuse(BELAY_ERR_INVALID,
                  "memory: these %zu bytes are not within one belay_memory_alloc of GPU %d", bytes,
                  device->ordinal);
}

void allocations_let_go(allocation *held)
{
    pthread_mutex_lock(&lock);
    bool is_last = --held->holders == 0;
    pthread_mutex_unlock(&lock);
    if (is_last) {
        region_free(&held->memory);
        free(held);
    }
}

/* ---- On the caller's thread, whose context and capture mode must stay as they are ---- */

typedef struct thread_state {
    CUcontext context;
    CUstreamCaptureMode mode;
} thread_state;

static thread_state save_thread(void)
{
    thread_state saved = {.mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    cuda.cuInit(0);
    cuda.cuCtxGetCurrent(&saved.context);
    cuda.cuThreadExchangeStreamCaptureMode(&saved.mode);
    return saved;
}

static void restore_thread(thread_state saved)
{
    cuda.cuThreadExchangeStreamCaptureMode(&saved.mode);
    cuda.cuCtxSetCurrent(saved.context);
}

static belay_status allocate(int ordinal, allocation *made)
{
    belay_device_info info;
    belay_status status = gpu_describe(ordinal, &info);
    if (status != BELAY_OK)
        return status;
    thread_state saved = save_thread();
    status = device_open(ordinal, &made->device);
    if (status == BELAY_OK)
        status = driver_check(region_map(&made->memory, made->device, made->asked_bytes, -1),
                              "allocate memory on the GPU");
    restore_thread(saved);
    return status == BELAY_OK ? BELAY_OK : BELAY_ERR_NO_MEMORY;
}

belay_status gpu_memory_alloc(int device, size_t bytes, void **memory)
{
    allocation *made = malloc(sizeof *made);
    if (!made)
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for the record of an allocation");
    *made = (allocation){.asked_bytes = bytes, .holders = 1};
    belay_status status = allocate(device, made);
    if (status != BELAY_OK) {
        free(made);
        return status;
    }
    *memory = device_pointer(made->memory.address);
    pthread_mutex_lock(&lock);
    list_append(&allocations, &made->node);
    pthread_mutex_unlock(&lock);
    return BELAY_OK;
}

belay_status gpu_memory_free(void *memory)
{
    pthread_mutex_lock(&lock);
    allocation *found = find(memory, 0);
    bool is_start = found && found->memory.address == (uintptr_t)memory;
    if (is_start)
        list_remove(&found->node);
    pthread_mutex_unlock(&lock);
    if (!is_start)
        return refuse(BELAY_ERR_INVALID, "memory is not from belay_memory_alloc, or is freed");

    thread_state saved = save_thread();
    device_enter(found->device);
    cuda.cuCtxSynchronize();
    allocations_let_go(found);
    restore_thread(saved);
    return BELAY_OK;
}
