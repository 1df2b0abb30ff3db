/* Carries faults out, on a cluster and on the processes of its ranks, and remembers what is broken.
 * One thread at a time. */
#pragma once

#include "cluster.h"
#include "fault.h"

#include <sys/types.h>

#define SABOTEUR_RANKS_MAX 64

typedef struct saboteur {
    cluster *network;
    layout shape;
    /* The caller keeps these: the process group of each rank, or 0 while it does not run. */
    pid_t groups[SABOTEUR_RANKS_MAX];
    uint64_t stopped;
    unsigned island;
    /* By host, bits by rail. */
    unsigned pulled[CLUSTER_HOSTS_MAX];
    unsigned flapping[CLUSTER_HOSTS_MAX];
    unsigned swallowing[CLUSTER_HOSTS_MAX];
    bool is_flap_down;
    double next_flap;
} saboteur;

/* False means that cluster_problem has the reason. A rank that does not run is passed over. */
bool saboteur_strike(saboteur *self, const fault *blow, double now);
/* Keeps cables flapping. Lowers *next to the time at which it has to be called again. */
bool saboteur_tend(saboteur *self, double now, double *next);
uint64_t saboteur_running(const saboteur *self);
