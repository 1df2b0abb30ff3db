#include "progress/callbacks.h"

#include <pthread.h>
#include <stdatomic.h>

#include "util/refusal.h"
#include "util/thread.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t queued = PTHREAD_COND_INITIALIZER;
static list_node queues[CALLBACK_PRIORITIES];
static bool is_running;
static atomic_bool is_stopped;
static _Atomic callback_turn current_turn = 1;
static _Thread_local bool is_callback_thread;

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&queued, NULL);
    is_running = false;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static callback *wait_for_next(void)
{
    list_node *node = NULL;
    pthread_mutex_lock(&lock);
    for (;;) {
        for (int priority = 0; priority < CALLBACK_PRIORITIES && !node && !is_stopped; priority++)
            node = list_take(&queues[priority]);
        if (node)
            break;
        pthread_cond_wait(&queued, &lock);
    }
    pthread_mutex_unlock(&lock);
    return container_of(node, callback, node);
}

static void callbacks_main(void *arg)
{
    (void)arg;
    is_callback_thread = true;
    for (;;) {
        callback *next = wait_for_next();
        next->run(next);
        atomic_fetch_add(&current_turn, 1);
    }
}

belay_status callbacks_start(void)
{
    pthread_mutex_lock(&lock);
    if (!is_running) {
        for (int priority = 0; priority < CALLBACK_PRIORITIES; priority++)
            list_init(&queues[priority]);
        is_running = thread_start("belay-callbacks", callbacks_main, NULL);
    }
    belay_status status = is_running ? BELAY_OK : refuse_errno("start the callback thread");
    pthread_mutex_unlock(&lock);
    return status;
}

void callbacks_stop(void)
{
    atomic_store(&is_stopped, true);
}

void callback_queue(callback *callback, callback_priority priority)
{
    pthread_mutex_lock(&lock);
    list_append(&queues[priority], &callback->node);
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&queued);
}

callback_turn callback_own_turn(void)
{
    return is_callback_thread ? atomic_load(&current_turn) : 0;
}

bool callback_is_running(callback_turn turn)
{
    return turn == atomic_load(&current_turn);
}
