/* The memory that a job's processes share, for job.c, board.c and rank.c. Tests use job.h. */
#pragma once

#include "harness/job.h"

#define BOARD_VALUES 32

typedef struct board_value {
    char name[32];
    _Atomic uint64_t value;
} board_value;

typedef struct board_seat {
    _Atomic pid_t pid;
    atomic_bool killed;
    atomic_bool stopped;
    atomic_bool ended;
    atomic_int meetings;
    atomic_int value_count;
    board_value values[BOARD_VALUES];
    char note[200];
    _Atomic(const char *) file; /* a fork keeps the addresses of constants */
    atomic_int line;
} board_seat;

struct job {
    job_plan plan;
    int size;
    pid_t parent;
    int root_port;
    int root_reservation;
    char secret[33];
    atomic_uint changes; /* a futex */
    board_seat seats[JOB_RANKS_MAX + 1];
    _Alignas(64) char scratch[4096];
};

/* Makes this process the given rank of the job. Until then it is JOB_PARENT. */
void board_take_seat(job *job, int rank);
bool board_is_parent(void);
void board_announce_change(job *job);
/* Sleeps briefly, unless job->changes is no longer `seen`. */
void board_await_change(job *job, unsigned seen);
void board_print_seat(const job *job, int rank);

/* The parent looks for ranks that have ended, and fails the case if one has failed. */
void job_supervise(job *job);
_Noreturn void rank_main(job *job, int rank);
