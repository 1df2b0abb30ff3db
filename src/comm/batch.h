/* Hands checked operations to their communicators' ledgers and GPUs: all of them, or none. On the
 * caller's thread, which has entered each communicator and cannot be cancelled. */
#pragma once

#include "comm/handle.h"
#include "progress/ledger.h"

/* What one post holds for one communicator. */
typedef struct batch {
    belay_comm *comm;
    const posted_op *ops; /* in posting order, each with its timeout and request */
    size_t count;
    const posted_op *device_ops; /* those of them that are on a stream, once more */
    size_t device_count;
    const posted_op **entered; /* room for device_count */

    /* batch_post's own. */
    struct batch *next_to_lock;
    bool has_turn;
    bool is_captured;
    bool is_due;
} batch;

/* No communicator may come twice. Kernels are launched in the order of the batches. After BELAY_OK
 * the requests and extents are no longer the caller's. */
belay_status batch_post(batch *batches, size_t count);
