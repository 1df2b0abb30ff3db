/* A library under comparison, and the steps that are the same for each. A function that returns
 * false has said why. */
#pragma once

#include "perf_trial.h"

typedef struct contender {
    const char *name;
    void *handle;
    /* On the host, one blocking call after another; on a GPU, posts back to back. */
    bool (*post)(void *handle, const perf_case *test, const perf_memory *memory, int times);
    /* Waits for the stream. */
    bool (*await)(void *handle, const perf_memory *memory);
    /* Leaves nothing running on the GPU, also after a failure. May be NULL. */
    void (*close)(void *handle, bool healthy);
    /* Buffers of its own, or NULL. */
    void *send;
    void *recv;
    bool is_floor; /* it computes no result */
} contender;

contender contender_from_belay(belay_comm *comm);
/* The same communicator, with buffers of that size in a device window. */
bool contender_in_window(belay_comm *comm, const perf_memory *memory, size_t bytes,
                         contender *opened);
/* What the memory allows: a local copy of as many bytes as the operation reads and writes. */
contender contender_floor(void);
/* An `await` that asks no library. */
bool await_stream(void *handle, const perf_memory *memory);
/* Waits for the token of a call that returned `posted`. */
bool ends_well(belay_comm *comm, belay_status posted, const belay_token *token);

bool output_is_right(const char *name, const perf_case *test, const perf_memory *memory);

/* Sorts the values. */
double median(double *values, int count);
