/* Who waits for whom, and where those waits lead. Pure functions of a job, into which they point.
 */
#pragma once

#include "inspect/job.h"

typedef struct job_wait {
    const job_comm *comm;
    const job_seat *seat;
    const wait_record *is;
    uint64_t awaited; /* bits by the communicator's ranks: those that have not done their part */
    bool is_stuck;

    /* The search's own. */
    bool is_reached;
    struct job_wait *reached_from;
    struct job_wait *leads_to; /* on the path that waits_pursue has found */
} job_wait;

typedef struct wait_list {
    job_wait *waits; /* the most telling first */
    size_t count;
    nanos patience;
} wait_list;

/* A wait is stuck once it is as old as `patience`, unless there is a sign of life. False if memory
 * is short. The caller frees list->waits in any case. */
bool waits_list(const job *whole, nanos patience, wait_list *list);

typedef struct wait_end {
    const job_wait *first; /* of the path */
    const job_wait *last;  /* NULL if memory is short */
    /* Whom `last` waits for, and who waits for nobody. NULL if `last` waits for no rank, or if the
     * path is a circle. */
    const job_seat *culprit;
    bool is_circle; /* then last->leads_to is on the path */
} wait_end;

/* Follows the waits from `first`, across communicators, to the nearest end, and back from it to a
 * wait that holds up no other. Once for each list. */
wait_end waits_pursue(wait_list *list, job_wait *first);

/* Has a heard rank posted its part of another's wait? */
bool wait_is_posted_by(const job_wait *wait, const job_seat *peer);
