/* Decides which ranks are replaced and when, and when a job that replaces them is over. No I/O and
 * no clock of its own: times are in seconds. */
#pragma once

#include "run_request.h"

typedef enum place_state {
    PLACE_MEMBER,  /* its process founded the job, or has joined it */
    PLACE_JOINING, /* its process is a replacement that has yet to */
    PLACE_WAITING, /* for the backoff to pass */
    PLACE_EMPTY    /* for good */
} place_state;

/* One of this machine's ranks, through all the processes that have it. */
typedef struct place {
    place_state state;
    int respawns;
    double started_at; /* or when it will be */
    double backoff;
} place;

typedef struct respawner {
    const run_request *asked;
    place places[LOCAL_RANKS_MAX];
    bool is_stopped;
    bool has_success;
    int last_failure;
    double ends_at; /* once nobody is left to join */
    bool has_ended;
} respawner;

typedef enum respawn_ruling {
    RESPAWN_DUE,
    RESPAWN_OVER_LIMIT,
    RESPAWN_POINTLESS /* it has succeeded, or the job is ending */
} respawn_ruling;

void respawner_init(respawner *self, const run_request *asked, double now);
respawn_ruling respawner_note_end(respawner *self, int local_rank, int status, double now);
void respawner_note_joined(respawner *self, int local_rank);
/* No more replacements. */
void respawner_stop(respawner *self);

/* A rank whose replacement must be started now, or -1. */
int respawner_take_due(respawner *self, double now);
/* True once, when all that still runs must be ended. */
bool respawner_take_end(respawner *self, double now);
/* When either may next change by itself, or INFINITY. */
double respawner_next_time(const respawner *self);
/* A failure that was to be made good counts after all if no rank has succeeded. */
int respawner_final_status(const respawner *self);
