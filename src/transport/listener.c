#include "transport/listener.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "progress/loop.h"
#include "transport/sockets.h"
#include "util/fd.h"
#include "util/log.h"

/* A dialler counts its call as made once it has the answer, so from then on the listener is slow to
 * hang up: that would look like a death. */
#define PROOF_TIMEOUT (300 * SECOND)
#define ANSWERED_MAX 512
/* Heartbeats share this loop. */
#define ACCEPTS_PER_TURN 16
#define REST (10 * MILLISECOND)

typedef struct queue {
    list_node callers; /* oldest first */
    int count;
} queue;

typedef struct caller {
    listener *door;
    queue *place;
    list_node node;
    int fd;
    nanos deadline;
    handshake shake;
    struct event readable;
} caller;

struct listener {
    secret_key key;
    uint8_t nonce[NONCE_BYTES];
    int sockets[LISTENER_SOCKETS];
    struct event acceptable[LISTENER_SOCKETS];
    struct event rested;
    loop_task resume;
    loop_task hand_over;
    queue strangers;
    queue answered;
    queue proved;
    unsigned held;
    unsigned refusals;
    bool refuses_for_now;
    bool has_warned;
    call_accepted_fn fn;
    void *arg;
};

static _Atomic uint64_t strangers_dropped;

uint64_t switchboard_strangers(void)
{
    return atomic_load_explicit(&strangers_dropped, memory_order_relaxed);
}

static void count_strangers(int dropped)
{
    atomic_fetch_add_explicit(&strangers_dropped, (uint64_t)dropped, memory_order_relaxed);
}

/* ---- Callers ---- */

static void move_to(caller *guest, queue *place)
{
    if (guest->place) {
        guest->place->count--;
        list_remove(&guest->node);
    }
    guest->place = place;
    if (place) {
        place->count++;
        list_append(&place->callers, &guest->node);
    }
}

static caller *oldest(const queue *place)
{
    return container_of(place->callers.next, caller, node);
}

static void forget(caller *guest)
{
    move_to(guest, NULL);
    event_del(&guest->readable);
    fd_close(&guest->fd);
    free(guest);
    loops_release();
}

static void drop(caller *guest, int error)
{
    /* One who signed a hello and then hung up is a rank that cancelled its call. */
    if (guest->place == &guest->door->strangers || error != ECONNRESET)
        count_strangers(1);
    guest->door->refusals += error == EACCES || error == EPROTONOSUPPORT;
    forget(guest);
}

/* A caller that is still unproved after this reading is dropped if is_last_chance. */
static void hear(caller *guest, bool is_last_chance)
{
    listener *door = guest->door;
    int error = socket_shake(guest->fd, &guest->shake);
    if (!error) {
        event_del(&guest->readable);
        move_to(guest, &door->proved);
        loop_call(LOOP_CONTROL, &door->hand_over);
        return;
    }
    if (guest->shake.awaited == STEP_PROOF && guest->place == &door->strangers) {
        move_to(guest, &door->answered);
        guest->deadline = clock_now() + PROOF_TIMEOUT;
        is_last_chance = false;
    }
    if (error != EAGAIN || is_last_chance)
        drop(guest, error == EPIPE ? ECONNRESET : error);
}

static void on_readable(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    caller *guest = arg;
    hear(guest, clock_now() >= guest->deadline);
}

static void admit(listener *door, caller *guest, int fd)
{
    *guest = (caller){.door = door, .fd = fd, .deadline = clock_now() + LISTENER_HELLO_TIMEOUT};
    loops_hold();
    move_to(guest, &door->strangers);
    event_assign(&guest->readable, loop_base(LOOP_CONTROL), fd, EV_READ | EV_PERSIST, on_readable,
                 guest);

    uint8_t challenge[NONCE_BYTES];
    struct timeval check_every = clock_timeval(LISTENER_HELLO_TIMEOUT / 8);
    if (!digest_random(challenge, sizeof challenge) ||
        event_add(&guest->readable, &check_every) != 0) {
        forget(guest);
        return;
    }
    handshake_start(&guest->shake, &door->key, door->nonce, challenge, NULL);
    guest->shake.refuses_for_now = door->refuses_for_now;
    hear(guest, false);
    if (door->strangers.count > LISTENER_STRANGERS_MAX)
        hear(oldest(&door->strangers), true);
    if (door->answered.count > ANSWERED_MAX)
        hear(oldest(&door->answered), true);
}

