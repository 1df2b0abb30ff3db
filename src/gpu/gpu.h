/* A communicator's GPU side. Once an operation is enqueued, finishing or aborting it needs no CUDA
 * call: the host and the kernels talk through words in pinned memory. */
#pragma once

#include "link/links.h"
#include "window/ring.h"

typedef struct gpu gpu;

/* ---- Set-up: on workers, in this order ---- */

typedef enum gpu_engine {
    GPU_ENGINE_AUTO,
    GPU_ENGINE_KERNEL,
    GPU_ENGINE_COPY
} gpu_engine;

typedef struct gpu_plan {
    abort_scope *scope;
    engine *engine;
    int device;
    int blocks;
    gpu_engine preferred_engine;
    bool p2p;
    bool hold_on_failure;
    nanos hold_timeout;
    int rank;
} gpu_plan;

/* Does ahead of gpu_new what a process does only once, and takes longest. */
belay_status gpu_prepare(int ordinal);
/* Loads the kernels, and fills in the card's gpu_ fields. The scope reclaims it. */
belay_status gpu_new(const gpu_plan *plan, rank_card *card, gpu **made);
/* Only if every rank has a GPU. The roster outlives the gpu's use of it. */
belay_status gpu_allocate(gpu *gpu, const roster *roster);

/* What each neighbour needs of this rank; one may be -1. Any thread. */
#define GPU_SHARED_FDS 2
void gpu_shared_fds(const gpu *gpu, int fds[GPU_SHARED_FDS]);
/* fds are the neighbours', by rank. Returns a word that every rank must learn. A GPU that cannot
 * reach its neighbours is no failure: it goes through the proxy and the links. */
uint64_t gpu_map_neighbours(gpu *gpu, const int (*fds)[GPU_SHARED_FDS]);
belay_status gpu_attach(gpu *gpu, const uint64_t *words, ledger *ledger, links *links);
/* It ends the tokens of finished kernels, and runs the proxy. */
engine_part *gpu_part(gpu *gpu);

/* ---- Posting: on the caller's thread ----
 * A batch is one operation, or a group's device operations on this communicator, in posting order.
 * They may name different streams. */

/* With no lock. Checks the streams and the room in CUDA's launch queue, and takes the turn to
 * launch; or refuses. After BELAY_OK comes gpu_cancel_post, or gpu_launch. */
belay_status gpu_begin_post(gpu *gpu, const posted_op *ops, size_t count, bool *is_captured);
void gpu_cancel_post(gpu *gpu);
/* With the engine lock, under which the ledger has just been given the batch: so its deadlines are
 * armed even if the launch blocks. `entered` are the ledger's copies. A captured batch does not go
 * into the ledger, and `entered` is NULL. */
void gpu_note_posted(gpu *gpu, const posted_op *const *entered, nanos now);
/* With no lock, and no further look at the operations. An error fails the scope. */
void gpu_launch(gpu *gpu);

/* ---- Device windows, in this order; see device_window.h ---- */

/* Any thread. Over `memory` from gpu_memory_alloc, unless that is NULL. Free the window also if
 * this refuses. */
belay_status gpu_window_new(gpu *gpu, window *self, void *memory);
/* On a worker. The descriptors are for the neighbours, and the caller's to close; one may be -1. */
#define GPU_WINDOW_FDS 2
belay_status gpu_window_allocate(window *self, window_note *note, int fds[GPU_WINDOW_FDS]);
/* On the same worker, once every rank's first note is there. It completes the handle. */
belay_status gpu_window_map(window *self, const int (*fds)[GPU_WINDOW_FDS]);
/* With the engine lock: the ring that all of them share. */
const ring *gpu_window_ring(gpu *gpu);

/* As belay_memory_alloc and belay_memory_free. */
belay_status gpu_memory_alloc(int device, size_t bytes, void **memory);
belay_status gpu_memory_free(void *memory);

/* ---- Any thread ---- */

/* A kernel that starts this long after the halt knows of it. */
#define GPU_HALT_DELAY MILLISECOND

/* Lets go of a stream that hold_on_failure has parked, now or later. */
void gpu_release_stream(gpu *gpu);
/* Is anything enqueued, or in a graph? */
bool gpu_has_work(const gpu *gpu);
/* Has the proxy handed the links all that finished kernels sent? */
bool gpu_is_flushed(const gpu *gpu);
/* After the halt: has all that was enqueued stopped touching memory? */
bool gpu_is_quiet(gpu *gpu);

/* Is there a driver at all? It does not initialise CUDA. */
belay_status gpu_check_driver(void);
belay_status gpu_describe(int device, belay_device_info *info);
