/* gpu.h for a build without CUDA. No gpu is ever made, so the functions that take one never run. */
#include "gpu/gpu.h"

#include "util/refusal.h"

// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)
#pragma GCC diagnostic ignored "-Wunused-parameter"

belay_status gpu_check_driver(void)
{
    return refuse(BELAY_ERR_UNSUPPORTED, "this build of Belay has no CUDA support");
}

belay_status gpu_describe(int device, belay_device_info *info)
{
    return gpu_check_driver();
}

belay_status gpu_prepare(int ordinal)
{
    return gpu_check_driver();
}

belay_status gpu_new(const gpu_plan *plan, rank_card *card, gpu **made)
{
    return gpu_check_driver();
}

belay_status gpu_allocate(gpu *gpu, const roster *roster)
{
    return gpu_check_driver();
}

void gpu_shared_fds(const gpu *gpu, int fds[GPU_SHARED_FDS])
{
}

uint64_t gpu_map_neighbours(gpu *gpu, const int (*fds)[GPU_SHARED_FDS])
{
    return 0;
}

belay_status gpu_attach(gpu *gpu, const uint64_t *words, ledger *ledger, links *links)
{
    return gpu_check_driver();
}

engine_part *gpu_part(gpu *gpu)
{
    return NULL;
}

belay_status gpu_begin_post(gpu *gpu, const posted_op *ops, size_t count, bool *is_captured)
{
    return gpu_check_driver();
}

void gpu_cancel_post(gpu *gpu)
{
}

void gpu_note_posted(gpu *gpu, const posted_op *const *entered, nanos now)
{
}

void gpu_launch(gpu *gpu)
{
}

void gpu_release_stream(gpu *gpu)
{
}

bool gpu_has_work(const gpu *gpu)
{
    return false;
}

bool gpu_is_flushed(const gpu *gpu)
{
    return true;
}

bool gpu_is_quiet(gpu *gpu)
{
    return true;
}

belay_status gpu_window_new(gpu *gpu, window *self, void *memory)
{
    return gpu_check_driver();
}

belay_status gpu_window_allocate(window *self, window_note *note, int fds[GPU_WINDOW_FDS])
{
    return gpu_check_driver();
}

belay_status gpu_window_map(window *self, const int (*fds)[GPU_WINDOW_FDS])
{
    return gpu_check_driver();
}

const ring *gpu_window_ring(gpu *gpu)
{
    return NULL;
}

belay_status gpu_memory_alloc(int device, size_t bytes, void **memory)
{
    return gpu_check_driver();
}

belay_status gpu_memory_free(void *memory)
{
    return refuse(BELAY_ERR_INVALID, "memory is not from belay_memory_alloc");
}
// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
