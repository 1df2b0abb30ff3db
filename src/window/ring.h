/* The host's end of the ring through which kernels put and signal: it passes their entries to the
 * links, in order, and never calls CUDA. With the engine lock held, unless said. */
#pragma once

#include <belay/device_layout.h>

#include "window/message.h"

/* Zeroed, but for the first three. */
typedef struct ring {
    belay_device_board *board;
    const char *slots; /* NULL if only signals come this way */
    bool is_used;      /* does anything? */

    size_t sent; /* of the oldest entry */
    /* One round of flushes at a time asks the peers that have been sent data since the last. */
    uint64_t flush_wanted;
    uint64_t flush_covers;
    uint64_t unflushed; /* these three: a bit for each peer */
    uint64_t unasked;
    uint64_t unanswered;
} ring;

/* True if it moved something. A corrupt entry fails the scope. */
bool ring_forward(ring *self, abort_scope *scope, links *peers, const roster *group);
/* The rank for which the oldest entry waits, or else a flush; -1 if nothing waits. */
int ring_waiting_for(const ring *self);
/* Any thread: has every entry that is published gone to the links? */
bool ring_is_empty(const belay_device_board *board);
