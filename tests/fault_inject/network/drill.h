/* A job on a cluster, directed by its parent. The ranks run one collective after another, each
 * with new data and checked bit for bit against the reference, while the parent breaks cables and
 * asks the ranks for their counters. For the parent only. */
#pragma once

#include "harness/cluster.h"
#include "harness/expect.h"
#include "medium.h"

#define DRILL_PEER_TIMEOUT_MS 10000
/* Megabits a second into each NIC, so that the ranks mostly wait for the network. */
#define DRILL_RATE 400

typedef enum drill_work {
    WORK_OUT_OF_PLACE,
    WORK_IN_PLACE,
    WORK_SMALL, /* an allreduce of one chunk */
    WORK_BARRIER
} drill_work;

typedef struct drill_plan {
    const char *hosts; /* a letter per rank, as for a job; "ab" if NULL */
    int rails;
    bool ipv6;
    bool decoys;
    int peer_timeout_ms; /* DRILL_PEER_TIMEOUT_MS if 0 */
    const char *options;
    bool expects_failure;
    void (*prepare)(job_rank *self); /* on the rank's host, before create */
    void (*run)(job_rank *self);     /* in place of the collectives */
    bool creates_itself;             /* then the parent cannot ask for counters */
    /* In place of each collective, and once after the last. */
    belay_status (*round)(job_rank *self, drill_work work, int round);
    void (*after_rounds)(int rounds);
} drill_plan;

typedef struct drill {
    drill_plan plan;
    cluster *network;
    job *job;
    int size;
    bool can_slow_rails;
    struct drill_board *board;
} drill;

/* A change to the cluster succeeds. */
#define expect_done(call) ((call) ? (void)0 : fail("%s", cluster_problem()))

/* For want of something in the kernel. With CI=true the case fails instead. */
_Noreturn void drill_skip(const char *reason);

drill *drill_start(const drill_plan *plan);
/* Ends the job. Expects each rank to have had one callback and one log line for every loss and
 * return of a rail, and as many losses as its counters say. */
void drill_finish(drill *d);

/* Returns once the ranks have finished a collective of this kind. */
void drill_switch_to(drill *d, drill_work work);
/* Waits until every rank has finished the collective that is under way, and `more` others. */
void drill_await_rounds(drill *d, int more);

/* A snapshot of the rail that leaves `rank` by its NIC on that rail of the cluster. */
belay_rail_stats drill_rail(drill *d, int rank, int peer, int rail);
/* The same for its first rail over this transport. */
belay_rail_stats drill_rail_over(drill *d, int rank, int peer, const char *transport);
/* How often the rank's callback has been told that the rail is in that state. */
int drill_events(drill *d, int rank, int peer, int rail, belay_rail_state state);
/* How often the text occurs in what the rank has written to stderr. */
int drill_logged(drill *d, int rank, const char *text);

typedef struct drill_failure {
    belay_status cause;
    int blamed;
    int64_t at_ms;
    char message[400];
} drill_failure;

/* Waits for the rank's collective to fail, and for its failure callback. */
const drill_failure *drill_await_failure(drill *d, int rank);
