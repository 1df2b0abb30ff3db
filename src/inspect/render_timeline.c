/* The timeline. Each process is a process of the trace, with a track for its events and one for
 * each line in which its operations have stood. Slices of one track must not overlap, so an
 * operation's begins when the one before has ended, and `queued_us` tells of the time before. */
#include <inttypes.h>
#include <string.h>

#include "inspect/render.h"

#define EVENTS_TRACK 1

/* Collectives, replays and windows' operations, then each peer's sends and receives; all of them
 * on the host and on a stream. */
enum {
    LINE_COLLECTIVES,
    LINE_REPLAYS,
    LINE_OTHER_KINDS,
    LINE_FIRST_TRANSFER = LINE_OTHER_KINDS + 8,
    LINES = 2 * (LINE_FIRST_TRANSFER + 2 * RANKS_MAX)
};

typedef struct timeline {
    FILE *out;
    const job *whole;
    nanos start;
    size_t pid; /* of the process being written */
    const job_process *process;
    size_t tracks;
    bool has_written;
} timeline;

typedef struct track {
    size_t id; /* 0 until it is named */
    nanos busy_until;
} track;

static void begin(timeline *self, char phase, const char *name, size_t track_id)
{
    fprintf(self->out,
            "%s\n{\"ph\":\"%c\",\"pid\":%zu,\"tid\":%zu,\"name\":", self->has_written ? "," : "",
            phase, self->pid, track_id);
    self->has_written = true;
    words_quote(self->out, name);
}

static void write_time(const timeline *self, nanos at)
{
    fprintf(self->out, ",\"ts\":%s",
            words_decimal(at + self->process->clock_offset - self->start, MICROSECOND).text);
}

static void write_argument(const timeline *self, const char *before, const char *text)
{
    fputs(before, self->out);
    words_quote(self->out, text);
}

static void write_name(timeline *self, const char *what, size_t track_id, const char *name)
{
    begin(self, 'M', what, track_id);
    write_argument(self, ",\"args\":{\"name\":", name);
    fputs("}}", self->out);
}

/* ---- Operations ---- */

static size_t line_of(const op_label *label)
{
    size_t line = LINE_OTHER_KINDS + label->kind % (LINE_FIRST_TRANSFER - LINE_OTHER_KINDS);
    if (label->is_captured)
        line = LINE_REPLAYS;
    else if (label_is_collective(label))
        line = LINE_COLLECTIVES;
    else if (label_is_transfer(label) && label->root >= 0)
        line = LINE_FIRST_TRANSFER + 2 * (size_t)label->root + (label->kind == OP_RECV);
    return 2 * line + label->on_stream;
}

static void name_track(timeline *self, const job_comm *comm, const op_label *label, track *lane)
{
    char what[48];
    char name[400];
    snprintf(what, sizeof what, "%s", label_kind_name(label));
    if (label->is_captured || label_is_collective(label))
        snprintf(what, sizeof what, label->is_captured ? "graph replays" : "collectives");
    else if (label_is_transfer(label))
        snprintf(what, sizeof what, "%s rank %d",
                 label->kind == OP_SEND ? "sends to" : "receives from", label->root);
    snprintf(name, sizeof name, "%s: %s%s", job_name_comm(self->whole, comm).text, what,
             label->on_stream ? " on a stream" : "");
    lane->id = ++self->tracks;
    write_name(self, "thread_name", lane->id, name);
}

static void write_op(timeline *self, const job_comm *comm, const op_record *op, nanos written_at,
                     track *lanes)
{
    track *lane = &lanes[line_of(&op->label)];
    if (!lane->id)
        name_track(self, comm, &op->label, lane);
    nanos from = nanos_max(nanos_max(op->posted_at, op->started_at), lane->busy_until);
    lane->busy_until = nanos_max(op->ended_at ? op->ended_at : written_at, from);

    op_signature signature = label_to_signature(&op->label);
    begin(self, 'X', label_name(&op->label).text, lane->id);
    write_time(self, from);
    fprintf(self->out, ",\"dur\":%s", words_decimal(lane->busy_until - from, MICROSECOND).text);
    write_argument(self, ",\"cat\":", label_kind_name(&op->label));
    write_argument(self, ",\"args\":{\"comm\":", comm->is->name);
    write_argument(self, ",\"call\":", signature_describe_run(&signature, op->label.number).text);
    write_argument(self, ",\"status\":",
                   belay_status_name(op->ended_at ? (belay_status)op->status : BELAY_IN_PROGRESS));
    fprintf(self->out, ",\"number\":%" PRIu64 ",\"queued_us\":%s}}", op->label.number,
            words_decimal(from - op->posted_at, MICROSECOND).text);
}

static const comm_report *find_in(const report *from, const comm_record *is)
{
    for (size_t i = 0; i < from->comm_count; i++)
        if (from->comms[i].is.created_at == is->created_at && from->comms[i].is.rank == is->rank)
            return &from->comms[i];
    return NULL;
}

static uint64_t last_serial(const comm_report *told)
{
    return told && told->op_count ? told->ops[told->op_count - 1].serial : 0;
}

/* A process that has failed twice has two dumps. Where they overlap, the newer knows more, unless
 * it is cut off before the older one's end. */
