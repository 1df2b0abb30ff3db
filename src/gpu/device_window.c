#include "gpu/device_window.h"

#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#include "gpu/keepsakes.h"
#include "util/refusal.h"

/* The lease, and then far longer than the accesses of a thread that has left take to land. */
#define LEASE_OUTWAITED (BELAY_LEASE_NANOS + 100 * MICROSECOND)
#define LANDING_TIME (200 * MICROSECOND)
#define DRAIN_POLL_MAX (100 * MILLISECOND)
#define SLOTS_OFFSET roundup(sizeof(belay_device_board), 4096)

enum {
    SHARED_DATA,
    SHARED_COUNTERS
};

typedef struct gpu_window {
    window_paths *paths;
    bool is_at_work;
    allocation *held;
    region data[RANKS_MAX];
    region counters[RANKS_MAX];
    pinned *pinned_data;
    pinned *pinned_counters;
    CUdeviceptr own_counters;
    CUdeviceptr guard;
} gpu_window;

/* ---- Freeing ---- */

static void pause_for(nanos duration)
{
    nanosleep(&(struct timespec){.tv_nsec = duration}, NULL);
}

/* Kernels have been told that the window is closed. One that is inside leaves at its next look. */
static void await_kernels(const gpu_window *own)
{
    const device *device = own->paths->device;
    for (nanos delay = LEASE_OUTWAITED;; delay = nanos_min(2 * delay, DRAIN_POLL_MAX)) {
        pause_for(delay);
        unsigned users = 0;
        CUresult result = cuda.cuMemcpyDtoHAsync(
            &users, own->guard + offsetof(belay_device_guard, users), sizeof users, device->stream);
        if (result == CUDA_SUCCESS)
            result = cuda.cuStreamSynchronize(device->stream);
        /* A broken context runs no kernel. */
        if (result != CUDA_SUCCESS || !(users & ~BELAY_GUARD_CLOSED))
            break;
    }
    pause_for(LANDING_TIME);
}

static void release(window *self)
{
    gpu_window *own = self->on_gpu;
    device *device = own->paths->device;
    /* Else this may be the thread of a caller who is being refused. */
    if (own->is_at_work)
        device_enter(device);
    if (own->guard)
        await_kernels(own);
    for (int rank = 0; rank < self->size; rank++) {
        region_free(&own->data[rank]);
        region_free(&own->counters[rank]);
    }
    device_return_pinned(device, own->pinned_data);
    device_return_pinned(device, own->pinned_counters);
    if (own->held)
        allocations_let_go(own->held);
    free(own);
}

void device_window_free_paths(window_paths *paths)
{
    device_return_pinned(paths->device, paths->memory);
}

/* ---- Allocating ---- */

belay_status device_window_new(window_paths *paths, window *self, void *memory)
{
    if (memory && !paths->data_is_direct)
        return refuse(BELAY_ERR_UNSUPPORTED,
                      "not all ranks' GPUs map each other's memory; use belay_window_create");
    gpu_window *own = calloc(1, sizeof *own);
    if (!own)
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a window");
    own->paths = paths;
    self->on_gpu = own;
    self->release = release;
    belay_device_window *view = &self->handle->view;
    view->base = memory;
    return memory ? allocations_hold(paths->device, memory, view->bytes, &own->held) : BELAY_OK;
}

static belay_status make_ring(window_paths *paths)
{
    size_t slots = paths->data_is_direct ? 0 : (size_t)BELAY_RING_ENTRIES * BELAY_RING_SLOT_BYTES;
    belay_status status = BELAY_OK;
    if (!paths->memory)
        status = device_take_pinned(paths->device, SLOTS_OFFSET + slots, &paths->memory);
    CUdeviceptr queue = 0;
    if (status == BELAY_OK)
        status = keepsakes_take(paths->device, &(belay_device_queue){0}, sizeof(belay_device_queue),
                                &queue);
    if (status != BELAY_OK)
        return status;
    paths->queue = queue;
    paths->ring = (ring){.board = (belay_device_board *)(void *)paths->memory->host,
                         .slots = slots ? paths->memory->host + SLOTS_OFFSET : NULL,
                         .is_used = !paths->signals_are_direct};
    return BELAY_OK;
}

