/* Runs one collective's schedule over the links, a move at a time. With the engine lock held. */
#pragma once

#include "coll/host.h"
#include "coll/plan.h"

typedef enum parcel_state {
    PARCEL_DUE,
    PARCEL_OPEN, /* reserved, or peeked at and checked */
    PARCEL_DONE
} parcel_state;

/* The chunk that carries a message of the current step. */
typedef struct parcel {
    char *data;
    size_t bytes;
    uint32_t cells_left;
    parcel_state state;
} parcel;

typedef struct runner {
    const host *host;
    char *scratch; /* chunk_max bytes for each lane */

    const posted_op *op;
    const schedule *steps;
    size_t segment_bytes; /* the longest, in an alltoallv */
    bool streams;
    plan cut;
    plan_place place;
    size_t cell;
    uint32_t move; /* within the step */
    parcel outgoing[RANKS_MAX];
    parcel incoming[RANKS_MAX];
} runner;

typedef enum runner_result {
    RUNNER_BUSY,    /* the budget is spent */
    RUNNER_WAITING, /* for a link, which will see to the next pass; or the scope has failed */
    RUNNER_DONE
} runner_result;

/* Both must stay in place until it is done. */
void runner_start(runner *self, const posted_op *op, const schedule *steps);
/* Adds the work that it does to `spent`, and starts no move once that has reached the budget. */
runner_result runner_run(runner *self, size_t *spent, size_t budget);
