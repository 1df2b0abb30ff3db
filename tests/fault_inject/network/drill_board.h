/* The memory that a drill's parent and ranks share, and the ranks' side of it. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "drill.h"

#define DRILL_RANKS_MAX 6
#define DRILL_RAILS_MAX 12
#define DRILL_EVENTS_MAX 128

typedef struct rail_record {
    int peer;
    int rail;
    belay_rail_state state;
    char message[256];
} rail_record;

typedef struct drill_seat {
    int log_pipe; /* the rank's stderr */
    int log_copy;
    pid_t log_copier;

    sem_t question;
    atomic_int answers;
    int rail_counts[DRILL_RANKS_MAX];
    belay_rail_stats rails[DRILL_RANKS_MAX][DRILL_RAILS_MAX];

    atomic_int event_count;
    rail_record events[DRILL_EVENTS_MAX];

    atomic_int rounds_done;
    atomic_bool has_failed;
    drill_failure failure;
} drill_seat;

typedef struct drill_board {
    /* The first rank to reach a round decides, for all, whether it is run and what it is. */
    pthread_mutex_t lock;
    int rounds_begun;
    drill_work work_of_round[4];
    drill_work next_work;
    bool is_ending;

    atomic_bool is_dismissed;
    drill_seat seats[DRILL_RANKS_MAX];
} drill_board;

/* A job's two hooks; its argument is the drill. */
void drill_prepare_rank(job_rank *self);
void drill_run_rank(job_rank *self);

/* "n1r0" or "rxe_n1r0" */
cluster_text drill_rail_name(cable at);
