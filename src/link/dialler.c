#include "link/dialler.h"

#include <errno.h>
#include <stdlib.h>

#include "util/fd.h"

#define GREETING_AFTER_LOSS ((uint64_t)1 << 32)

typedef struct letter {
    list_node node; /* on the list of results, or linked to itself */
    dial_result result;
} letter;

/* One per line, so that posting never needs memory. */
typedef struct pigeonhole {
    dialler *owner;
    int peer;
    int line;
    list_node node; /* on the list of requests, or linked to itself */
    dial_request request;
    letter dialled;
    letter accepted;

    /* The control loop's own. */
    switchboard_call *pending;
    rail_call pending_call;
} pigeonhole;

struct dialler {
    engine *engine;
    int rank;
    int size;
    int first_hole[RANKS_MAX + 1];
    loop_task serve_requests;
    atomic_bool has_results;

    pthread_mutex_t lock;
    switchboard *board;
    bool is_stopped;
    list_node requests;
    list_node results;
    pigeonhole holes[];
};

/* With the lock held. */
static void discard(letter *old)
{
    if (!list_is_empty(&old->node))
        fd_close(&old->result.fd);
    list_remove(&old->node);
}

/* Of two that wait for one line, the link would keep only the higher epoch. */
static void deliver(pigeonhole *hole, letter *place, rail_call call, int fd, int error)
{
    dialler *d = hole->owner;
    pthread_mutex_lock(&d->lock);
    bool is_outdated = !list_is_empty(&place->node) && place->result.call.epoch >= call.epoch;
    bool is_wanted = !d->is_stopped && !is_outdated;
    if (is_wanted) {
        discard(place);
        place->result = (dial_result){hole->peer, hole->line, call, fd, error};
        list_append(&d->results, &place->node);
        atomic_store(&d->has_results, true);
    }
    pthread_mutex_unlock(&d->lock);

    if (is_wanted)
        engine_wake(d->engine);
    else
        fd_close(&fd);
}

static void on_dialled(void *arg, int fd, int error)
{
    pigeonhole *hole = arg;
    hole->pending = NULL;
    deliver(hole, &hole->dialled, hole->pending_call, fd, error);
}

static void on_accepted(void *arg, int fd, const call_greeting *greeting)
{
    dialler *d = arg;
    int peer = greeting->rank;
    if (peer < 0 || peer >= d->size ||
        greeting->word[0] >= (uint64_t)(d->first_hole[peer + 1] - d->first_hole[peer])) {
        fd_close(&fd);
        return;
    }
    pigeonhole *hole = &d->holes[d->first_hole[peer] + (int)greeting->word[0]];
    rail_call call = {.epoch = (uint32_t)greeting->word[1],
                      .after_loss = (greeting->word[1] & GREETING_AFTER_LOSS) != 0};
    deliver(hole, &hole->accepted, call, fd, 0);
}

static void cancel_dial(pigeonhole *hole)
{
    if (hole->pending)
        switchboard_cancel(hole->pending);
    hole->pending = NULL;
}

static void cancel_dials(dialler *d)
{
    for (int i = 0; i < d->first_hole[d->size]; i++)
        cancel_dial(&d->holes[i]);
}

static void start_dial(pigeonhole *hole, const dial_request *request)
{
    dialler *d = hole->owner;
    rail_call call = request->call;
    call_greeting greeting = {
        .purpose = CALL_DATA,
        .rank = d->rank,
        .word = {(uint64_t)hole->line, call.epoch | (call.after_loss ? GREETING_AFTER_LOSS : 0)}};
    cancel_dial(hole);
    hole->pending_call = call;
    hole->pending =
        switchboard_dial(d->board, &request->route, &greeting, request->patience, on_dialled, hole);
    if (!hole->pending)
        deliver(hole, &hole->dialled, call, -1, ENOMEM);
}

static void serve_requests(loop_task *task)
{
    dialler *d = container_of(task, dialler, serve_requests);
    for (;;) {
        pthread_mutex_lock(&d->lock);
        bool is_stopped = d->is_stopped;
        list_node *node = list_take(&d->requests);
        pigeonhole *hole = node ? container_of(node, pigeonhole, node) : NULL;
        dial_request request = hole ? hole->request : (dial_request){0};
        pthread_mutex_unlock(&d->lock);

        if (is_stopped)
            cancel_dials(d);
        if (is_stopped || !hole)
            return;
        start_dial(hole, &request);
    }
}

dialler *dialler_new(engine *waker, int rank, int size, const int *line_counts)
{
    size_t holes = 0;
    for (int peer = 0; peer < size; peer++)
        holes += (size_t)line_counts[peer];
    dialler *d = calloc(1, sizeof *d + holes * sizeof(pigeonhole));
    if (!d)
        return NULL;

    d->engine = waker;
    d->rank = rank;
    d->size = size;
    d->serve_requests.run = serve_requests;
    d->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    list_init(&d->requests);
    list_init(&d->results);
    for (int peer = 0; peer < size; peer++) {
        d->first_hole[peer + 1] = d->first_hole[peer] + line_counts[peer];
        for (int i = 0; i < line_counts[peer]; i++) {
            pigeonhole *hole = &d->holes[d->first_hole[peer] + i];
            *hole = (pigeonhole){.owner = d, .peer = peer, .line = i};
            list_init(&hole->node);
            list_init(&hole->dialled.node);
            list_init(&hole->accepted.node);
        }
    }
    return d;
}

void dialler_free(dialler *d)
{
    if (!d)
        return;
    dialler_stop(d);
    pthread_mutex_destroy(&d->lock);
    free(d);
}

void dialler_use_board(dialler *d, switchboard *board)
{
    pthread_mutex_lock(&d->lock);
    d->board = board;
    pthread_mutex_unlock(&d->lock);
    switchboard_serve(board, CALL_DATA, on_accepted, d);
    serve_requests(&d->serve_requests);
}

void dialler_leave_board(dialler *d)
{
    pthread_mutex_lock(&d->lock);
    switchboard *board = d->board;
    d->board = NULL;
    pthread_mutex_unlock(&d->lock);

    loop_cancel(LOOP_CONTROL, &d->serve_requests);
    cancel_dials(d);
    if (board)
        switchboard_serve(board, CALL_DATA, NULL, NULL);
}

/* With the lock held, so that the task is never queued after dialler_leave_board. */
static void call_control_loop(dialler *d)
{
    if (d->board)
        loop_call(LOOP_CONTROL, &d->serve_requests);
}

void dialler_dial(dialler *d, int peer, int line, const dial_request *request)
{
    pigeonhole *hole = &d->holes[d->first_hole[peer] + line];
    pthread_mutex_lock(&d->lock);
    hole->request = *request;
    list_remove(&hole->node);
    list_append(&d->requests, &hole->node);
    call_control_loop(d);
    pthread_mutex_unlock(&d->lock);
}

bool dialler_take(dialler *d, dial_result *result)
{
    if (!atomic_load_explicit(&d->has_results, memory_order_relaxed))
        return false;

    pthread_mutex_lock(&d->lock);
    list_node *node = list_take(&d->results);
    if (node)
        *result = container_of(node, letter, node)->result;
    atomic_store(&d->has_results, !list_is_empty(&d->results));
    pthread_mutex_unlock(&d->lock);
    return node != NULL;
}

void dialler_stop(dialler *d)
{
    pthread_mutex_lock(&d->lock);
    d->is_stopped = true;
    call_control_loop(d);
    pthread_mutex_unlock(&d->lock);

    dial_result result;
    while (dialler_take(d, &result))
        fd_close(&result.fd);
}
