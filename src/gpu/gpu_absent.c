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

belay_status gpu_new(const gpu_plan *plan, gpu **made)
{
    return gpu_check_driver();
}

int gpu_shared_fd(const gpu *gpu)
{
    return -1;
}

bool gpu_map_neighbours(gpu *gpu, const roster *roster, const int *fds)
{
    return false;
}

belay_status gpu_attach(gpu *gpu, const roster *roster, const uint64_t *has_mapped, ledger *ledger,
                        links *links)
{
    return gpu_check_driver();
}

engine_part *gpu_part(gpu *gpu)
{
    return NULL;
}

belay_status gpu_begin_post(gpu *gpu, void *stream)
{
    return gpu_check_driver();
}

void gpu_cancel_post(gpu *gpu)
{
}

void gpu_note_posted(gpu *gpu, nanos now)
{
}

void gpu_launch(gpu *gpu, const posted_op *op)
{
}

void gpu_release_stream(gpu *gpu)
{
}

bool gpu_is_flushed(const gpu *gpu)
{
    return true;
}
// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
