/* Many real detectors on a make-believe network: steps of a millisecond, seeded delays of up to
 * three, and connections that lose what they carry when they break. */
#pragma once

#include "harness/check.h"
#include "watchdog/detector.h"

typedef enum actor_state {
    ACTOR_RUNNING,
    ACTOR_STOPPED,
    ACTOR_GONE
} actor_state;

/* One rank. Tests write `work`, `side` and `exits_on_failure`, and read the rest. */
typedef struct actor {
    struct world *world;
    roster roster;
    detector detector;
    workload work;
    actor_state state;
    int side; /* see world.parted */
    bool exits_on_failure;

    bool has_failed;
    note failure;
    nanos failed_at;
    int goodbyes;
    int nic_changes;
    uint64_t nics_down; /* of any rank */
    int mismatches;

    ledger_view transfer;
    tally transfers_posted;
    tally transfers_finished;
    nanos ticks_at;
    int unread;
    struct edge *edges;
} actor;

typedef struct world {
    int size;
    unsigned seed;
    unsigned short random[3];
    nanos now;
    actor *actors;
    rank_card *cards;
    /* Nothing passes between ranks of two different sides; side 0 reaches all. */
    bool parted;
    long sent[NOTE_KINDS];
} world;

/* Returns once all are connected. */
world *world_new(int size, nanos peer_timeout, unsigned seed);
void world_free(world *world);
int world_pick(world *world, int below);
void world_run(world *world, nanos duration);

void world_kill(world *world, int rank);
/* It goes once it has handed over. */
void world_leave(world *world, int rank);
/* Breaks all of a rank's connections. */
void world_reset(world *world, int rank);

/* The rank has finished all before `number`, and has posted that allreduce just now. */
void world_post(world *world, int rank, uint64_t number, nanos timeout);
/* The rank has posted and finished `count` operations. */
void world_idle(world *world, int rank, uint64_t count);

/* The rank has finished that many sends to the peer, or receives from it, and is idle. */
void world_transferred(world *world, int rank, op_signature which, uint32_t count);
/* The rank has finished all before which.number, and has posted that one just now; or, if it is
 * captured, a replay has begun. Returns its picture. */
ledger_view *world_transfer(world *world, int rank, op_signature which, nanos timeout);

void world_expect_no_failure(const world *world);
void world_expect_failure_at(const world *world, int rank, belay_status cause, int blamed,
                             const char *words);
/* At every rank that runs or has failed, but for the one to blame. */
void world_expect_failure(const world *world, belay_status cause, int blamed, const char *words);

#define STORY_PEER_TIMEOUT (400 * MILLISECOND)

void in_many_worlds(int least_size, void (*story)(world *world));

/* A test that is told in worlds `w` of many sizes and seeds. */
#define STORY(name, least_size)                                                                    \
    static void name##_in(world *w);                                                               \
    TEST(name)                                                                                     \
    {                                                                                              \
        in_many_worlds(least_size, name##_in);                                                     \
    }                                                                                              \
    static void name##_in(world *w)
