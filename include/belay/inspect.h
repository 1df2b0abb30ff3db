/* Asking a job what it is doing, and reading its flight recorders: what `belay status` and
 * `belay trace` are made of. The caller need not be a rank. Include <belay.h>. */
#ifndef BELAY_INSPECT_H
#define BELAY_INSPECT_H

#include "token.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A job at one moment. One thread at a time may use it. */
typedef struct belay_snapshot belay_snapshot;

/* Fetch all that the recorders hold, as for a timeline, and not only the last few operations. */
#define BELAY_SNAPSHOT_HISTORY 1u

typedef struct belay_snapshot_opts {
    size_t size; /* set it to sizeof(belay_snapshot_opts) */
    uint64_t flags;
    /* Which job, if the user has several on this host: the name of one of its communicators, or
     * the pid of one of its ranks or of their launcher. May be NULL. */
    const char *job;
    int64_t stuck_after_ms; /* how old a wait must be to count as stuck; 0: one second */
} belay_snapshot_opts;

/* Finds the job that the caller's user has on this host, and asks all its ranks. Unlike the rest of
 * Belay it waits for them, but for less than 2 s. opts may be NULL. BELAY_ERR_STALE: there is no
 * such job. BELAY_ERR_INVALID: there are several, which belay_last_error lists. */
belay_status belay_snapshot_take(const belay_snapshot_opts *opts, belay_snapshot **snapshot);
/* Reads dumps (see the option `dump_dir`): each path is a dump or a folder of them. What cannot be
 * read is left out, and named in BELAY_SNAPSHOT_GAPS. */
belay_status belay_snapshot_load(const char *const *paths, size_t count, belay_snapshot **snapshot);
/* snapshot may be NULL. */
void belay_snapshot_free(belay_snapshot *snapshot);

/* 1 if no rank is stuck, silent or failed and no rail is lost; else 0. Negative: a belay_status. */
int belay_snapshot_is_healthy(const belay_snapshot *snapshot);

typedef enum belay_snapshot_form {
    BELAY_SNAPSHOT_TEXT, /* status for a person; the first line is the verdict */
    BELAY_SNAPSHOT_JSON, /* status on one line */
    BELAY_SNAPSHOT_PROMETHEUS,
    BELAY_SNAPSHOT_TIMELINE, /* the Trace Event format, which Perfetto opens */
    BELAY_SNAPSHOT_GAPS,     /* a line for each rank or dump that the timeline lacks */
    BELAY_SNAPSHOT_JOB,      /* a value for opts.job that names this job again */
    BELAY_SNAPSHOT_FORM_MAX_ENUM = 0x7fffffff
} belay_snapshot_form;

/* UTF-8, which lasts as long as the snapshot. NULL if it is refused, as all forms but the gaps are
 * if no dump could be read; belay_last_error says why. */
const char *belay_snapshot_write(belay_snapshot *snapshot, belay_snapshot_form form);

#ifdef __cplusplus
}
#endif

#endif
