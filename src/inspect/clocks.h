/* One time for a job, and who arrives last by it. Pure functions.
 *
 * Processes of one machine share a clock. Those of two machines differ by more than an operation
 * takes, even under NTP; but a collective that needs every rank ends everywhere at nearly the same
 * moment, and nowhere before its last post. Wall clocks serve only where there is no such record.
 */
#pragma once

#include "inspect/job.h"

/* What turns the process's times into its own wall clock's. */
static inline nanos clock_wall_offset(const process_record *process)
{
    return process->wall_time - process->written_at;
}

/* Sets each process's clock_offset. The job's time is the wall clock of one of its hosts. */
void clocks_align(job *whole);

/* Over the recorded collectives that have ended OK at every rank. By job rank. */
typedef struct lateness {
    unsigned collectives;
    int rank;                  /* that was last most often; -1 without any collective */
    const job_seat *seat;      /* one of its seats */
    unsigned last[RANKS_MAX];  /* how often it was the last to arrive */
    double seconds[RANKS_MAX]; /* and after the last but one by how much, in all */
} lateness;

lateness lateness_measure(const job *whole);
/* By how much `rank` was last, on average. */
nanos lateness_mean(const lateness *late);
