#include "inspect/report.h"

#include "inspect/words.h"
#include "link/roster.h"
#include "recorder/recorder.h"
#include "util/array.h"
#include "util/refusal.h"

/* Nine years of uptime and the year 2116: sums of a few such times cannot overflow. */
#define TIME_MAX ((nanos)1 << 58)
#define WALL_TIME_MAX ((nanos)1 << 62)
/* Room for a later release to keep more. */
#define OPS_MAX (64 * RECORDER_ENTRIES)
#define EVENTS_MAX (64 * JOURNAL_EVENTS)

/* ---- Writing ---- */

bool report_open(report_draft *draft, const process_record *process)
{
    *draft = (report_draft){0};
    draft->stream = open_memstream(&draft->bytes, &draft->size);
    if (!draft->stream)
        return false;
    report_head head = {.version = REPORT_VERSION};
    memcpy(head.magic, REPORT_MAGIC, sizeof head.magic);
    fwrite(&head, sizeof head, 1, draft->stream);
    report_add(draft, RECORD_PROCESS, process, sizeof *process);
    return true;
}

void report_add(report_draft *draft, record_type type, const void *record, size_t bytes)
{
    while (bytes && !((const char *)record)[bytes - 1])
        bytes--;
    record_frame frame = {type, (uint16_t)bytes};
    fwrite(&frame, sizeof frame, 1, draft->stream);
    fwrite(record, 1, bytes, draft->stream);
}

bool report_close(report_draft *draft)
{
    report_add(draft, RECORD_END, "", 0);
    return words_close(draft->stream, &draft->bytes);
}

/* ---- Reading ---- */

typedef union any_record {
    process_record process;
    comm_record comm;
    secret_key key;
    member_record member;
    wait_record wait;
    rail_record rail;
    op_record op;
    journal_event event;
} any_record;

typedef enum outcome {
    TAKEN,
    NONSENSE,
    SHORT_OF_MEMORY
} outcome;

#define CLEAN(text) words_clean(text, sizeof(text))
#define KEEP(items, count, item, most)                                                             \
    ((count) >= (size_t)(most)          ? NONSENSE                                                 \
     : array_append(items, count, item) ? TAKEN                                                    \
                                        : SHORT_OF_MEMORY)

static void bound_time(nanos *time)
{
    *time = nanos_min(nanos_max(*time, 0), TIME_MAX);
}

static void bound_rank(int32_t *rank, int size)
{
    if (*rank < 0 || *rank >= size)
        *rank = -1;
}

static void bound_label(op_label *label, int size)
{
    bound_rank(&label->root, size);
    label->on_stream = label->on_stream != 0;
}

static outcome take_comm(report *read, comm_record *comm)
{
    if (comm->rank < 0 || comm->rank >= comm->size || comm->size > RANKS_MAX)
        return NONSENSE;
    bound_rank(&comm->blamed, comm->size);
    bound_time(&comm->created_at);
    bound_time(&comm->ready_at);
    bound_time(&comm->failed_at);
    bound_time(&comm->called_at);
    bound_time(&comm->quiet_for);
    CLEAN(comm->host);
    CLEAN(comm->name);
    CLEAN(comm->text);
    return KEEP(read->comms, read->comm_count, &(comm_report){.is = *comm}, REPORT_COMMS_MAX);
}

static outcome take_event(report *read, journal_event *event)
{
    bound_time(&event->at);
    bound_rank(&event->rank, RANKS_MAX);
    bound_rank(&event->peer, RANKS_MAX);
    CLEAN(event->comm_name);
    CLEAN(event->text);
    return KEEP(read->events, read->event_count, event, EVENTS_MAX);
}

static outcome take_part(comm_report *comm, record_type type, any_record *record)
{
    switch (type) {
    case RECORD_KEY:
        comm->key = record->key;
        return TAKEN;
    case RECORD_MEMBER:
        CLEAN(record->member.host);
        return KEEP(comm->members, comm->member_count, &record->member, comm->is.size);
    case RECORD_WAIT:
        bound_label(&record->wait.label, comm->is.size);
        bound_time(&record->wait.age);
        record->wait.awaited &= all_ranks(comm->is.size);
        return KEEP(comm->waits, comm->wait_count, &record->wait, REPORT_WAITS_MAX);
    case RECORD_RAIL:
        CLEAN(record->rail.name);
        CLEAN(record->rail.transport);
        return KEEP(comm->rails, comm->rail_count, &record->rail, REPORT_RAILS_MAX);
    default:
        bound_label(&record->op.label, comm->is.size);
        bound_time(&record->op.posted_at);
        bound_time(&record->op.started_at);
        bound_time(&record->op.ended_at);
        return KEEP(comm->ops, comm->op_count, &record->op, OPS_MAX);
    }
}

