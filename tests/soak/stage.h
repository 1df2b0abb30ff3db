/* What the director of the soak and its workers share, in memory that does not depend on Belay.
 *
 * Each seat has one worker process at a time. In an era, the workers create a communicator and keep
 * it going through shrink and grow; a new era makes them destroy it and create another. */
#pragma once

#include <belay.h>
#include <stdatomic.h>

#include "fault.h"
#include "harness/cluster.h"
#include "harness/process.h"

#define SEATS_MAX 16
#define DECISIONS_KEPT 4096
/* It is never killed, so its holdings show what many faults leave behind. */
#define ELDER 1

typedef struct soak_plan {
    layout shape;
    uint64_t seed;
    int peer_timeout_ms;
    bool on_gpu;
    bool over_rdma; /* in the Soft-RoCE guest */
    cluster *network;
    char folder[32]; /* for the members' file */
} soak_plan;

/* Of a process that has no communicator. */
typedef struct footprint {
    holdings held;
    long heap_bytes;
    long resident_bytes;
    long communicators; /* that it has had */
    bool has_signal_page;
    char descriptor_names[3000];
} footprint;

typedef struct seat {
    atomic_int pid;
    atomic_int rests_after; /* the last era of which nothing is left in it */
    atomic_int group_size;  /* 0 while it is no member */
    atomic_long good_steps; /* since then, on a communicator that has not failed */
    _Atomic(const char *) doing;
    footprint at_rest;
} seat;

typedef struct stage {
    soak_plan plan;
    atomic_int era;
    atomic_bool is_era_over;
    /* What the present faults may cost. Any other verdict is false. */
    _Atomic uint64_t victims;              /* bits by seat */
    atomic_int victim_pids[4 * SEATS_MAX]; /* up to a 0 */
    atomic_bool is_parted;                 /* each side may blame the other */
    /* From then on, a brief fault that a starved director has not restored is a long one; or 0. */
    _Atomic int64_t overdue_at_ms;

    /* Steps are numbered through all eras. Each has one decision, whoever learns it. */
    _Atomic uint64_t last_step;
    _Atomic uint64_t decisions[DECISIONS_KEPT];

    atomic_long checked_operations;
    atomic_long checked_puts;
    atomic_long failed_operations;
    atomic_long lost_rails;
    atomic_long shrinks;
    atomic_long grows;
    atomic_long exclusions;
    _Atomic int64_t slowest_start_ms; /* of CUDA, which a crowded GPU makes most of a recovery */
    seat seats[SEATS_MAX];
} stage;

/* In a new process. A replacement joins the era that is under way. */
_Noreturn void worker_main(stage *shared, int seat_number, bool is_replacement);
