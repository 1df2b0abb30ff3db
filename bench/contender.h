/* A library under comparison, and the steps that are the same for each. A function that returns
 * false has said why. */
#pragma once

#include "perf_trial.h"

typedef struct contender {
    const char *name;
    void *handle;
    /* Runs the case `times` times, and waits for the last. */
    bool (*run)(void *handle, const perf_case *test, const perf_memory *memory, int times);
    /* Leaves nothing running on the GPU, also after a failure. */
    void (*close)(void *handle, bool healthy);
} contender;

contender contender_from_belay(belay_comm *comm);
/* Waits for the token of a call that returned `posted`. */
bool ends_well(belay_comm *comm, belay_status posted, const belay_token *token);

bool output_is_right(const char *name, const perf_case *test, const perf_memory *memory);

/* Sorts the values. */
double median(double *values, int count);
