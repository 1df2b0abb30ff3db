/* The end of a rehearsal: the timeline and the verdict, on stdout. */
#pragma once

#include "chaos_timeline.h"
#include "saboteur.h"

typedef struct rehearsal_outcome {
    double start;
    int planned;    /* faults, of which the timeline has those that were struck */
    bool is_mpirun; /* which stands in for all ranks, as rank 0 */
    bool timed_out;
    /* Bits by rank. A rank that was started again can be in both. */
    uint64_t succeeded;
    uint64_t failed;                       /* other than by a kill of the rehearsal's */
    int wait_statuses[SABOTEUR_RANKS_MAX]; /* of the last such failure */
    double started_at[SABOTEUR_RANKS_MAX]; /* of its process, if that was a replacement */
} rehearsal_outcome;

/* True if the program survived. */
bool report_rehearsal(const timeline *history, const rehearsal_outcome *outcome);
