/* Benchmarks of a communicator's life: each is a story that every rank of a fresh job acts out.
 * Ranks meet and share figures through memory, so that neither depends on what is measured. */
#pragma once

#include "contender.h"

#include <pthread.h>

#define LIFECYCLE_RANKS_MAX 64

typedef struct board {
    pthread_barrier_t barrier; /* of the ranks that are not to be killed */
    _Atomic double moment;     /* from which the ranks count */
    double values[LIFECYCLE_RANKS_MAX];
    unsigned char id[128];
} board;

typedef struct participant participant;

/* A function that returns false has said why. */
typedef struct library {
    bool (*prepare)(participant *self); /* what comes before create; may be NULL */
    bool (*create)(participant *self);  /* fills in self->opened */
    bool (*post)(participant *self);    /* one allreduce of self->test, without waiting */
    void (*abort)(participant *self);
} library;

struct participant {
    const library *library;
    const char *library_path;
    board *board;
    int rank;
    int victim; /* the rank that is to be killed, or -1 */
    int rounds;
    bool demo; /* tell the story to a person, in place of printing figures */
    perf_memory memory;
    perf_case test;
    contender opened;
    belay_token last_post;
};

typedef struct story {
    const char *name;
    bool (*act)(participant *self);
    size_t buffer_bytes;
    bool repeats_itself; /* otherwise each round is a job of its own */
    bool kills;
    bool needs_belay;
    bool is_apart; /* each rank has a network namespace, so that all its traffic is TCP */
} story;

/* It ends with a row that has no name. */
extern const story stories[];
extern const library belay_library;
extern const library nccl_library; /* if BENCH_HAS_NCCL */
