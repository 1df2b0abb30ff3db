#include "comm/listeners.h"

#include <stdio.h>
#include <stdlib.h>

#include "util/refusal.h"

/* A listener, or one call to it. A failure's listener is its own call, so telling cannot fail. */
typedef struct listener {
    callback callback;
    listeners *owner;
    belay_failure_fn on_failure;
    belay_rail_fn on_rail;
    void *arg;
} listener;

typedef struct rail_call {
    listener listener; /* first: both are freed alike */
    belay_rail_event event;
    char name[64];
    char message[300];
} rail_call;

void listeners_init(listeners *listeners, belay_comm *comm)
{
    *listeners = (struct listeners){.comm = comm, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&listeners->for_failure);
    list_init(&listeners->for_rails);
}

static void deliver(callback *callback)
{
    listener *call = container_of(callback, listener, callback);
    listeners *owner = call->owner;

    pthread_mutex_lock(&owner->lock);
    bool is_closed = owner->is_closed;
    owner->queued--;
    owner->is_calling = true;
    pthread_mutex_unlock(&owner->lock);

    if (!is_closed && call->on_failure)
        call->on_failure(owner->comm, owner->failure, call->arg);
    else if (!is_closed)
        call->on_rail(owner->comm, &container_of(call, rail_call, listener)->event, call->arg);
    free(call);

    pthread_mutex_lock(&owner->lock);
    owner->is_calling = false;
    pthread_mutex_unlock(&owner->lock);
}

static void queue(listener *call)
{
    call->owner->queued++;
    callback_queue(&call->callback, call->on_failure ? CALLBACK_FAILURE : CALLBACK_OTHER);
}

static belay_status add(listeners *listeners, belay_failure_fn on_failure, belay_rail_fn on_rail,
                        void *arg)
{
    if (!on_failure && !on_rail)
        return refuse(BELAY_ERR_INVALID, "fn is NULL");
    listener *added = malloc(sizeof *added);
    if (!added)
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a callback");
    *added = (listener){{.run = deliver}, listeners, on_failure, on_rail, arg};

    pthread_mutex_lock(&listeners->lock);
    bool is_closed = listeners->is_closed;
    if (is_closed)
        free(added);
    else if (on_failure && listeners->failure)
        queue(added);
    else
        list_append(on_failure ? &listeners->for_failure : &listeners->for_rails,
                    &added->callback.node);
    pthread_mutex_unlock(&listeners->lock);
    return is_closed ? refuse(BELAY_ERR_STALE, "the communicator is destroyed") : BELAY_OK;
}

belay_status listeners_add_failure(listeners *listeners, belay_failure_fn fn, void *arg)
{
    return add(listeners, fn, NULL, arg);
}

belay_status listeners_add_rail(listeners *listeners, belay_rail_fn fn, void *arg)
{
    return add(listeners, NULL, fn, arg);
}

static listener *take(list_node *list)
{
    list_node *node = list_take(list);
    return node ? container_of(node, listener, callback.node) : NULL;
}

void listeners_tell_failure(listeners *listeners, const belay_failure *failure)
{
    pthread_mutex_lock(&listeners->lock);
    listeners->failure = failure;
    for (listener *call; (call = take(&listeners->for_failure));)
        queue(call);
    pthread_mutex_unlock(&listeners->lock);
}

void listeners_tell_rail(listeners *listeners, const belay_rail_event *event)
{
    pthread_mutex_lock(&listeners->lock);
    list_each (node, &listeners->for_rails) {
        rail_call *call = malloc(sizeof *call);
        if (!call)
            break; /* The log and the counters still have it. */
        call->listener = *container_of(node, listener, callback.node);
        call->event = *event;
        call->event.name = call->name;
        call->event.message = call->message;
        snprintf(call->name, sizeof call->name, "%s", event->name);
        snprintf(call->message, sizeof call->message, "%s", event->message);
        queue(&call->listener);
    }
    pthread_mutex_unlock(&listeners->lock);
}

static void close_locked(listeners *listeners)
{
    listeners->is_closed = true;
    for (listener *unused;
         (unused = take(&listeners->for_failure)) || (unused = take(&listeners->for_rails));)
        free(unused);
}

void listeners_close(listeners *listeners)
{
    pthread_mutex_lock(&listeners->lock);
    close_locked(listeners);
    pthread_mutex_unlock(&listeners->lock);
}

bool listeners_try_close(listeners *listeners, callback_turn excused)
{
    pthread_mutex_lock(&listeners->lock);
    bool closes = !listeners->queued && (!listeners->is_calling || callback_is_running(excused));
    if (closes)
        close_locked(listeners);
    pthread_mutex_unlock(&listeners->lock);
    return closes;
}
