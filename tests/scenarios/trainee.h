/* The ranks' side of an ordeal, and the memory that they share with its parent. See ordeal.h.
 *
 * A seat is a rank of the job, which is to say a process. Its rank in the communicator changes. */
#pragma once

#include "harness/cluster.h"
#include "harness/job.h"

#define TRAINEE_WEIGHTS 3001
#define TRAINEE_STEPS_MAX (1 << 20)
#define NOBODY (-1)

typedef struct weights {
    uint64_t step;
    uint64_t values[TRAINEE_WEIGHTS];
} weights;

/* In the order in which a recovery passes through them. */
typedef enum phase {
    IN_ALLREDUCE,
    IN_AGREE,
    IN_SHRINK,
    IN_GROW,
    IN_BROADCAST,
    PHASES
} phase;

extern const char *const phase_names[PHASES];

typedef enum blow {
    BLOW_KILL,
    BLOW_STOP,
    BLOW_PARTITION
} blow;

/* The victim deals itself the blow, so that it lands in a call that lasts microseconds. */
typedef struct trap {
    atomic_int victim; /* set last; NOBODY once it has sprung */
    phase phase;       /* or a later one, if the victim misses that */
    blow blow;
    unsigned island;
    unsigned delay_us; /* from the post */
} trap;

typedef struct seat {
    int host;
    atomic_bool is_member;
    atomic_bool must_leave; /* and join again */
    char address[BELAY_ADDRESSES_MAX];
    _Atomic uint64_t final_step;
    _Atomic uint64_t final_digest;
} seat;

typedef struct arena {
    cluster *network; /* or NULL */
    int founders;
    trap trap;
    atomic_bool is_over;
    seat seats[JOB_RANKS_MAX];
    _Atomic uint64_t steps;
    /* For each step that any rank has applied, a bit for each seat whose gradient was in it. */
    _Atomic uint64_t contributors[TRAINEE_STEPS_MAX];
} arena;

/* For a job_plan whose arg is the arena. */
void trainee_prepare(job_rank *self);
void trainee_run(job_rank *rank);

/* The digest of the weights after that many of the recorded steps, each applied once. */
uint64_t trainee_replay(const arena *shared, uint64_t steps);