static belay_status allocate_shared(const device *device, region *made, size_t bytes, int *fd)
{
    CUresult result = region_map(made, device, bytes, -1);
    if (result == CUDA_SUCCESS && bytes)
        result = region_zero(device, made->address, bytes);
    if (result == CUDA_SUCCESS)
        result = region_export(made->address, fd);
    return driver_check(result, "allocate the window on the GPU");
}

/* Then come the sums of belay_wait_next_signals: of plain calls, and of replays. */
static size_t counter_bytes(const belay_device_window *view)
{
    return 3 * window_counter_count(view->signals, view->size) * sizeof(uint64_t);
}

static belay_status allocate_counters(window *self, int *fd)
{
    gpu_window *own = self->on_gpu;
    device *device = own->paths->device;
    const belay_device_window *view = &self->handle->view;
    if (own->paths->signals_are_direct) {
        belay_status status =
            allocate_shared(device, &own->counters[view->rank], counter_bytes(view), fd);
        own->own_counters = own->counters[view->rank].address;
        return status;
    }
    belay_status status =
        device_take_pinned(device, MAX(counter_bytes(view), 1), &own->pinned_counters);
    if (status == BELAY_OK) {
        own->own_counters = own->pinned_counters->address;
        self->counters = (uint64_t *)(void *)own->pinned_counters->host;
    }
    return status;
}

static belay_status allocate_data(window *self, window_note *note, int *fd)
{
    gpu_window *own = self->on_gpu;
    device *device = own->paths->device;
    belay_device_window *view = &self->handle->view;
    if (own->held) {
        note->mapped_bytes = own->held->memory.bytes;
        note->offset = (uintptr_t)view->base - own->held->memory.address;
        return driver_check(region_export(own->held->memory.address, fd), "share the memory");
    }
    if (own->paths->data_is_direct) {
        belay_status status = allocate_shared(device, &own->data[view->rank], view->bytes, fd);
        note->mapped_bytes = own->data[view->rank].bytes;
        view->base = device_pointer(own->data[view->rank].address);
        return status;
    }
    belay_status status = window_check_host_memory(view->bytes);
    if (status == BELAY_OK)
        status = device_take_pinned(device, MAX(view->bytes, 1), &own->pinned_data);
    if (status == BELAY_OK) {
        view->base = device_pointer(own->pinned_data->address);
        self->memory = own->pinned_data->host;
    }
    return status;
}

belay_status gpu_window_allocate(window *self, window_note *note, int fds[GPU_WINDOW_FDS])
{
    window_paths *paths = self->on_gpu->paths;
    self->on_gpu->is_at_work = true;
    belay_status status = device_enter(paths->device);
    if (status == BELAY_OK && !paths->queue)
        status = make_ring(paths);
    if (status == BELAY_OK)
        status = allocate_counters(self, &fds[SHARED_COUNTERS]);
    return status == BELAY_OK ? allocate_data(self, note, &fds[SHARED_DATA]) : status;
}

/* ---- Mapping the peers' ---- */

static belay_status map_shared(const device *device, region *mapped, size_t bytes, int fd)
{
    return driver_check(fd < 0 ? CUDA_ERROR_INVALID_HANDLE : region_map(mapped, device, bytes, fd),
                        "map a peer's window");
}

static belay_status map_peer(window *self, int peer, const int fds[GPU_WINDOW_FDS])
{
    gpu_window *own = self->on_gpu;
    const window_paths *paths = own->paths;
    const window_note *note = &self->notes[0][peer];
    if (!window_holds(note->mapped_bytes, note->offset, self->peers[peer].bytes))
        return refuse(BELAY_ERR_INTERNAL, "the window of rank %d is outside its memory", peer);

    belay_status status =
        map_shared(paths->device, &own->data[peer], note->mapped_bytes, fds[SHARED_DATA]);
    self->peers[peer].memory = device_pointer(own->data[peer].address + note->offset);
    if (status == BELAY_OK && paths->signals_are_direct)
        status = map_shared(paths->device, &own->counters[peer], counter_bytes(&self->handle->view),
                            fds[SHARED_COUNTERS]);
    return status;
}

