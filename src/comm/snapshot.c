/* The calls of belay/inspect.h. */
#include <stdlib.h>
#include <time.h>

#include "comm/call.h"
#include "inspect/asking.h"
#include "inspect/card.h"
#include "inspect/dump.h"
#include "inspect/render.h"
#include "util/refusal.h"
#include "util/thread.h"

#define DEFAULT_PATIENCE SECOND
/* The ranks get what is left of the whole time, within these two bounds. */
#define ANSWER_TIME_MIN (500 * MILLISECOND)
#define ANSWER_TIME_MAX (1200 * MILLISECOND)
#define WHOLE_TIME (1750 * MILLISECOND)
#define LAST_LOOK (1100 * MILLISECOND)
#define LOOKS_FOR_THE_ABSENT 4
#define FIRST_PAUSE (100 * MILLISECOND)
/* Enough to see who is often late. */
#define RECENT_OPS 256
#define FORMS (BELAY_SNAPSHOT_JOB + 1)

struct belay_snapshot {
    report_pile pile;
    job whole;
    verdict found;
    char *file_gaps; /* NULL unless it is from dumps */
    char *texts[FORMS];
};

static belay_status refuse_memory(void)
{
    return refuse(BELAY_ERR_NO_MEMORY, "no memory for a snapshot");
}

static belay_status judge(belay_snapshot *self, nanos patience)
{
    return job_assemble(&self->pile, &self->whole) &&
                   verdict_reach(&self->whole, patience, &self->found)
               ? BELAY_OK
               : refuse_memory();
}

static void clear(belay_snapshot *self)
{
    for (int form = 0; form < FORMS; form++)
        free(self->texts[form]);
    free(self->file_gaps);
    verdict_free(&self->found);
    job_free(&self->whole);
    pile_free(&self->pile);
    *self = (belay_snapshot){0};
}

void belay_snapshot_free(belay_snapshot *snapshot)
{
    if (snapshot)
        clear(snapshot);
    free(snapshot);
}

static belay_status hand_out(belay_status status, belay_snapshot *made, belay_snapshot **snapshot)
{
    if (status == BELAY_OK)
        *snapshot = made;
    else
        belay_snapshot_free(made);
    return status;
}

/* ---- From a live job ---- */

static belay_status look(belay_snapshot *self, const belay_snapshot_opts *opts, nanos patience,
                         nanos deadline)
{
    size_t ops = opts->flags & BELAY_SNAPSHOT_HISTORY ? SIZE_MAX : RECENT_OPS;
    belay_status status = cards_collect(&self->pile);
    if (status == BELAY_OK)
        status = cards_choose_job(&self->pile, opts->job);
    nanos now = clock_raw();
    deadline = nanos_min(nanos_max(deadline, now + ANSWER_TIME_MIN), now + ANSWER_TIME_MAX);
    if (status == BELAY_OK)
        status = ask_job(&self->pile, ops, deadline);
    return status == BELAY_OK ? judge(self, patience) : status;
}

/* How long to pause before looking again; 0 if the verdict stands. A job that has only just stopped
 * must not pass for healthy, nor a rank that has only just begun to wait for the cause, so a wait
 * that was there at the first look is seen out. */
static nanos time_to_settle(const verdict *found, nanos elapsed, int looks)
{
    /* A rank that leaves, shrinks or opens its door between two questions, or during one. */
    bool is_first = looks == 1;
    bool is_absent = found->kind == CAUSE_GONE || found->kind == CAUSE_NO_REPLY;
    if ((is_absent && looks < LOOKS_FOR_THE_ABSENT) ||
        (is_first && found->kind == CAUSE_CREATE && !found->path))
        return FIRST_PAUSE;
    bool is_well = found->kind == CAUSE_NONE || found->kind == CAUSE_RAIL;
    nanos pause = NANOS_NEVER;
    for (size_t i = 0; i < found->waits.count; i++) {
        const job_wait *wait = &found->waits.waits[i];
        bool may_excuse =
            found->kind == CAUSE_NOT_POSTED && wait->seat->process == found->seat->process;
        nanos missing = found->waits.patience / (is_well ? 1 : 2) - wait->is->age;
        if ((is_well || may_excuse) && (is_first || wait->is->age >= elapsed) && missing > 0 &&
            missing <= DEFAULT_PATIENCE)
            pause = nanos_min(pause, missing + 10 * MILLISECOND);
    }
    if (pause == NANOS_NEVER)
        return 0;
    return is_first ? nanos_min(pause, FIRST_PAUSE) : pause;
}

static belay_status look_until_settled(belay_snapshot *self, const belay_snapshot_opts *opts)
{
    nanos patience = opts->stuck_after_ms ? call_duration(opts->stuck_after_ms) : DEFAULT_PATIENCE;
    nanos start = clock_raw();
    nanos first_ended = 0;
    for (int looks = 1;; looks++) {
        nanos began = clock_raw();
        belay_status status = look(self, opts, patience, start + WHOLE_TIME);
        if (status != BELAY_OK || (opts->flags & BELAY_SNAPSHOT_HISTORY))
            return status;
        nanos pause = time_to_settle(&self->found, began - first_ended, looks);
        nanos now = clock_raw();
        nanos latest = start + LAST_LOOK;
        if (!pause || now >= latest)
            return BELAY_OK;

        first_ended = first_ended ? first_ended : now;
        nanos until = nanos_min(now + pause, latest);
        struct timespec wake = {until / SECOND, until % SECOND};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
        clear(self);
    }
}

