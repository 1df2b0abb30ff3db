/* The director of the soak: it starts the workers, strikes faults with the code of `belay chaos`,
 * replaces the dead, and sees to it that the job becomes whole again. */
#pragma once

#include "saboteur.h"
#include "soak/stage.h"

typedef struct director {
    stage *shared;
    saboteur hands;
    uint64_t random;
    uint64_t dying; /* bits by seat */
    int victim_count;
    int log; /* the workers' stderr, and the faults */
    int64_t began_ms;
    int64_t slowest_recovery_ms;
    int faults[FAULT_KINDS];
    int lost_quorums;
    int overruns; /* brief faults that lasted longer than they were meant to */
} director;

/* Builds the network, or skips the case, and returns once the job is whole. */
director *director_start(soak_plan plan);
/* Strikes one to three faults that overlap, restores them, and waits for the job to be whole.
 * Gives how many there were. */
int director_run_episode(director *self);
/* Ends the era, and gives what the elder then holds. */
footprint director_end_era(director *self);
void director_begin_era(director *self);
void director_finish(director *self);
