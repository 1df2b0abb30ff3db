/* Puts a communicator's batches on the caller's streams. One caller at a time has the turn; it
 * holds no lock that anything else needs, so a launch that blocks inside CUDA holds up nobody. */
#pragma once

#include "gpu/batch.h"
#include "gpu/order.h"

typedef struct launcher {
    tracker *tracker;
    planner planner;
    copy_engine *copier; /* NULL without one */
    stream_ref aside;    /* Belay's own stream, which the copy engine needs for groups */
    stream_order order;
    pthread_mutex_t turn;

    /* For the caller that has the turn. */
    const posted_op *ops;
    size_t op_count;
    stream_ref stream; /* that of the first operation; the others' are joined to it */
    batch batch;
    uint32_t captured_collectives;
} launcher;

/* As gpu_begin_post, gpu_cancel_post, gpu_note_posted and gpu_launch. */
belay_status launcher_begin(launcher *launcher, const posted_op *ops, size_t count);
void launcher_cancel(launcher *launcher);
void launcher_note_posted(launcher *launcher, const posted_op *const *entered, nanos now);
void launcher_launch(launcher *launcher);

/* On a worker. */
void launcher_free(launcher *launcher);