static belay_status make_guard(window *self, CUdeviceptr status)
{
    gpu_window *own = self->on_gpu;
    const window_paths *paths = own->paths;
    const belay_device_window *view = &self->handle->view;
    struct {
        belay_device_lease lease;
        belay_device_guard guard;
        belay_device_peer peers[RANKS_MAX];
    } made = {.guard = {.number = self->handle->number,
                        .status = device_pointer(status),
                        .board = device_pointer(paths->memory->address),
                        .queue = device_pointer(paths->queue),
                        .slots = paths->ring.slots
                                     ? device_pointer(paths->memory->address + SLOTS_OFFSET)
                                     : NULL}};

    size_t row = window_counter_index(view->signals, view->rank, 0) * sizeof(uint64_t);
    for (int rank = 0; rank < self->size; rank++) {
        CUdeviceptr counters = rank == view->rank ? own->own_counters : own->counters[rank].address;
        const window_peer *peer = &self->peers[rank];
        made.peers[rank] = (belay_device_peer){
            peer->memory, peer->bytes, counters ? device_pointer(counters + row) : NULL, peer->id};
    }
    CUdeviceptr address = 0;
    size_t bytes = sizeof made - (size_t)(RANKS_MAX - self->size) * sizeof made.peers[0];
    belay_status result = keepsakes_take(paths->device, &made, bytes, &address);
    own->guard = result == BELAY_OK ? address + sizeof made.lease : 0;
    return result;
}

belay_status gpu_window_map(window *self, const int (*fds)[GPU_WINDOW_FDS])
{
    gpu_window *own = self->on_gpu;
    belay_device_window *view = &self->handle->view;
    belay_status status = BELAY_OK;
    self->peers[view->rank].memory = view->base;
    for (int peer = 0; peer < self->size && own->paths->data_is_direct && status == BELAY_OK;
         peer++)
        status = peer == view->rank ? BELAY_OK : map_peer(self, peer, fds[peer]);

    CUdeviceptr word = 0;
    if (status == BELAY_OK)
        status = keepsakes_take_word(own->paths->device, &self->status, &word);
    if (status == BELAY_OK)
        status = make_guard(self, word);
    view->opaque[BELAY_OPAQUE_GUARD] = own->guard;
    view->opaque[BELAY_OPAQUE_COUNTERS] = own->own_counters;
    view->opaque[BELAY_OPAQUE_TIMEOUT] = NANOS_NEVER;
    view->opaque[BELAY_OPAQUE_QUEUE] = own->paths->queue;
    if (status == BELAY_OK && own->paths->data_is_direct) {
        size_t slot = self->id % BELAY_MAX_WINDOWS;
        atomic_store(&own->paths->direct[slot], self->handle);
        if (slot >= atomic_load(&own->paths->direct_end))
            atomic_store(&own->paths->direct_end, slot + 1);
    }
    return status;
}

/* Handles are never freed, and a kernel finds out from the guard if the window goes meanwhile. */
belay_device_guard *device_window_around(const window_paths *paths, const void *memory,
                                         size_t bytes)
{
    for (size_t slot = 0, end = atomic_load(&paths->direct_end); slot < end; slot++) {
        const belay_window *each = atomic_load(&paths->direct[slot]);
        if (each && atomic_load(&each->state) == WINDOW_READY &&
            window_holds(each->view.bytes, (uintptr_t)memory - (uintptr_t)each->view.base, bytes))
            return device_pointer(each->view.opaque[BELAY_OPAQUE_GUARD]);
    }
    return NULL;
}
