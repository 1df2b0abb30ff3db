/* The functions that the user has asked to be called on a failure, or for a rail. Any thread. */
#pragma once

#include <belay.h>
#include <pthread.h>

#include "progress/callbacks.h"

typedef struct listeners {
    belay_comm *comm;
    pthread_mutex_t lock;
    const belay_failure *failure;
    list_node for_failure;
    list_node for_rails;
    int queued;
    bool is_calling;
    bool is_closed;
} listeners;

void listeners_init(listeners *listeners, belay_comm *comm);
belay_status listeners_add_failure(listeners *listeners, belay_failure_fn fn, void *arg);
belay_status listeners_add_rail(listeners *listeners, belay_rail_fn fn, void *arg);

/* They only queue the calls. */
void listeners_tell_failure(listeners *listeners, const belay_failure *failure);
void listeners_tell_rail(listeners *listeners, const belay_rail_event *event);

/* No call starts afterwards. */
void listeners_close(listeners *listeners);
/* The same, but it gives false while calls are still to finish, other than `excused`. */
bool listeners_try_close(listeners *listeners, callback_turn excused);
