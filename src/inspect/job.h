/* A job as its reports show it: which processes there are, which communicators, and who sits where.
 * A pure function of the pile, into which it points. */
#pragma once

#include "inspect/report.h"
#include "inspect/words.h"
#include "link/roster.h"

typedef struct job_process {
    const report *reports; /* newest first; NULL if only its peers have named it */
    size_t report_count;
    const char *host;
    int pid;
    int launch_rank;     /* or -1 */
    int rank;            /* in the job; see job_seat */
    int rank_among;      /* the weight of the communicator that gave that number */
    bool has_many_ranks; /* of one communicator, so that its waits need not hold each other up */
    bool is_current;     /* a communicator that is not history has it */
    nanos called_at;
    nanos clock_offset; /* added to its times, it gives the job's: see clocks.h */
    bool is_aligned;
} job_process;

typedef enum presence {
    PRESENCE_UNKNOWN, /* it could not be called, or it left no dump */
    PRESENCE_HEARD,
    PRESENCE_LEFT, /* with a goodbye */
    PRESENCE_GONE, /* without one */
    PRESENCE_MUTE,
    PRESENCE_STOPPED
} presence;

/* One rank of one communicator. */
typedef struct job_seat {
    job_process *process;      /* NULL if nobody knows who it is */
    const comm_report *report; /* a card's, or NULL, unless it is heard */
    presence presence;
    /* The number by which a person knows it: its process's rank in the widest communicator or, if
     * none has them all, the launcher's. */
    int job_rank;
} job_seat;

typedef struct job_comm {
    const comm_record *is; /* as one of its ranks tells it */
    bool is_history;       /* it has failed, and the job has gone on in another */
    bool is_ready;
    nanos born;
    uint64_t left; /* bits by its ranks: those whose goodbye another has heard */
    job_seat seats[RANKS_MAX];
} job_comm;

typedef struct job {
    job_process **processes;
    size_t process_count;
    job_comm *comms; /* oldest first */
    size_t comm_count;
    const job_comm *widest; /* NULL if there is none at all */
} job;

/* Sorts the pile's reports. False if memory is short; free the job in any case. */
bool job_assemble(report_pile *pile, job *made);
void job_free(job *self);

#define each_comm(comm, whole)                                                                     \
    for (job_comm * (comm) = (whole)->comms;                                                       \
         (comm) && (comm) < (whole)->comms + (whole)->comm_count; (comm)++)
#define each_seat(seat, comm)                                                                      \
    for (__typeof__ (&(comm)->seats[0])(seat) = (comm)->seats;                                     \
         (seat) < (comm)->seats + (comm)->is->size; (seat)++)

static inline bool seat_is_heard(const job_seat *seat)
{
    return seat->presence == PRESENCE_HEARD;
}

/* Was it called in vain? */
static inline bool seat_is_silent(const job_seat *seat)
{
    return seat->presence >= PRESENCE_GONE;
}

/* Turns bits by a communicator's ranks into bits by the job's. */
uint64_t job_ranks_of(const job_comm *comm, uint64_t ranks);
/* "rank 37 (node5, pid 81234)" */
phrase job_name_seat(const job_seat *seat);
/* "\"dp\"", "communicator 3fa2", or "the communicator" if there is no other. */
phrase job_name_comm(const job *self, const job_comm *comm);
/* Short, and the same on every host. */
phrase job_comm_id(const job_comm *comm);

typedef struct comm_summary {
    const char *state; /* "creating", "ready", "failed" or "replaced" */
    bool is_heard;
    uint64_t posted;   /* collectives, by the rank that is furthest ahead */
    uint64_t finished; /* at every rank that is heard */
} comm_summary;

comm_summary job_sum_up(const job_comm *comm);
