/* Puts a communicator's kernels on the caller's streams, in posting order. One caller at a time has
 * the turn; it holds no lock, so a launch that blocks inside CUDA holds up nobody else. */
#pragma once

#include "gpu/geometry.h"
#include "gpu/tracker.h"

typedef struct launcher {
    tracker *tracker;
    geometry geometry;
    /* The arguments that are the same for every launch. */
    packet_args packets;
    schedule_args lanes;
    CUdeviceptr done_word;

    atomic_bool has_caller;
    /* That caller's. */
    bool has_pushed_context;
    CUstream stream;
    unsigned long long stream_id;
    unsigned long long previous_stream_id;
    uint32_t launch;
} launcher;

/* As gpu_begin_post, gpu_cancel_post and gpu_launch. `launch` is set before the last. */
belay_status launcher_begin(launcher *launcher, CUstream stream);
void launcher_cancel(launcher *launcher);
void launcher_launch(launcher *launcher, const posted_op *op);
