/* The keeper: a process between `belay run` and the ranks, there so that nothing outlives the job.
 *
 * It has a session of its own, so a signal to the launcher's process group misses it, and it adopts
 * whatever the ranks leave behind. When the last rank has ended, or the launcher has died in any
 * way, it kills all that is left. With --respawn it stays until the launcher shuts the socket. It
 * does no output, which could block. */
#pragma once

#include "run_members.h"
#include "run_request.h"

#include <sys/types.h>

typedef struct keeper_plan {
    const run_request *asked;
    members_folder members;
    int output[LOCAL_RANKS_MAX][2]; /* each rank's stdout and stderr */
    /* A SOCK_SEQPACKET socket to the launcher. In: a signal for the ranks, as one byte, or a
     * keeper_order. Out: a rank_report for each process that ends or cannot start. */
    int launcher;
} keeper_plan;

/* Starts a replacement. */
typedef struct keeper_order {
    int local_rank;
    int respawn;
} keeper_order;

typedef struct rank_report {
    int local_rank;
    pid_t pid;
    int start_error; /* an errno if it never ran; at the job's start, the others are then killed */
    int wait_status;
} rank_report;

/* Call it in a child of the launcher, with all signals blocked. */
_Noreturn void keeper_main(const keeper_plan *plan);

/* Kills and reaps every descendant of this process, which must be a child subreaper. */
void end_descendants(void);