belay_status belay_snapshot_take(const belay_snapshot_opts *opts, belay_snapshot **snapshot)
{
    if (!snapshot)
        return refuse(BELAY_ERR_INVALID, "snapshot is NULL");
    *snapshot = NULL;
    static const belay_snapshot_opts defaults = {.size = sizeof defaults};
    opts = opts ? opts : &defaults;
    belay_status status = call_check_output("opts", &opts->size, sizeof *opts);
    if (status != BELAY_OK)
        return status;
    if (opts->flags & ~(uint64_t)BELAY_SNAPSHOT_HISTORY)
        return refuse(BELAY_ERR_INVALID, "opts->flags has a flag that snapshots do not know");
    if (opts->stuck_after_ms < 0)
        return refuse(BELAY_ERR_INVALID, "opts->stuck_after_ms is negative");

    belay_snapshot *made = calloc(1, sizeof *made);
    int before = thread_forbid_cancel();
    status = made ? look_until_settled(made, opts) : refuse_memory();
    thread_restore_cancel(before);
    return hand_out(status, made, snapshot);
}

/* ---- From dumps ---- */

static belay_status load(belay_snapshot *self, const char *const *paths, size_t count)
{
    size_t size;
    FILE *gaps = open_memstream(&self->file_gaps, &size);
    if (!gaps)
        return refuse_memory();
    belay_status status = BELAY_OK;
    for (size_t i = 0; i < count && status == BELAY_OK; i++)
        status = paths[i] ? dumps_load(paths[i], &self->pile, gaps)
                          : refuse(BELAY_ERR_INVALID, "paths[%zu] is NULL", i);
    if (!words_close(gaps, &self->file_gaps))
        return refuse_memory();
    return status == BELAY_OK ? judge(self, DEFAULT_PATIENCE) : status;
}

belay_status belay_snapshot_load(const char *const *paths, size_t count, belay_snapshot **snapshot)
{
    if (!snapshot)
        return refuse(BELAY_ERR_INVALID, "snapshot is NULL");
    *snapshot = NULL;
    if (!paths)
        return refuse(BELAY_ERR_INVALID, "paths is NULL");
    belay_snapshot *made = calloc(1, sizeof *made);
    int before = thread_forbid_cancel();
    belay_status status = made ? load(made, paths, count) : refuse_memory();
    thread_restore_cancel(before);
    return hand_out(status, made, snapshot);
}

/* ---- Writing ---- */

int belay_snapshot_is_healthy(const belay_snapshot *snapshot)
{
    if (!snapshot)
        return refuse(BELAY_ERR_INVALID, "snapshot is NULL");
    return snapshot->whole.comm_count && snapshot->found.kind == CAUSE_NONE;
}

static void write_pids(FILE *out, const report_pile *pile)
{
    const char *separator = "";
    for (size_t i = 0; i < pile->count; i++) {
        if (pile->reports[i].source != SOURCE_CARD)
            continue;
        fprintf(out, "%s%d", separator, pile->reports[i].process.pid);
        separator = ",";
    }
}

static const char *write_form(belay_snapshot *self, belay_snapshot_form form)
{
    size_t size;
    FILE *out = self->texts[form] ? NULL : open_memstream(&self->texts[form], &size);
    if (!out)
        return self->texts[form];

    if (form == BELAY_SNAPSHOT_TEXT) {
        render_text(out, &self->whole, &self->found);
    } else if (form == BELAY_SNAPSHOT_JSON) {
        render_json(out, &self->whole, &self->found);
    } else if (form == BELAY_SNAPSHOT_PROMETHEUS) {
        render_prometheus(out, &self->whole, &self->found);
    } else if (form == BELAY_SNAPSHOT_TIMELINE) {
        render_timeline(out, &self->whole, self->texts[BELAY_SNAPSHOT_GAPS]);
    } else if (form == BELAY_SNAPSHOT_GAPS) {
        fputs(self->file_gaps ? self->file_gaps : "", out);
        render_gaps(out, &self->whole, self->file_gaps);
    } else {
        write_pids(out, &self->pile);
    }
    (void)words_close(out, &self->texts[form]);
    return self->texts[form];
}

const char *belay_snapshot_write(belay_snapshot *snapshot, belay_snapshot_form form)
{
    const char *text = NULL;
    if (!snapshot)
        refuse(BELAY_ERR_INVALID, "snapshot is NULL");
    else if ((unsigned)form >= FORMS)
        refuse(BELAY_ERR_INVALID, "form: %d is not a belay_snapshot_form", (int)form);
    else if (form != BELAY_SNAPSHOT_GAPS && !snapshot->whole.comm_count)
        refuse(BELAY_ERR_INVALID, "there is no dump that can be read");
    else if (!write_form(snapshot, BELAY_SNAPSHOT_GAPS) || !(text = write_form(snapshot, form)))
        refuse_memory();
    return text;
}
