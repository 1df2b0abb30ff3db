/* The one way down. A scope holds a communicator's failure record and the parts that must stop:
 *
 *     running --abort_fail or abort_close--> halted --> quiet --abort_reclaim--> reclaimed
 *
 * While it is tentative, the user knows of no failure, and a reclaimed scope may run again.
 * Any thread, with or without the engine lock. A scope is never freed. */
#pragma once

#include <belay.h>
#include <pthread.h>
#include <stdatomic.h>

#include "util/list.h"

#define FAILURE_MESSAGE_MAX 400

typedef struct abort_part abort_part;

/* Any of the three may be NULL. */
struct abort_part {
    /* Runs once, on whichever thread halts, which may hold the engine lock. It takes microseconds:
     * set a word, wake a thread. failure is NULL for an orderly close. It must not call back into
     * the scope, except abort_failure and abort_is_halted. */
    void (*halt)(abort_part *part, const belay_failure *failure);
    /* After the halt: has it stopped touching the user's buffers? Called on the control loop. */
    bool (*is_quiet)(abort_part *part);
    /* Frees it, on a worker, once the engine is stopped; parts go in reverse order. May block. */
    void (*reclaim)(abort_part *part);
    list_node node;
};

typedef struct abort_scope {
    pthread_mutex_t lock;
    list_node parts;
    atomic_bool halted;
    atomic_bool is_tentative;
    _Atomic(const belay_failure *) failure;
    _Atomic uint64_t first_unfinished; /* the ledger keeps it current, for the record */
    belay_failure record;
    char message[FAILURE_MESSAGE_MAX];
} abort_scope;

void abort_init(abort_scope *scope);
/* A part that is added to a halted scope is halted at once. */
void abort_add(abort_scope *scope, abort_part *part);
/* For a part that frees itself. Its halt is not running, and will not run, once this returns. */
void abort_remove(abort_scope *scope, abort_part *part);

/* Records the failure and halts every part. The first caller wins and gets true. The message names
 * ranks by number, since peers repeat it word for word. */
bool abort_fail(abort_scope *scope, belay_status cause, int rank, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* Halts every part with no failure; none can be recorded afterwards. */
void abort_close(abort_scope *scope);

/* Ends the tentative time, and says whether it was one. A failure of that time gives way to `last`,
 * unless that is NULL. */
bool abort_settle(abort_scope *scope, const belay_failure *last);
/* After abort_reclaim: makes it run again, if it is still tentative. */
void abort_retry(abort_scope *scope);

bool abort_is_quiet(abort_scope *scope);
void abort_reclaim(abort_scope *scope);

/* Set before any part is halted. */
static inline const belay_failure *abort_failure(const abort_scope *scope)
{
    return atomic_load_explicit(&scope->failure, memory_order_acquire);
}

/* The failure as the user may see it. */
static inline const belay_failure *abort_final_failure(const abort_scope *scope)
{
    return atomic_load(&scope->is_tentative) ? NULL : abort_failure(scope);
}

static inline bool abort_is_halted(const abort_scope *scope)
{
    return atomic_load_explicit(&scope->halted, memory_order_acquire);
}
