#include "progress/engine.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "progress/spin.h"
#include "util/fd.h"
#include "util/refusal.h"

/* The loop spins for this long after data last moved, in slices that let other engines in. */
#define SPIN_TIME (200 * MICROSECOND)
#define SPIN_SLICE (30 * MICROSECOND)
/* A caller attends if its passes are this close together. One that computes between them does not:
 * it wants the loop to move the data meanwhile. */
#define ATTENDING_GAP (20 * MICROSECOND)
#define ATTENDANCE_LASTS (400 * MICROSECOND)
/* How often the loop checks that a caller still attends. */
#define NAP MILLISECOND
#define BATCH_MAX 32

typedef struct engine_events {
    struct event readable;
    struct event alarm;
} engine_events;

static nanos peek(const _Atomic nanos *time)
{
    return atomic_load_explicit(time, memory_order_relaxed);
}

static void note(_Atomic nanos *time, nanos value)
{
    atomic_store_explicit(time, value, memory_order_relaxed);
}

/* ---- Parts, watches and passes ---- */

void engine_lock(engine *engine)
{
    if (pthread_mutex_trylock(&engine->lock) == 0)
        return;
    atomic_fetch_add(&engine->lock_waiters, 1);
    pthread_mutex_lock(&engine->lock);
    atomic_fetch_sub(&engine->lock_waiters, 1);
}

/* Spinners give way, or a post could wait for the lock for as long as data flows. */
static bool try_lock(engine *engine)
{
    return atomic_load_explicit(&engine->lock_waiters, memory_order_relaxed) == 0 &&
           pthread_mutex_trylock(&engine->lock) == 0;
}

void engine_unlock(engine *engine)
{
    pthread_mutex_unlock(&engine->lock);
}

void engine_add(engine *engine, engine_part *part)
{
    list_append(&engine->parts, &part->node);
}

belay_status engine_watch_add(engine *engine, engine_watch *watch, int fd, uint32_t events)
{
    struct epoll_event interest = {.events = events, .data.ptr = watch};
    watch->fd = fd;
    if (epoll_ctl(engine->epoll_fd, EPOLL_CTL_ADD, fd, &interest) != 0)
        return refuse_errno("watch a descriptor");
    engine->sockets += !watch->is_doorbell;
    return BELAY_OK;
}

void engine_watch_change(engine *engine, engine_watch *watch, uint32_t events)
{
    struct epoll_event interest = {.events = events, .data.ptr = watch};
    epoll_ctl(engine->epoll_fd, EPOLL_CTL_MOD, watch->fd, &interest);
}

void engine_watch_remove(engine *engine, engine_watch *watch)
{
    if (engine->stopped || epoll_ctl(engine->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL) != 0)
        return;
    engine->sockets -= !watch->is_doorbell;
    for (int i = 0; i < engine->batch_size; i++)
        if (engine->batch[i].data.ptr == watch)
            engine->batch[i].data.ptr = NULL;
}

static bool serve_watches(engine *engine)
{
    struct epoll_event batch[BATCH_MAX];
    engine->batch = batch;
    engine->batch_size = epoll_wait(engine->epoll_fd, batch, BATCH_MAX, 0);
    bool any = engine->batch_size > 0;
    for (int i = 0; i < engine->batch_size; i++) {
        engine_watch *watch = batch[i].data.ptr;
        if (watch)
            watch->ready(watch, batch[i].events);
    }
    engine->batch = NULL;
    engine->batch_size = 0;
    return any;
}

static bool pass(engine *engine, nanos now, bool with_doorbells)
{
    if (engine->stopped)
        return false;

    bool moved = (with_doorbells || engine->sockets > 0) && serve_watches(engine);
    list_each (node, &engine->parts) {
        engine_part *part = container_of(node, engine_part, node);
        moved |= part->poll(part, now);
    }
    if (moved)
        note(&engine->active_at, now);
    return moved;
}

bool engine_pass(engine *engine, nanos now)
{
    return pass(engine, now, false);
}

/* ---- The loop's side ---- */

static bool is_attended(const engine *engine, nanos now)
{
    return now - peek(&engine->attended_at) < ATTENDANCE_LASTS;
}

static void come_back(engine *engine, nanos delay, bool when_readable)
{
    engine_events *events = engine->events;
    if (when_readable)
        event_add(&events->readable, NULL);
    else
        event_del(&events->readable);

    struct timeval timeout = clock_timeval(delay);
    if (delay < NANOS_NEVER / 2)
        evtimer_add(&events->alarm, &timeout);
    else
        evtimer_del(&events->alarm);
}

/* With the lock held, so that a post sees either an awake loop or the time of its return. */
static void rest(engine *engine, nanos now)
{
    nanos alarm = NANOS_NEVER;
    list_each (node, &engine->parts) {
        engine_part *part = container_of(node, engine_part, node);
        if (part->rest)
            alarm = nanos_min(alarm, part->rest(part, now));
    }
    note(&engine->loop_returns_at, alarm);
    come_back(engine, alarm - now, true);
}

