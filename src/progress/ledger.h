/* A communicator's posted operations, their order and their deadlines.
 *
 * Host and device operations share one numbering, and wait in a queue each. An executor works on
 * the head of its queue and finishes it; it never ends a token with an error. When the scope fails,
 * the ledger ends every pending token, so an executor must not touch an operation once
 * abort_is_halted has been true at the start of its poll.
 *
 * The first half needs the engine lock. The second is for the watchdog, and takes no lock. */
#pragma once

#include "abort/abort.h"
#include "progress/engine.h"
#include "progress/signature.h"

typedef enum ledger_queue {
    QUEUE_HOST,
    QUEUE_DEVICE,
    QUEUE_COUNT
} ledger_queue;

typedef enum op_stage {
    STAGE_RUNNING,
    STAGE_BEHIND_STREAM /* its kernel has not started: the stream is busy with earlier work */
} op_stage;

typedef struct posted_op {
    uint64_t number;
    op_signature signature;
    const void *send;
    void *recv;
    nanos timeout;
    struct request *request;
} posted_op;

typedef struct ledger ledger;

/* The watchdog has this long after a deadline to say why; then the ledger fails the scope itself.
 */
#define LEDGER_DIAGNOSIS_TIME (70 * MILLISECOND)

/* Takes no lock. The scope reclaims it. */
belay_status ledger_new(abort_scope *scope, int rank, int max_in_flight, ledger **made);
/* Add it to the engine after the executors, so that data is read before a deadline fires. */
engine_part *ledger_part(ledger *ledger);

bool ledger_has_room(const ledger *ledger);
/* Numbers the operation and queues a copy of it. */
const posted_op *ledger_post(ledger *ledger, const posted_op *op, nanos now);
/* NULL if the queue is empty. */
const posted_op *ledger_head(const ledger *ledger, ledger_queue queue);
/* Ends the head's token OK, and starts the clock of the next. */
void ledger_finish(ledger *ledger, ledger_queue queue, nanos now);
/* The head's kernel has started: its clock starts again. */
void ledger_note_started(ledger *ledger, ledger_queue queue, nanos now);
/* The rank that the head is waiting for, or -1. It is cheap, and only a hint for the diagnosis. */
void ledger_note_waiting(ledger *ledger, ledger_queue queue, int peer);

/* ---- Any thread ---- */

typedef struct ledger_view {
    uint64_t number;
    op_signature signature;
    op_stage stage;
    int waiting_for;
    nanos since;    /* when its clock started */
    nanos deadline; /* may be NANOS_NEVER or later */
} ledger_view;

/* A consistent picture of a queue's head; false if it is empty, or is changing just now. */
bool ledger_view_head(const ledger *ledger, ledger_queue queue, ledger_view *view);
uint64_t ledger_posted(const ledger *ledger);
/* The first operation that has not ended OK. */
uint64_t ledger_finished(const ledger *ledger);
/* Has every token ended? */
bool ledger_is_empty(const ledger *ledger);
/* False if that operation has not been posted, or is too long ago: the last max_in_flight stay. */
bool ledger_signature(const ledger *ledger, uint64_t number, op_signature *signature);
/* The task is handed to the control loop when a deadline passes. NULL stops that. */
void ledger_on_overdue(ledger *ledger, loop_task *task);
