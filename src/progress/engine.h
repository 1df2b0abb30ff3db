/* A communicator's data path: its parts, its descriptors, and the lock that guards them.
 *
 * Whoever holds the lock may make a pass, which polls every part once. Callers do so in belay_test
 * and belay_wait, which saves a thread hop; the progress loop does whenever no caller is at it. It
 * spins briefly after a pass that moved something, then sleeps until a descriptor, a part's alarm
 * or engine_wake. Descriptors sit in an epoll set of the engine's own, which the loop watches as
 * one, so that callers can poll sockets without running libevent. An engine is never freed. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "progress/loop.h"

typedef struct engine_part engine_part;

/* Both run with the lock held, also after a halt. */
struct engine_part {
    /* Does a bounded amount of work, 200 us or so. True if data moved, so that it pays to spin. */
    bool (*poll)(engine_part *part, nanos now);
    /* The loop is about to sleep: arm any doorbell, and say by when to poll again. A time that is
     * not after `now` means at once; NANOS_NEVER, no alarm. May be NULL. */
    nanos (*rest)(engine_part *part, nanos now);
    list_node node;
};

typedef struct engine_watch {
    /* With the lock held, before the parts are polled. Level-triggered; events are EPOLLIN and so
     * on. It may remove any watch. */
    void (*ready)(struct engine_watch *watch, uint32_t events);
    /* Set for a descriptor that only wakes a sleeper: spinning passes then save the system call. */
    bool is_doorbell;
    int fd;
} engine_watch;

struct epoll_event;

typedef struct engine {
    pthread_mutex_t lock;
    atomic_int lock_waiters;
    list_node parts;
    int epoll_fd;
    int sockets;               /* watches that are not doorbells */
    struct epoll_event *batch; /* the events being handed out */
    int batch_size;
    atomic_bool stopped;
    _Atomic nanos active_at;       /* the last post, or pass that moved data */
    _Atomic nanos helped_at;       /* a caller's last pass */
    _Atomic nanos attended_at;     /* the last of those that closely followed another */
    _Atomic nanos loop_returns_at; /* when the loop will next look, with no further wake */
    _Atomic(loop_task *) on_stopped;
    nanos loop_moved_at; /* or was summoned */

    /* The progress loop's own. */
    loop_task visit;
    _Atomic(struct engine_events *) events;
} engine;

/* Makes it safe to lock, wake, help and stop. */
void engine_init(engine *engine);
/* Any thread, before the first part or watch is added; again only after a stop has ended. Stop it
 * also if this fails. */
belay_status engine_open(engine *engine);
/* Any thread. Forgets the parts and watches, then hands `done` to the control loop. */
void engine_stop(engine *engine, loop_task *done);

void engine_lock(engine *engine);
void engine_unlock(engine *engine);

/* With the lock held. Parts are polled in the order in which they were added. */
void engine_add(engine *engine, engine_part *part);
belay_status engine_watch_add(engine *engine, engine_watch *watch, int fd, uint32_t events);
void engine_watch_change(engine *engine, engine_watch *watch, uint32_t events);
/* Before closing the descriptor. Harmless on a stopped engine, where no lock is needed. */
void engine_watch_remove(engine *engine, engine_watch *watch);
bool engine_pass(engine *engine, nanos now);

/* Any thread, no lock: the loop makes a pass at once. */
void engine_wake(engine *engine);
/* After a post: someone makes a pass soon. That is the loop, unless callers are attending. */
void engine_nudge(engine *engine, nanos now);
/* The same, with the lock held, after a post whose caller is likely to wait elsewhere, such as in
 * CUDA: the loop comes and spins, also if that caller has just been attending. */
void engine_summon(engine *engine, nanos now);
/* After a post that can wait: the loop makes a pass within a millisecond. */
void engine_nudge_lazily(engine *engine, nanos now);
/* Counts a caller's own pass as engine_help does. True if it closely follows the last. */
bool engine_attend(engine *engine, nanos now);
/* A caller's pass, under a try-lock; the loop stands back while these keep coming. Returns how long
 * ago the engine was last active. */
nanos engine_help(engine *engine);
/* The caller stops helping and goes to sleep. */
void engine_hand_over(engine *engine);