static void hand_over(loop_task *task)
{
    listener *door = container_of(task, listener, hand_over);
    list_each (node, &door->proved.callers) {
        caller *guest = container_of(node, caller, node);
        call_greeting greeting = guest->shake.greeting;
        if (greeting.purpose < CALL_PURPOSES && (door->held & (1U << greeting.purpose)))
            continue;

        int fd = guest->fd;
        guest->fd = -1;
        forget(guest);
        if (door->proved.count)
            loop_call(LOOP_CONTROL, task);
        door->fn(door->arg, fd, &greeting);
        return;
    }
}

/* ---- Listening sockets ---- */

static void stop_accepting(listener *door)
{
    for (int i = 0; i < LISTENER_SOCKETS; i++)
        event_del(&door->acceptable[i]);
}

static bool start_accepting(listener *door)
{
    for (int i = 0; i < LISTENER_SOCKETS; i++)
        if (door->sockets[i] >= 0 && event_add(&door->acceptable[i], NULL) != 0)
            return false;
    return true;
}

/* The socket stays readable while accept fails, so listening on would spin. */
static void rest(listener *door)
{
    struct timeval wait = clock_timeval(REST);
    stop_accepting(door);
    if (event_add(&door->rested, &wait) != 0)
        loop_call(LOOP_CONTROL, &door->resume);
}

static void resume(loop_task *task)
{
    listener *door = container_of(task, listener, resume);
    if (!start_accepting(door))
        rest(door);
}

static void on_rested(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    resume(&((listener *)arg)->resume);
}

static void handle_shortage(listener *door, int error)
{
    if (door->strangers.count) {
        hear(oldest(&door->strangers), true);
        return;
    }
    if (!door->has_warned)
        log_line(LOG_WARN, "cannot accept a connection: %s", strerror(error));
    door->has_warned = true;
    rest(door);
}

static void on_acceptable(evutil_socket_t listening, short what, void *arg)
{
    (void)what;
    listener *door = arg;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        /* Allocated first, so that a shortage leaves the caller in the kernel's queue. */
        caller *guest = malloc(sizeof *guest);
        int fd = guest ? socket_accept(listening) : -1;
        if (fd >= 0) {
            admit(door, guest, fd);
            continue;
        }
        int error = guest ? errno : ENOMEM;
        free(guest);
        /* EMFILE comes also from an empty queue: only the first try is sure to have a caller. */
        if (i == 0 && error != EAGAIN && error != ECONNABORTED)
            handle_shortage(door, error);
        return;
    }
}

listener *listener_new(const secret_key *key, const uint8_t nonce[NONCE_BYTES],
                       const int sockets[LISTENER_SOCKETS], call_accepted_fn fn, void *arg)
{
    listener *door = malloc(sizeof *door);
    if (!door)
        return NULL;
    *door = (listener){
        .key = *key, .resume.run = resume, .hand_over.run = hand_over, .fn = fn, .arg = arg};
    memcpy(door->nonce, nonce, NONCE_BYTES);
    list_init(&door->strangers.callers);
    list_init(&door->answered.callers);
    list_init(&door->proved.callers);

    struct event_base *base = loop_base(LOOP_CONTROL);
    evtimer_assign(&door->rested, base, on_rested, door);
    for (int i = 0; i < LISTENER_SOCKETS; i++) {
        door->sockets[i] = sockets[i];
        event_assign(&door->acceptable[i], base, sockets[i], EV_READ | EV_PERSIST, on_acceptable,
                     door);
    }
    resume(&door->resume);
    return door;
}

static void forget_all(queue *place)
{
    list_each_safe (node, &place->callers)
        forget(container_of(node, caller, node));
}

void listener_free(listener *door)
{
    if (!door)
        return;
    stop_accepting(door);
    for (int i = 0; i < LISTENER_SOCKETS; i++)
        fd_close(&door->sockets[i]);
    event_del(&door->rested);
    loop_cancel(LOOP_CONTROL, &door->resume);
    loop_cancel(LOOP_CONTROL, &door->hand_over);
    count_strangers(door->strangers.count);
    forget_all(&door->strangers);
    forget_all(&door->answered);
    forget_all(&door->proved);
    free(door);
}

void listener_hold(listener *door, unsigned purposes)
{
    door->held = purposes;
    if (door->proved.count)
        loop_call(LOOP_CONTROL, &door->hand_over);
}

void listener_refuse_for_now(listener *door, bool is_for_now)
{
    door->refuses_for_now = is_for_now;
}

unsigned listener_refusals(const listener *door)
{
    return door->refusals;
}
