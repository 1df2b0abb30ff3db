/* The thread that runs the user's functions: one at a time, failures first, with no lock held.
 * Any thread. */
#pragma once

#include <belay.h>

#include "util/list.h"

typedef enum callback_priority {
    CALLBACK_FAILURE,
    CALLBACK_OTHER,
    CALLBACK_PRIORITIES
} callback_priority;

/* Lives in its owner, so that queueing cannot fail. `run` may free it. */
typedef struct callback {
    void (*run)(struct callback *callback);
    list_node node;
} callback;

/* Starts the thread if it is not running. */
belay_status callbacks_start(void);
/* At exit: no callback starts afterwards. Takes no lock. */
void callbacks_stop(void);
void callback_queue(callback *callback, callback_priority priority);

/* Stands for one run of one callback. */
typedef uint64_t callback_turn;

/* The callback that the caller is in; 0 if it is in none. */
callback_turn callback_own_turn(void);
bool callback_is_running(callback_turn turn);
