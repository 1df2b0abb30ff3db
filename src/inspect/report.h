/* Writes and reads the format of records.h. Reading is a pure function of the bytes, which may be
 * anything: what it gives is within bounds, and its text is printable UTF-8. Any thread. */
#pragma once

#include <belay.h>
#include <stdio.h>

#include "inspect/records.h"

/* A reader takes no more than this, and a writer gives no more. */
#define REPORT_BYTES_MAX ((size_t)128 << 20)
#define REPORT_COMMS_MAX 1024
#define REPORT_WAITS_MAX 1024
#define REPORT_RAILS_MAX 32

/* A report that is being written. Once closed, its bytes are the owner's to free. */
typedef struct report_draft {
    FILE *stream;
    char *bytes;
    size_t size;
} report_draft;

/* The draft stays in place until it is closed. False if memory is short. */
bool report_open(report_draft *draft, const process_record *process);
void report_add(report_draft *draft, record_type type, const void *record, size_t bytes);
/* False if memory was short at any point; there is then nothing to free. */
bool report_close(report_draft *draft);

typedef struct comm_report {
    comm_record is;
    secret_key key;
    member_record *members; /* `is.size` of them, or fewer */
    wait_record *waits;
    rail_record *rails;
    op_record *ops; /* oldest first */
    size_t member_count;
    size_t wait_count;
    size_t rail_count;
    size_t op_count;
} comm_report;

typedef enum report_source {
    SOURCE_CARD, /* says who it is, but not what it does */
    SOURCE_ANSWER,
    SOURCE_DUMP
} report_source;

typedef struct report {
    process_record process;
    report_source source;
    bool is_whole;   /* otherwise it was cut off or damaged, and this is what came before */
    bool is_stopped; /* a card's process */
    comm_report *comms;
    journal_event *events;
    size_t comm_count;
    size_t event_count;
} report;

/* A refusal says why nothing of it can be used, in words that follow a file's name. */
belay_status report_read(const void *bytes, size_t size, report_source source, report *read);
void report_free(report *read);

/* Has it made a communicator since then? A failure before that is one that it has got over. */
bool report_has_moved_on(const report *read, nanos since);
/* Are these ranks of one communicator? */
bool comm_records_match(const comm_record *a, const comm_record *b);

/* Reports, and the ranks that gave none. Zeroed, it is empty. */
typedef struct report_pile {
    report *reports;
    size_t count;
    board_address *closed_doors; /* every call there was refused */
    size_t closed_count;
    board_address *mute_doors; /* called, with no answer in time */
    size_t mute_count;
} report_pile;

/* Takes the report in any case. False if memory is short. */
bool pile_add(report_pile *pile, report *read);
void pile_free(report_pile *pile);
bool doors_contain(const board_address *doors, size_t count, const board_address *door);
