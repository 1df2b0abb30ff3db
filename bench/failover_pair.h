/* Two ranks on two hosts of a cluster, running checked allreduces until they are told to stop. Any
 * failure ends the program. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <sys/types.h>

#include "cluster.h"

#define PAIR_RAIL_TIMEOUT_MS 500 /* the default */

/* What rank 0 publishes after each allreduce. Times are seconds_now's, and 0 until they happen. */
typedef struct pair_news {
    atomic_long rounds;
    _Atomic double busy_seconds; /* spent between post and end */
    _Atomic double round_ended_at;
    atomic_ullong rail_bytes[2]; /* received */
    _Atomic double lost_at;      /* the first loss of a rail */
    _Atomic double resumed_at;   /* the end of the first allreduce that was posted after it */
    atomic_bool is_ending;
} pair_news;

typedef struct pair_plan {
    int rails;               /* 1 or 2 */
    int megabits_per_second; /* of each; 0: no limit */
    size_t bytes;            /* of each allreduce */
} pair_plan;

typedef struct pair {
    pair_plan plan;
    cluster *network;
    pair_news *news;
    pid_t ranks[2];
} pair;

/* Returns once every rail carries data. Exits with 77 if the cluster is not to be had. */
pair pair_start(pair_plan plan);
/* Sleeps, and exits if a rank has failed meanwhile. */
void pair_watch(const pair *p, double seconds);
void pair_finish(const pair *p);

double seconds_now(void);
/* Exits with the cluster's problem unless a change to it was made. */
void insist(bool is_done);
