/* Runs a schedule as stream waits, copies, short kernels and stream writes, all enqueued by the
 * caller. Nothing holds an SM while it waits. For ranks that all map each other's memory. */
#pragma once

#include "gpu/arguments.h"
#include "gpu/tracker.h"

typedef struct copy_engine {
    device *device;
    const geometry *geometry;
    int rank;
    /* The stream makes the copies. Else kernels do, which a halt can cancel; within one GPU, CUDA's
     * copies need SMs too. */
    bool uses_memcpy;
    _Atomic(copy_signals *) own; /* for the host; NULL until the engine is in use */
    CUdeviceptr signals[KERNEL_RANKS_MAX];

    /* For the caller that has the launcher's turn. */
    uint32_t operations;
    uint64_t sends_to_second_slot; /* a bit for each peer */
    uint64_t receives_in_second_slot;
} copy_engine;

/* Opens the waits that start open. Before any peer can signal. */
void copy_engine_start(copy_engine *engine, copy_signals *own);
/* The most entries that it takes in CUDA's launch queue; the same at every rank. */
size_t copy_engine_entries(const copy_engine *engine, const schedule *steps,
                           uint64_t segment_bytes);
uint32_t copy_engine_count_copies(const launch_header *header);
/* The arguments are from arguments_for_copy_engine. Even after an error, *will_finish says whether
 * the stream is going to store `done`. */
CUresult copy_engine_enqueue(copy_engine *engine, launch_header *header, uint32_t run,
                             CUstream stream, bool *will_finish);
/* Opens every wait for good. Any thread. */
void copy_engine_halt(copy_engine *engine);
