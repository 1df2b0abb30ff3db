/* NCCL's communicator: one of Belay's, and what NCCL's rules add to it. Any thread.
 *
 * Like Belay's, a handle is never freed, because programs abort from one thread while another still
 * posts. */
#pragma once

#include <belay.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "nccl/abi.h"

/* The work in one lane ends in the order in which it was posted. */
typedef enum lane_kind {
    LANE_COLLECTIVES, /* under peer 0 */
    LANE_SENDS,
    LANE_RECEIVES,
    LANE_PUTS,
    LANE_WAITS,
    LANE_KINDS
} lane_kind;

typedef struct comm_plan {
    int device;
    int size; /* for a split's child, its parent's */
    int max_in_flight;
    bool is_blocking;
} comm_plan;

struct ncclComm {
    uint64_t mark;
    comm_plan plan;
    belay_comm *inner;
    belay_token made;
    struct ncclComm *older;

    atomic_bool is_ready;       /* `made` has been seen to end OK */
    atomic_bool is_finalizing;  /* posted work counts as in progress */
    atomic_bool is_retired;     /* by revoke or shrink, so its failure is no news */
    atomic_bool is_closed;      /* by destroy or abort */
    atomic_bool has_told;       /* the program has been given its failure */
    _Atomic belay_token errand; /* the last split, revoke or registration, or 0 */

    pthread_mutex_t lock; /* of the next three */
    struct premul_sum *operators;
    struct ncclWindow *windows;
    struct ncclWindow *signals;

    _Atomic belay_token latest[]; /* for each peer and lane, or 0 */
};

/* NULL, and reported, if memory is short. It is free's to take until it is published. */
ncclComm_t comm_new(const comm_plan *plan);
/* Once `inner` and `made` are set. */
void comm_publish(ncclComm_t comm);

/* Refuses what is no communicator. */
ncclResult_t comm_check(const char *function, ncclComm_t comm);
/* Also refuses one that is closed. */
ncclResult_t comm_check_open(const char *function, ncclComm_t comm);
/* Also needs its making to have ended OK, for which a blocking one waits. */
ncclResult_t comm_check_ready(const char *function, ncclComm_t comm);

/* Reports the status of a call of Belay on this communicator. */
ncclResult_t comm_report_call(const char *function, ncclComm_t comm, belay_status status);
/* The same for that of a token. */
ncclResult_t comm_report_token(const char *function, ncclComm_t comm, belay_status status);

void comm_note_posted(ncclComm_t comm, lane_kind lane, int peer, belay_token token);
/* What has become of all posted work: the first error, or else BELAY_IN_PROGRESS or BELAY_OK. */
belay_status comm_test_posted(ncclComm_t comm);
/* Waits until that is not BELAY_IN_PROGRESS. */
belay_status comm_await_posted(ncclComm_t comm);

/* For a loop around a post: false unless Belay has no room, and then true after a pause. `tries`
 * starts at 0. A communicator that fails has room for the error, and all work has a deadline. */
bool comm_should_retry(ncclComm_t comm, belay_status status, unsigned *tries);
