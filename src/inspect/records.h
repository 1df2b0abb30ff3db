/* The format in which a process describes itself: on its cards, in its answers and in its dumps.
 *
 *     head, PROCESS, {COMM, [KEY], MEMBER..., WAIT..., RAIL..., OP...}..., EVENT..., END
 *
 * Dumps are kept, so this is for ever. Numbers are little-endian. A record is its frame and the
 * bytes of its struct, less any zeros at the end. A reader fills a short record with zeros, ignores
 * the rest of a long one, and skips types that it does not know: so add fields at the end, or new
 * types, and raise the version only if an older reader would be misled. */
#pragma once

#include "recorder/journal.h"
#include "transport/address.h"

#define REPORT_MAGIC "BELAYREC"
#define REPORT_VERSION 1

typedef struct report_head {
    char magic[8];
    uint32_t version;
} report_head;

typedef enum record_type {
    RECORD_END = 1,
    RECORD_PROCESS = 2,
    RECORD_COMM = 3,
    RECORD_KEY = 4, /* a secret_key; on cards only */
    RECORD_MEMBER = 5,
    RECORD_WAIT = 6,
    RECORD_RAIL = 7,
    RECORD_OP = 8,
    RECORD_EVENT = 9 /* a journal_event */
} record_type;

typedef struct record_frame {
    uint16_t type;
    uint16_t bytes;
} record_frame;

/* Times named `_at` are on the process's clock_raw, and 0 for "not yet". */
typedef struct process_record {
    uint64_t id;        /* random, since a pid means nothing on another host */
    uint64_t clock_id;  /* the same for processes whose clock_raw is the same */
    uint64_t launch_id; /* the same for the ranks that one launcher has started here; or 0 */
    nanos written_at;
    nanos wall_time; /* CLOCK_REALTIME at that moment */
    int32_t pid;
    int32_t launch_rank; /* -1 without a launcher */
} process_record;

/* One rank of one communicator. */
typedef struct comm_record {
    uint64_t id;         /* the same at every rank; 0 until the ranks have met */
    uint64_t meeting_id; /* stands for the place where they meet */
    uint64_t posted;     /* collectives */
    uint64_t finished;
    uint64_t decisions; /* calls of agree, shrink and grow */
    uint64_t left;      /* bits by rank: those that have said goodbye */
    nanos created_at;
    nanos ready_at;
    nanos failed_at;
    nanos called_at; /* the last post, decision or create */
    nanos quiet_for; /* since data last moved */
    int32_t rank;
    int32_t size;
    int32_t cause;      /* of the failure */
    int32_t blamed;     /* by it; -1: nobody */
    board_address door; /* port 0: not open yet */
    uint8_t shares_key; /* with the communicator through which the process was asked */
    uint8_t unused[5];
    char host[64];
    char name[64];
    char text[400]; /* the failure, or what create is waiting for */
} comm_record;

#define MEMBER_ADDRESSES_MAX 16

/* There is one for each rank, in order, once the ranks have met. */
typedef struct member_record {
    /* How many the reporting rank has posted to and from it, on the host and on streams. */
    uint64_t sends[2];
    uint64_t receives[2];
    int32_t pid;
    board_address door;
    uint8_t is_near;       /* on the reporter's machine */
    uint8_t launch_number; /* its launch_rank + 1 */
    char host[64];
    ip_address addresses[MEMBER_ADDRESSES_MAX]; /* up to one of version 0 */
} member_record;

/* Calls that are not in the ledger. The kinds below them are those of op_kind. */
enum {
    LABEL_CREATE = 128,
    LABEL_AGREE = 129,
    LABEL_SHRINK = 130,
    LABEL_GROW = 131
};

/* An op_signature, free of its bit fields, with the operation's whole number. */
typedef struct op_label {
    uint64_t number;
    uint64_t count;
    uint32_t short_number;
    int32_t root;
    uint8_t kind;
    uint8_t dtype;
    uint8_t redop;
    uint8_t on_stream;
    uint8_t is_captured;
    uint8_t wraps;
    uint8_t unused[2];
} op_label;

/* A call that is next in its line, and has not ended. */
typedef struct wait_record {
    op_label label;
    nanos age;
    uint64_t awaited; /* bits by rank: whom it waits for, as far as the rank itself can tell */
    uint8_t is_behind_stream;
    uint8_t has_attendance; /* for create: the ranks that are not awaited are waiting too */
    uint8_t unused[6];
} wait_record;

/* The rails that leave by one NIC. Each set has a bit for each peer. */
typedef struct rail_record {
    uint64_t up;
    uint64_t lost;     /* down, or held down, after it had worked */
    uint64_t never_up; /* it has been tried, and has passed no handshake */
    uint64_t failovers;
    uint64_t bytes_sent;
    uint64_t bytes_received;
    char transport[8];
    char name[64];
    uint8_t is_unplugged; /* the reporter sees its own NIC down, or without a carrier */
    uint8_t unused[7];
} rail_record;

typedef struct op_record {
    op_label label;
    uint64_t serial; /* counts this rank's operations of all kinds, from 1 */
    nanos posted_at;
    nanos started_at;
    nanos ended_at;
    int32_t status;
    uint32_t unused;
} op_record;

_Static_assert(sizeof(report_head) == 12 && sizeof(process_record) == 48 &&
                   sizeof(comm_record) == 656 && sizeof(member_record) == 408 &&
                   sizeof(wait_record) == 56 && sizeof(rail_record) == 128 &&
                   sizeof(op_record) == 72 && sizeof(journal_event) == 504,
               "stored records keep their layout");
