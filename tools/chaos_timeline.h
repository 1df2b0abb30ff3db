/* Works out what each fault did to the job, from the lines of the ranks' feed. No I/O and no clock
 * of its own; times are seconds on the monotonic clock, and 0 means never. */
#pragma once

#include "cluster.h"
#include "fault.h"

#define TIMELINE_PROCESSES 256

typedef struct timeline_entry {
    fault blow;
    double struck;
    bool hit_nobody;     /* its ranks were not running */
    double last_traffic; /* on its cables, before it */
    bool met_traffic;    /* and while it lasted */
    uint64_t cuts_off;   /* the ranks that it stops, leaves with no cable, or sets apart */
    uint64_t cut_out;    /* those of them for which it lasted so long that the job was split */
    double detected;
    double resumed;
    double longest_stall;
    bool failed_a_communicator;
    char first_word[256]; /* what Belay said on detecting it */
} timeline_entry;

typedef struct timeline_process {
    long pid;
    double last_seen;
    double last_operation;
    double working_since;      /* its first operation, or the first after its last failure */
    bool has_failed;           /* until its next operation */
    timeline_entry *failed_by; /* the earliest fault behind that, if any */
} timeline_process;

typedef struct timeline {
    layout shape;
    timeline_entry *entries; /* the caller's, with room for every fault */
    int count;
    double first_operation;
    double last_operation;
    double longest_calm_stall; /* before the first fault */
    double open_stall;         /* since the last operation, when the program's time was up */
    double last_traffic[CLUSTER_HOSTS_MAX][CLUSTER_RAILS_MAX];
    unsigned broken_rails[CLUSTER_HOSTS_MAX];
    char last_failure[256];
    timeline_entry *last_culprit;
    timeline_process processes[TIMELINE_PROCESSES];
} timeline;

timeline_entry *timeline_add_fault(timeline *self, const fault *blow, double now);
/* Can the fault have touched a process that started then? */
bool timeline_reaches(const timeline *self, const timeline_entry *entry, double started);
/* The program is about to be ended, so the stall that it is in counts too. */
void timeline_time_is_up(timeline *self, double now);
/* A line without its end. One that makes no sense is ignored. */
void timeline_read(timeline *self, char *line);
