/* Follows a communicator's launches through their cells in pinned memory: ends their tokens, shows
 * the ledger a graph's replays, halts them, and tells when they are gone. It calls CUDA only on a
 * worker, to ask whether the context is broken, and nothing waits for the answer. */
#pragma once

#include "gpu/device.h"
#include "gpu/proxy.h"
#include "window/ring.h"

typedef struct launch {
    struct tracker *tracker;
    uint32_t cell;
    uint32_t run;      /* what the cell's `done` will be */
    int entries;       /* in CUDA's launch queue */
    uint32_t copies;   /* 0 unless it is the copy engine's */
    bool ignores_halt; /* the stream makes copies for it, which nothing can cancel */
    bool has_started;
    bool is_waits;
    bool is_gated; /* its stream waits until the host has seen the signals */
    size_t op_count;
    size_t op_capacity;
    const posted_op **ops; /* the ledger's, until the halt */
    replay replay;         /* if it was captured: its latest run */
    list_node node;
} launch;

typedef struct tracker {
    abort_scope *scope;
    device *device;
    int rank;
    kernel_page *page;
    ledger *ledger;
    const roster *group;
    const belay_device_board *board; /* NULL before the first device window */
    proxy *proxy;                    /* NULL if no peer needs one */
    engine_part engine_part;

    /* Guards the lists. Nothing is done under it that can block or fail the scope. */
    pthread_mutex_t lock;
    list_node pending;
    list_node captured;
    list_node spare;
    uint32_t cells_used;
    atomic_uint live; /* pending or captured */

    atomic_bool has_backlog; /* the proxy has messages of kernels still to send */
    _Atomic nanos halted_at;
    atomic_bool is_broken;
    atomic_bool is_checking;

    /* Under the engine lock. */
    bool shows_replay;
    nanos changed_at;
    nanos checked_at;
    nanos peer_halted_at;
    nanos scanned_at;
} tracker;

static inline host_cell *tracker_cell(const launch *launch)
{
    return &launch->tracker->page->cells[launch->cell];
}

/* Fills in the rest, once the fields up to `page` are set. */
void tracker_init(tracker *tracker);
/* Once it is drained. */
void tracker_free(tracker *tracker);

/* With the engine lock held: just before the launch is enqueued, or captured. */
void tracker_follow(tracker *tracker, launch *launch, bool is_captured, nanos now);

/* ---- Any thread ---- */

/* A launch with a cell, and room for that many operations. */
belay_status tracker_take(tracker *tracker, size_t op_count, launch **taken);
/* It did not reach the stream, or its graph is gone. Gives back its entries too. */
void tracker_drop(launch *launch);

bool tracker_has_finished(const tracker *tracker, uint32_t cell, uint32_t run);
void tracker_halt(tracker *tracker);
bool tracker_has_pending(tracker *tracker);
/* After the halt: no kernel touches the user's buffers any more, though some may still be queued.
 */
bool tracker_is_quiet(tracker *tracker);
/* None is queued, and no graph is left that could run one: the page and the staging memory can go.
 */
bool tracker_is_drained(tracker *tracker);
/* On a worker: asks CUDA whether the context is broken, and if so fails the scope. */
void tracker_check_health(tracker *tracker);
