/* A communicator's GPU side. Once an operation is enqueued, finishing or aborting it needs no CUDA
 * call: the host and the kernels talk through words in pinned memory. */
#pragma once

#include "link/links.h"
#include "progress/ledger.h"

typedef struct gpu gpu;

/* ---- Set-up: on workers, in this order ---- */

typedef struct gpu_plan {
    abort_scope *scope;
    engine *engine;
    int rank;
    int size;
    int device;
    bool hold_on_failure;
} gpu_plan;

/* Loads the kernels and allocates the staging memory. The scope reclaims it. */
belay_status gpu_new(const gpu_plan *plan, gpu **made);
/* What each neighbour needs to map the staging memory. Any thread. */
int gpu_shared_fd(const gpu *gpu);
/* fds are the neighbours', by rank. False if this GPU cannot reach them all; that is no failure. */
bool gpu_map_neighbours(gpu *gpu, const roster *roster, const int *fds);
/* has_mapped is every rank's result of that. Two neighbours that both have, use each other's memory
 * directly; any other pair goes through the proxy and the links. */
belay_status gpu_attach(gpu *gpu, const roster *roster, const uint64_t *has_mapped, ledger *ledger,
                        links *links);
/* It ends the tokens of finished kernels, and runs the proxy. */
engine_part *gpu_part(gpu *gpu);

/* ---- Posting: on the caller's thread ---- */

/* With no lock. Checks the stream and takes the turn to launch, or refuses. After BELAY_OK comes
 * either gpu_cancel_post, or the other two. */
belay_status gpu_begin_post(gpu *gpu, void *stream);
void gpu_cancel_post(gpu *gpu);
/* With the engine lock, once the ledger has the operation: so its deadline is armed even if the
 * launch blocks. */
void gpu_note_posted(gpu *gpu, nanos now);
/* With no lock. An error fails the scope. */
void gpu_launch(gpu *gpu, const posted_op *op);

/* ---- Any thread ---- */

/* Lets go of a stream that on_failure=hold has parked, now or later. */
void gpu_release_stream(gpu *gpu);
/* Has the proxy handed the links all that finished kernels sent? */
bool gpu_is_flushed(const gpu *gpu);

/* Is there a driver at all? It does not initialise CUDA. */
belay_status gpu_check_driver(void);
belay_status gpu_describe(int device, belay_device_info *info);
