/* Plans how a batch of device operations is launched: as one kernel or, with the copy engine, in
 * several parts. Puts come first and waits last, so that a group cannot wait for what it has yet to
 * send. Whatever can be refused is refused here. No CUDA; one thread at a time. */
#pragma once

#include "gpu/one_sided.h"

typedef struct batch_part {
    launch *launch; /* its ops point into the batch, until they are posted */
    launch_header *header;
    grid shape;
    bool by_copy_engine;
    /* Sends and receives run beside the collectives, or each could wait for the other. */
    bool runs_aside;
} batch_part;

/* Zeroed, it is empty. It keeps its memory from one batch to the next. */
typedef struct batch {
    batch_part *parts;
    size_t count;
    size_t capacity;
    size_t entries; /* in CUDA's launch queue */
    bool has_one_sided;
    bool forks; /* a part runs aside */
} batch;

/* `copier` is NULL if the kernel engine must do it all. After a refusal the batch is empty. */
belay_status batch_plan(batch *batch, planner *planner, tracker *tracker, const copy_engine *copier,
                        const posted_op *ops, size_t count);
/* Gives back the launches of the parts from `first` on. */
void batch_drop(batch *batch, size_t first);
void batch_free(batch *batch);
