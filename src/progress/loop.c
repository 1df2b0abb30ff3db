#include "progress/loop.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "progress/spin.h"
#include "util/fd.h"
#include "util/refusal.h"
#include "util/thread.h"

/* The progress loop ticks too, so that time still passes, slowly, if the control loop is stuck. */
#define BACKUP_TICK (250 * MILLISECOND)
#define ALERT_TIME (100 * MICROSECOND)
/* An epoll set, a timer and a signal pipe. */
#define LIBEVENT_FDS 4

typedef struct loop {
    struct event_base *base;
    int bell;
    struct event bell_rung;
    struct event tick;
    loop_task start_ticking;
    pthread_mutex_t lock;
    list_node tasks;
    bool is_running;
    nanos alert_until;
    bool is_polling; /* so a task needs no bell; under the lock */
} loop;

static loop loops[LOOP_COUNT];
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int holders;

/* The threads did not come along. The bases stay unfreed: their epoll sets are the parent's. */
static void forget_in_child(void)
{
    static struct event_base *volatile inherited[LOOP_COUNT];
    for (int id = 0; id < LOOP_COUNT; id++) {
        inherited[id] = loops[id].base ? loops[id].base : inherited[id];
        loops[id] = (loop){0};
    }
    pthread_mutex_init(&start_lock, NULL);
    atomic_store(&holders, 0);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static loop_task *take_task(loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    list_node *node = list_take(&loop->tasks);
    loop_task *task = node ? container_of(node, loop_task, node) : NULL;
    if (task)
        task->queued = false;
    pthread_mutex_unlock(&loop->lock);
    return task;
}

static void run_some_tasks(loop *loop)
{
    /* Bounded, so that tasks which queue tasks cannot starve sockets and timers. */
    for (int i = 0; i < 64; i++) {
        loop_task *task = take_task(loop);
        if (!task)
            return;
        task->run(task);
    }
    fd_ring(loop->bell);
}

static void run_tasks(evutil_socket_t bell, short what, void *arg)
{
    (void)what;
    fd_silence(bell);
    run_some_tasks(arg);
}

static void tick(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    loop *loop = arg;
    clock_tick(CLOCK_TICK);
    if (atomic_load(&holders) > 0) {
        nanos period = loop == &loops[LOOP_CONTROL] ? CLOCK_TICK : BACKUP_TICK;
        struct timeval delay = clock_timeval(period);
        evtimer_add(&loop->tick, &delay);
    }
}

static void start_ticking(loop_task *task)
{
    tick(-1, 0, container_of(task, loop, start_ticking));
}

static void set_polling(loop *loop, bool is_polling)
{
    pthread_mutex_lock(&loop->lock);
    loop->is_polling = is_polling;
    pthread_mutex_unlock(&loop->lock);
}

static void poll_while_alert(loop *loop)
{
    set_polling(loop, true);
    while (clock_raw() < loop->alert_until && !spin_is_crowded()) {
        spin_yield();
        run_some_tasks(loop);
        event_base_loop(loop->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    }
    loop->alert_until = 0;
    set_polling(loop, false);
    run_some_tasks(loop);
}

static void loop_main(void *arg)
{
    loop *loop = arg;
    while (event_base_loop(loop->base, EVLOOP_ONCE) >= 0)
        while (loop->alert_until)
            poll_while_alert(loop);
}

/* libevent ends the process if it runs out of descriptors while making a base. */
static bool has_spare_descriptors(int any)
{
    int spare[LIBEVENT_FDS];
    int count = 0;
    while (count < LIBEVENT_FDS && (spare[count] = fcntl(any, F_DUPFD_CLOEXEC, 0)) >= 0)
        count++;
    for (int i = 0; i < count; i++)
        fd_close(&spare[i]);
    return count == LIBEVENT_FDS;
}

static struct event_base *new_base(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
                                      EVENT_BASE_FLAG_NO_CACHE_TIME |
                                      EVENT_BASE_FLAG_PRECISE_TIMER);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

static belay_status start(loop *loop, const char *name)
{
    if (loop->is_running)
        return BELAY_OK;

    loop->bell = fd_new_bell();
    if (loop->bell < 0 || !has_spare_descriptors(loop->bell))
        goto close_bell;
    loop->base = new_base();
    if (!loop->base)
        goto close_bell;

    pthread_mutex_init(&loop->lock, NULL);
    list_init(&loop->tasks);
    loop->start_ticking.run = start_ticking;
    evtimer_assign(&loop->tick, loop->base, tick, loop);
    event_assign(&loop->bell_rung, loop->base, loop->bell, EV_READ | EV_PERSIST, run_tasks, loop);
    if (event_add(&loop->bell_rung, NULL) == 0 && thread_start(name, loop_main, loop)) {
        loop->is_running = true;
        return BELAY_OK;
    }

    event_base_free(loop->base);
    loop->base = NULL;
close_bell:
    fd_close(&loop->bell);
    return refuse_errno("start an event loop");
}

belay_status loops_start(void)
{
    pthread_mutex_lock(&start_lock);
    belay_status status = start(&loops[LOOP_PROGRESS], "belay-progress");
    if (status == BELAY_OK)
        status = start(&loops[LOOP_CONTROL], "belay-watchdog");
    pthread_mutex_unlock(&start_lock);
    return status;
}

void loops_hold(void)
{
    clock_tick(CLOCK_TICK);
    if (atomic_fetch_add(&holders, 1) > 0)
        return;
    for (loop_id id = 0; id < LOOP_COUNT; id++)
        loop_call(id, &loops[id].start_ticking);
}

void loops_tick_early(nanos next_within)
{
    next_within = nanos_max(next_within, CLOCK_TICK);
    clock_tick(next_within);
    struct timeval delay = clock_timeval(next_within + CLOCK_SLACK / 2);
    evtimer_add(&loops[LOOP_CONTROL].tick, &delay);
}

void loops_stay_alert(void)
{
    loops[LOOP_CONTROL].alert_until = clock_raw() + ALERT_TIME;
}

void loops_release(void)
{
    atomic_fetch_sub(&holders, 1);
}

void loop_call(loop_id id, loop_task *task)
{
    loop *loop = &loops[id];
    pthread_mutex_lock(&loop->lock);
    bool needs_bell = list_is_empty(&loop->tasks) && !loop->is_polling;
    if (!task->queued)
        list_append(&loop->tasks, &task->node);
    task->queued = true;
    pthread_mutex_unlock(&loop->lock);
    if (needs_bell)
        fd_ring(loop->bell);
}

void loop_cancel(loop_id id, loop_task *task)
{
    pthread_mutex_lock(&loops[id].lock);
    if (task->queued)
        list_remove(&task->node);
    task->queued = false;
    pthread_mutex_unlock(&loops[id].lock);
}

struct event_base *loop_base(loop_id id)
{
    return loops[id].base;
}
