/* A library under comparison, and the steps that are the same for each. A function that returns
 * false has said why. */
#pragma once

#include "perf_data.h"
#include "perf_memory.h"

typedef struct contender {
    const char *name;
    void *handle;
    /* Reduces memory->send into memory->recv `times` times, and waits for the last. */
    bool (*allreduce)(void *handle, const perf_case *test, const perf_memory *memory, int times);
    /* Leaves nothing running on the GPU, also after a failure. */
    void (*close)(void *handle, bool healthy);
} contender;

contender contender_from_belay(belay_comm *comm);
/* Waits for the token of a call that returned `posted`. */
bool ends_well(belay_comm *comm, belay_status posted, const belay_token *token);

/* Gives memory->send this rank's input. */
bool load_input(const perf_case *test, int rank, const perf_memory *memory);
/* Gives memory->recv a wrong value in every element. */
bool clear_output(const perf_case *test, const perf_memory *memory);
bool output_is_right(const char *name, const perf_case *test, const perf_memory *memory);

/* Sorts the values. */
double median(double *values, int count);
