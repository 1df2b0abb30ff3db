/* A communicator's posted operations, their order and their deadlines.
 *
 * Collectives share one numbering, and wait in one queue for the host and one for the device. Sends
 * and receives have a queue for each place, direction and peer. Only the clock of a queue's head
 * runs, but for QUEUE_UNDER_WAY. An executor finishes operations; it never ends a token with an
 * error. When the scope fails, the ledger ends every pending token, so an executor must not touch
 * an operation once abort_is_halted has been true at the start of its poll.
 *
 * The first half needs the engine lock. The second is for the watchdog, and takes no lock. */
#pragma once

#include "abort/abort.h"
#include "progress/engine.h"
#include "progress/signature.h"
#include "recorder/recorder.h"

typedef int ledger_queue;

enum {
    QUEUE_HOST,
    QUEUE_DEVICE,
    QUEUE_REPLAY,    /* holds no token: see ledger_show_replay */
    QUEUE_PUTS,      /* on the host */
    QUEUE_UNSTARTED, /* puts and waits on streams, until they start */
    QUEUE_UNDER_WAY, /* then they are here, with the host's waits: each has a clock; by deadline */
    QUEUE_FIRST_TRANSFER
};

static inline ledger_queue ledger_transfer_queue(bool on_stream, op_kind kind, int peer)
{
    return QUEUE_FIRST_TRANSFER + 4 * peer + 2 * on_stream + (kind == OP_RECV);
}

/* The queues of collectives are the first. */
#define COLLECTIVE_QUEUES QUEUE_REPLAY

static inline int ledger_queue_count(int size)
{
    return QUEUE_FIRST_TRANSFER + 4 * size;
}

/* Each has a max_in_flight of its own. */
typedef enum op_class {
    CLASS_COLLECTIVE,
    CLASS_SEND,
    CLASS_RECV,
    CLASS_PUT,
    CLASS_WAIT,
    CLASS_COUNT
} op_class;

static inline op_class ledger_class(const op_signature *signature)
{
    /* From OP_SEND on, each kind is a class. */
    return signature->kind < OP_SEND ? CLASS_COLLECTIVE : CLASS_SEND + signature->kind - OP_SEND;
}

typedef enum op_stage {
    STAGE_RUNNING,
    STAGE_BEHIND_STREAM /* its kernel has not started: the stream is busy with earlier work */
} op_stage;

/* A segment of an alltoallv, in bytes. */
typedef struct op_extent {
    uint64_t offset;
    uint64_t bytes;
} op_extent;

/* Only for a put or a wait. */
typedef struct op_target {
    belay_window *window;
    uint64_t offset;
    bool is_next; /* its count is added to those of such waits before it, once it is accepted */
} op_target;

typedef struct posted_op {
    uint64_t number;
    op_signature signature;
    const void *send;
    void *recv;
    /* For an alltoallv: send's segment for each rank, then recv's. The ledger frees it. */
    op_extent *extents;
    uint64_t scalar;           /* one element, in the low bytes */
    const void *device_scalar; /* instead, unless NULL */
    op_target target;
    void *stream;
    nanos timeout;
    struct request *request;
} posted_op;

typedef struct ledger ledger;

/* The watchdog has this long after a deadline to say why; then the ledger fails the scope itself.
 */
#define LEDGER_DIAGNOSIS_TIME (70 * MILLISECOND)

/* Takes no lock. The scope reclaims it. */
belay_status ledger_new(abort_scope *scope, int rank, int size, int max_in_flight, ledger **made);
/* Add it to the engine after the executors, so that data is read before a deadline fires. */
engine_part *ledger_part(ledger *ledger);

/* How many more of that class may be posted. */
size_t ledger_room(const ledger *ledger, op_class class_of_op);
/* Numbers the operation and queues a copy of it, which stays in place until it ends. There must be
 * room for it. */
const posted_op *ledger_post(ledger *ledger, const posted_op *op, nanos now);
/* NULL if the queue is empty. */
const posted_op *ledger_head(const ledger *ledger, ledger_queue queue);
bool ledger_is_head(const ledger *ledger, const posted_op *op);
/* The one behind it in its queue, or NULL. */
const posted_op *ledger_next(const ledger *ledger, const posted_op *op);
/* NANOS_NEVER or later while its clock does not run. */
nanos ledger_deadline(const ledger *ledger, const posted_op *op);
/* A bit for each peer to which a host send, or from which a host receive, is pending. */
uint64_t ledger_host_transfers(const ledger *ledger, op_kind kind);
/* Ends its token OK. It need not be a head; if it is, the clock of the next starts. */
void ledger_finish(ledger *ledger, const posted_op *op, nanos now);
/* Its kernel has started. If it is a head, and this is news, its clock starts again. */
void ledger_note_started(ledger *ledger, const posted_op *op, nanos now);
/* The rank that it is waiting for, or -1. It is cheap, and only a hint for the diagnosis. */
void ledger_note_waiting(ledger *ledger, const posted_op *op, int peer);
/* Another hint: of the copy engine's `copies` for it, number `copy`, from 1, is the first that has
 * not finished. With 0 copies there is none. */
void ledger_note_copy(ledger *ledger, const posted_op *op, unsigned copy, unsigned copies);

/* A graph's replay of a captured operation that is running now. */
typedef struct replay {
    op_signature signature;
    uint64_t number; /* how many replays of it came before */
    int waiting_for;
    nanos since;
    nanos timeout;
} replay;

/* Makes it the head of QUEUE_REPLAY, with a deadline like any other; NULL: none runs. It may be
 * called in every pass. The ledger is not empty while one is shown, until the scope halts. */
void ledger_show_replay(ledger *ledger, const replay *running);

/* ---- Any thread ---- */

typedef struct ledger_view {
    uint64_t number;
    op_signature signature;
    op_stage stage;
    int waiting_for;
    unsigned copy;
    unsigned copies;
    nanos since;    /* when its clock started */
    nanos deadline; /* may be NANOS_NEVER or later */
} ledger_view;

/* A consistent picture of a queue's head; false if it is empty, or is changing just now. */
bool ledger_view_head(const ledger *ledger, ledger_queue queue, ledger_view *view);
/* How many collectives have been posted, and the first that has not ended OK. */
uint64_t ledger_posted(const ledger *ledger);
uint64_t ledger_finished(const ledger *ledger);
/* The same for one queue of sends or receives. */
uint64_t ledger_transfers_posted(const ledger *ledger, ledger_queue queue);
uint64_t ledger_transfers_finished(const ledger *ledger, ledger_queue queue);
/* Has every token ended? */
bool ledger_is_empty(const ledger *ledger);
/* False if that collective has not been posted, or is too long ago: the last max_in_flight stay. */
bool ledger_signature(const ledger *ledger, uint64_t number, op_signature *signature);
/* Its last operations, pending ones included. */
const recorder *ledger_recorder(const ledger *ledger);
/* The task is handed to the control loop when a deadline passes. NULL stops that. */
void ledger_on_overdue(ledger *ledger, loop_task *task);