/* Returns false once the loop has gone to rest. */
static bool take_turn(engine *engine, nanos now, bool is_first)
{
    bool moved = false;
    if (try_lock(engine)) {
        moved = pass(engine, now, is_first);
        if (moved)
            engine->loop_moved_at = clock_now();
        bool is_idle = !moved && !is_attended(engine, now) &&
                       (now - engine->loop_moved_at > SPIN_TIME || spin_is_crowded());
        if (is_idle)
            rest(engine, now);
        engine_unlock(engine);
        if (is_idle)
            return false;
    }
    if (!moved && !is_attended(engine, now))
        spin_yield();
    return true;
}

static void serve(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    engine *engine = arg;
    note(&engine->loop_returns_at, 0);
    nanos slice_end = clock_raw() + SPIN_SLICE;
    for (bool is_first = true; take_turn(engine, clock_now(), is_first); is_first = false) {
        nanos now = clock_now();
        if (is_attended(engine, now)) {
            note(&engine->loop_returns_at, now + NAP);
            come_back(engine, NAP, false);
            return;
        }
        if (clock_raw() > slice_end) {
            come_back(engine, 0, event_pending(&engine->events->readable, EV_READ, NULL));
            return;
        }
    }
}

static void stop(engine *engine, loop_task *done)
{
    engine_lock(engine);
    /* A post that raced with the halt has its token ended here. */
    pass(engine, clock_now(), false);
    engine->stopped = true;
    engine->sockets = 0;
    list_init(&engine->parts);
    engine_events *events = atomic_exchange(&engine->events, NULL);
    if (events) {
        event_del(&events->readable);
        event_del(&events->alarm);
        free(events);
    }
    fd_close(&engine->epoll_fd);
    engine_unlock(engine);
    loop_call(LOOP_CONTROL, done);
}

static void visit(loop_task *task)
{
    engine *engine = container_of(task, struct engine, visit);
    loop_task *done = atomic_exchange(&engine->on_stopped, NULL);
    if (done)
        stop(engine, done);
    else if (engine->events)
        serve(-1, 0, engine);
}

void engine_init(engine *engine)
{
    *engine = (struct engine){.lock = PTHREAD_MUTEX_INITIALIZER,
                              .epoll_fd = -1,
                              .loop_returns_at = NANOS_NEVER,
                              .visit.run = visit};
    list_init(&engine->parts);
}

belay_status engine_open(engine *engine)
{
    engine->epoll_fd = fd_adopt(epoll_create1(EPOLL_CLOEXEC));
    if (engine->epoll_fd < 0)
        return refuse_errno("make an epoll set");
    engine_events *events = malloc(sizeof *events);
    if (!events)
        return refuse_errno("allocate the progress engine");

    struct event_base *base = loop_base(LOOP_PROGRESS);
    event_assign(&events->readable, base, engine->epoll_fd, EV_READ | EV_PERSIST, serve, engine);
    evtimer_assign(&events->alarm, base, serve, engine);
    note(&engine->loop_returns_at, NANOS_NEVER);
    engine->stopped = false;
    engine->events = events;
    return BELAY_OK;
}

void engine_stop(engine *engine, loop_task *done)
{
    atomic_store(&engine->on_stopped, done);
    engine_wake(engine);
}

/* ---- The callers' side ---- */

void engine_wake(engine *engine)
{
    loop_call(LOOP_PROGRESS, &engine->visit);
}

static void wake_unless_back_by(engine *engine, nanos time)
{
    if (peek(&engine->loop_returns_at) <= time)
        return;
    /* Spares later callers the wake. The loop overwrites it during the visit that follows. */
    note(&engine->loop_returns_at, 0);
    engine_wake(engine);
}

void engine_nudge(engine *engine, nanos now)
{
    note(&engine->active_at, now);
    wake_unless_back_by(engine, is_attended(engine, now) ? now + 2 * NAP : now);
}

void engine_summon(engine *engine, nanos now)
{
    note(&engine->attended_at, 0);
    engine->loop_moved_at = now;
    engine_nudge(engine, now);
}

void engine_nudge_lazily(engine *engine, nanos now)
{
    note(&engine->active_at, now);
    wake_unless_back_by(engine, now + 2 * NAP);
}

bool engine_attend(engine *engine, nanos now)
{
    bool is_attending = now - peek(&engine->helped_at) < ATTENDING_GAP;
    if (is_attending)
        note(&engine->attended_at, now);
    note(&engine->helped_at, now);
    return is_attending;
}

nanos engine_help(engine *engine)
{
    nanos now = clock_now();
    bool is_attending = engine_attend(engine, now);
    if (try_lock(engine)) {
        bool moved = pass(engine, now, false);
        engine_unlock(engine);
        if (moved) {
            now = clock_now();
            note(&engine->active_at, now);
            if (is_attending)
                note(&engine->attended_at, now);
        }
        /* The pass may have disarmed a doorbell or started a timer. */
        wake_unless_back_by(engine, now + 2 * NAP);
    }
    note(&engine->helped_at, now);
    return now - peek(&engine->active_at);
}

void engine_hand_over(engine *engine)
{
    note(&engine->attended_at, 0);
    engine_wake(engine);
}