static void write_seat(timeline *self, const job_comm *comm, const job_seat *seat)
{
    track lanes[LINES] = {0};
    uint64_t shown = 0;
    const report *reports = self->process->reports;
    for (size_t i = self->process->report_count; i-- > 0;) {
        const comm_report *told = find_in(&reports[i], &seat->report->is);
        uint64_t newer_from = UINT64_MAX;
        for (size_t k = 0; last_serial(told) && k < i; k++) {
            const comm_report *newer = find_in(&reports[k], &told->is);
            if (last_serial(newer) >= last_serial(told) && newer->ops->serial < newer_from)
                newer_from = newer->ops->serial;
        }
        for (size_t k = 0; told && k < told->op_count && told->ops[k].serial < newer_from; k++) {
            if (told->ops[k].serial <= shown)
                continue;
            shown = told->ops[k].serial;
            write_op(self, comm, &told->ops[k], reports[i].process.written_at, lanes);
        }
    }
}

/* ---- Events ---- */

static void write_event(timeline *self, const journal_event *event)
{
    static const char *const kinds[] = {[0] = "event",
                                        [EVENT_CREATED] = "created",
                                        [EVENT_DESTROYED] = "destroyed",
                                        [EVENT_RAIL_DOWN] = "rail down",
                                        [EVENT_RAIL_UP] = "rail up",
                                        [EVENT_FAILURE] = "failure"};
    const char *kind = kinds[event->kind <= EVENT_FAILURE ? event->kind : 0];
    char name[sizeof event->text + 16];
    snprintf(name, sizeof name, "%s: %s", kind, event->text);
    begin(self, 'i', name, EVENTS_TRACK);
    write_time(self, event->at);
    write_argument(self, ",\"s\":\"t\",\"cat\":", kind);
    write_argument(self, ",\"args\":{\"comm\":", event->comm_name);
    if (event->kind == EVENT_FAILURE)
        write_argument(self, ",\"status\":", belay_status_name((belay_status)event->cause));
    fprintf(self->out, ",\"comm_id\":\"%08x\",\"comm_rank\":%d,\"peer\":%d}}",
            (uint32_t)event->comm_id, event->rank, event->peer);
}

static void write_events(timeline *self)
{
    uint64_t shown = 0;
    write_name(self, "thread_name", EVENTS_TRACK, "events");
    for (size_t i = self->process->report_count; i-- > 0;) {
        const report *from = &self->process->reports[i];
        for (size_t k = 0; k < from->event_count; k++) {
            if (from->events[k].serial <= shown)
                continue;
            shown = from->events[k].serial;
            write_event(self, &from->events[k]);
        }
    }
}

/* ---- The whole ---- */

static nanos earliest_in(const report *from)
{
    nanos earliest = from->process.written_at;
    for (size_t i = 0; i < from->event_count; i++)
        earliest = nanos_min(earliest, from->events[i].at);
    for (size_t i = 0; i < from->comm_count; i++)
        for (size_t k = 0; k < from->comms[i].op_count; k++)
            earliest = nanos_min(earliest, from->comms[i].ops[k].posted_at);
    return earliest;
}

static nanos find_start(const job *whole)
{
    nanos start = INT64_MAX;
    for (size_t i = 0; i < whole->process_count; i++) {
        const job_process *process = whole->processes[i];
        for (size_t k = 0; k < process->report_count; k++)
            start = nanos_min(start, earliest_in(&process->reports[k]) + process->clock_offset);
    }
    return start;
}

static void write_process(timeline *self)
{
    const job_process *process = self->process;
    job_seat as_seat = {.process = (job_process *)process, .job_rank = process->rank};
    char name[300];
    snprintf(name, sizeof name, "%s", job_name_seat(&as_seat).text);
    if (process->rank < 0)
        snprintf(name, sizeof name, "pid %d", process->pid);
    write_name(self, "process_name", 0, name);
    begin(self, 'M', "process_sort_index", 0);
    fprintf(self->out, ",\"args\":{\"sort_index\":%zu}}", self->pid);

    write_events(self);
    self->tracks = EVENTS_TRACK;
    each_comm (comm, self->whole)
        each_seat (seat, comm)
            if (seat->process == process && seat_is_heard(seat))
                write_seat(self, comm, seat);
}

static void write_gaps(FILE *out, const char *gaps)
{
    for (const char *line = gaps, *end; (end = strchr(line, '\n')); line = end + 1) {
        char text[1024];
        snprintf(text, sizeof text, "%.*s", (int)(end - line), line);
        words_clean(text, sizeof text);
        fputs(line == gaps ? "" : ",", out);
        words_quote(out, text);
    }
}

void render_timeline(FILE *out, const job *whole, const char *gaps)
{
    timeline self = {.out = out, .whole = whole, .start = find_start(whole)};
    fputs("{\"traceEvents\":[", out);
    for (size_t i = 0; i < whole->process_count; i++) {
        self.process = whole->processes[i];
        self.pid = i + 1;
        if (self.process->reports && self.process->reports->source != SOURCE_CARD)
            write_process(&self);
    }
    fprintf(out, "\n],\"displayTimeUnit\":\"ns\",\"otherData\":{\"unix_time\":%s,\"gaps\":[",
            words_decimal(self.start, SECOND).text);
    write_gaps(out, gaps);
    fputs("]}}\n", out);
}
