/* What is wrong with a job, if anything, and the findings that status shows beside that. A pure
 * function of the job, into which it points. */
#pragma once

#include "inspect/clocks.h"
#include "inspect/waits.h"

/* X(constant, kind, the job's state) */
#define CAUSE_TABLE(X)                                                                             \
    X(CAUSE_NONE, "none", "healthy")                                                               \
    X(CAUSE_FAILURE, "failure", "failed")                                                          \
    X(CAUSE_STOPPED, "stopped", "unresponsive")                                                    \
    X(CAUSE_NO_REPLY, "no_reply", "unresponsive")                                                  \
    X(CAUSE_GONE, "gone", "unresponsive")                                                          \
    X(CAUSE_CREATE, "create", "starting")                                                          \
    X(CAUSE_NOT_POSTED, "not_posted", "stuck")                                                     \
    X(CAUSE_STREAM_BUSY, "stream_busy", "stuck")                                                   \
    X(CAUSE_STALLED, "stalled", "stuck")                                                           \
    X(CAUSE_NO_SIGNAL, "no_signal", "stuck")                                                       \
    X(CAUSE_DEADLOCK, "deadlock", "stuck")                                                         \
    X(CAUSE_NOT_ASKED, "not_asked", "stuck")                                                       \
    X(CAUSE_RAIL, "rail", "degraded")

#define AS_CONSTANT(constant, kind, state) constant,
typedef enum cause_kind {
    CAUSE_TABLE(AS_CONSTANT)
} cause_kind;
#undef AS_CONSTANT

/* The ranks that wait in one operation. Sets of ranks below are bits by job rank. */
typedef struct wait_group {
    const job_comm *comm;
    const op_label *label;
    uint64_t waiting;
    uint64_t awaited;
    nanos age;
    bool is_stuck;
} wait_group;

/* One NIC of one host, over all ranks and communicators. */
typedef struct rail_group {
    const char *host;
    const rail_record *is; /* one of those that are summed up here */
    const job_seat *seat;  /* one that has lost it, if any has */
    bool is_unplugged;
    uint64_t ranks;
    uint64_t up_to; /* peers */
    uint64_t lost_to;
    uint64_t never_up_to;
    uint64_t failovers;
    uint64_t bytes_sent;
    uint64_t bytes_received;
} rail_group;

typedef struct verdict {
    cause_kind kind;
    const job_comm *comm;  /* these three may be NULL */
    const job_seat *seat;  /* to blame */
    const op_label *label; /* what it holds up */
    char message[1024];
    /* From a stuck wait to the cause, by leads_to; NULL if no wait has led there. */
    const job_wait *path;
    size_t path_length;

    wait_list waits;
    wait_group *groups;
    size_t group_count;
    rail_group *rails;
    size_t rail_count;
    lateness late;
    uint64_t ranks;
    uint64_t silent;  /* called in vain */
    uint64_t unasked; /* in no communicator whose secret is known here */
    uint64_t left;
} verdict;

/* False if memory is short; free it in any case. */
bool verdict_reach(const job *whole, nanos patience, verdict *found);
void verdict_free(verdict *found);

const char *verdict_kind_name(const verdict *found);
const char *verdict_state_name(const verdict *found);
/* "up", "down", "never_up" or "unused" */
const char *rail_group_state(const rail_group *rail);
/* How long ago a heard rank's process last posted anything. */
nanos seat_idle_time(const job_seat *seat);
