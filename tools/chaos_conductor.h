/* The conductor: a process beside the launcher that strikes each fault at its time, listens to the
 * ranks' feed, and reports. */
#pragma once

#include "saboteur.h"

#define EXIT_CHAOS_FAILED 125

/* What the launcher and its keeper write to the conductor. */
typedef struct rank_news {
    enum {
        RANK_STARTED,
        RANK_ENDED,
        JOB_ENDED
    } what;
    int rank;
    pid_t pid;
    int wait_status;
} rank_news;

typedef struct rehearsal {
    layout shape;
    cluster *network;
    fault *faults; /* in order of time */
    int count;
    double timeout; /* 0: none */
    bool from_first_operation;
    bool is_mpirun;
    bool quiet;
    /* Nonblocking pipes. */
    int feed;
    int news;
} rehearsal;

/* Call it in a child of the launcher. Gives the command's exit status. */
int conduct(const rehearsal *plan);
