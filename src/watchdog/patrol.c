#include "watchdog/patrol.h"

#include <pthread.h>

#include "progress/loop.h"

/* The two clocks are not read at one instant, so a smaller gap between them is no pause. */
#define PAUSE_MIN MILLISECOND
/* A timer that fires a little early must not turn into a spin. */
#define WAIT_MIN (250 * MICROSECOND)

/* Up to this much of a pause, and CLOCK_SLACK more, counts as time. */
#define TICK_MAX (40 * MILLISECOND)

static list_node stops = LIST_EMPTY(stops);
static struct event timer;
static nanos due;
static nanos skipped;
static bool knows_of_forks;

static void forget_in_child(void)
{
    list_init(&stops);
}

static void make_round(evutil_socket_t fd, short events, void *arg)
{
    (void)fd;
    (void)events;
    (void)arg;
    nanos pause = clock_raw() - clock_now() - skipped;
    if (pause < PAUSE_MIN)
        pause = 0;
    skipped += pause;

    due = NANOS_NEVER;
    list_each_safe (node, &stops) {
        patrol_stop *stop = container_of(node, patrol_stop, node);
        stop->visit(stop, pause);
    }
    if (due < NANOS_NEVER)
        loops_tick_early(nanos_min(due - clock_now(), TICK_MAX));
}

bool patrol_join(patrol_stop *stop)
{
    if (!knows_of_forks && pthread_atfork(NULL, NULL, forget_in_child) != 0)
        return false;
    knows_of_forks = true;

    if (list_is_empty(&stops)) {
        /* Persistent, so that it keeps its place in libevent's heap and re-arming cannot fail. */
        event_assign(&timer, loop_base(LOOP_CONTROL), -1, EV_PERSIST, make_round, NULL);
        struct timeval wait = clock_timeval(CLOCK_TICK);
        if (event_add(&timer, &wait) != 0)
            return false;
        due = NANOS_NEVER;
        skipped = clock_raw() - clock_now();
    }
    list_append(&stops, &stop->node);
    return true;
}

void patrol_leave(patrol_stop *stop)
{
    list_remove(&stop->node);
    if (list_is_empty(&stops))
        event_del(&timer);
}

void patrol_come_by(nanos time, nanos now)
{
    if (time >= due)
        return;

    struct timeval wait = clock_timeval(nanos_max(time - now, WAIT_MIN));
    if (event_add(&timer, &wait) == 0)
        due = time;
}