static outcome take(report *read, record_type type, any_record *record)
{
    if (type == RECORD_COMM)
        return take_comm(read, &record->comm);
    if (type == RECORD_EVENT)
        return take_event(read, &record->event);
    if (type > RECORD_EVENT)
        return TAKEN;
    if (type < RECORD_COMM || !read->comm_count)
        return NONSENSE;
    return take_part(&read->comms[read->comm_count - 1], type, record);
}

typedef struct cursor {
    const char *at;
    size_t left;
} cursor;

/* 0 if the bytes end first. */
static record_type next_record(cursor *in, any_record *record)
{
    record_frame frame;
    if (in->left < sizeof frame)
        return 0;
    memcpy(&frame, in->at, sizeof frame);
    size_t whole = sizeof frame + frame.bytes;
    if (in->left < whole)
        return 0;
    memset(record, 0, sizeof *record);
    memcpy(record, in->at + sizeof frame,
           frame.bytes < sizeof *record ? frame.bytes : sizeof *record);
    *in = (cursor){in->at + whole, in->left - whole};
    return frame.type;
}

static belay_status read_start(cursor *in, process_record *process)
{
    report_head head;
    if (!in->left)
        return refuse(BELAY_ERR_INVALID, "is empty");
    if (memcmp(in->at, REPORT_MAGIC, in->left < sizeof head.magic ? in->left : sizeof head.magic) !=
        0)
        return refuse(BELAY_ERR_INVALID, "is not a dump of Belay's");
    if (in->left < sizeof head)
        return refuse(BELAY_ERR_INVALID, "is cut off before its first record");
    memcpy(&head, in->at, sizeof head);
    if (head.version != REPORT_VERSION)
        return refuse(BELAY_ERR_UNSUPPORTED, "has format version %u; this release reads version %d",
                      head.version, REPORT_VERSION);

    any_record first;
    *in = (cursor){in->at + sizeof head, in->left - sizeof head};
    if (next_record(in, &first) != RECORD_PROCESS)
        return refuse(BELAY_ERR_INVALID, "is cut off before its first record");
    *process = first.process;
    bound_time(&process->written_at);
    bound_rank(&process->launch_rank, RANKS_MAX);
    process->wall_time = nanos_min(nanos_max(process->wall_time, 0), WALL_TIME_MAX);
    return BELAY_OK;
}

belay_status report_read(const void *bytes, size_t size, report_source source, report *read)
{
    *read = (report){.source = source};
    cursor in = {bytes, size};
    belay_status status = read_start(&in, &read->process);
    if (status != BELAY_OK)
        return status;

    outcome last = TAKEN;
    while (last == TAKEN) {
        any_record record;
        record_type type = next_record(&in, &record);
        read->is_whole = type == RECORD_END;
        last = take(read, type, &record);
    }
    if (last != SHORT_OF_MEMORY)
        return BELAY_OK;
    report_free(read);
    return refuse(BELAY_ERR_NO_MEMORY, "does not fit in memory");
}

void report_free(report *read)
{
    for (size_t i = 0; i < read->comm_count; i++) {
        free(read->comms[i].members);
        free(read->comms[i].waits);
        free(read->comms[i].rails);
        free(read->comms[i].ops);
    }
    free(read->comms);
    free(read->events);
    *read = (report){0};
}

bool report_has_moved_on(const report *read, nanos since)
{
    for (size_t i = 0; i < read->comm_count; i++)
        if (read->comms[i].is.ready_at > since)
            return true;
    return false;
}

bool comm_records_match(const comm_record *a, const comm_record *b)
{
    if (a->size != b->size)
        return false;
    if (a->id && b->id)
        return a->id == b->id;
    /* One root serves many creates, and then many jobs. */
    return !a->ready_at && !b->ready_at && a->meeting_id == b->meeting_id;
}

/* ---- Piles ---- */

bool pile_add(report_pile *pile, report *read)
{
    if (array_append(pile->reports, pile->count, read))
        return true;
    report_free(read);
    return false;
}

void pile_free(report_pile *pile)
{
    for (size_t i = 0; i < pile->count; i++)
        report_free(&pile->reports[i]);
    free(pile->reports);
    free(pile->closed_doors);
    free(pile->mute_doors);
    *pile = (report_pile){0};
}

bool doors_contain(const board_address *doors, size_t count, const board_address *door)
{
    for (size_t i = 0; i < count; i++)
        if (memcmp(doors[i].nonce, door->nonce, sizeof door->nonce) == 0)
            return true;
    return false;
}
