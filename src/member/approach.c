#include "member/approach.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "member/lookup.h"
#include "member/timer.h"
#include "transport/dial.h"
#include "util/log.h"

#define RETRY_MIN MILLISECOND
#define RETRY_MAX (50 * MILLISECOND)
/* An address has this long to itself before the next is tried beside it. */
#define HEAD_START (100 * MILLISECOND)
#define DIAL_TIMEOUT (3 * SECOND)
/* A scheduler may publish the root's name, or move it, after the ranks have started. */
#define LOOKUP_PERIOD (2 * SECOND)
/* The job before may be just letting go of the root's port. */
#define PORT_PATIENCE SECOND
#define WARN_AFTER (30 * SECOND)

typedef struct target {
    approach *way;
    ip_address address; /* version 0: the local socket */
    switchboard_call *call;
    nanos due; /* NANOS_NEVER: given up */
} target;

struct approach {
    const rendezvous_plan *plan;
    root_location location;
    approach_fn fn;
    void *arg;
    root *own_root;
    timer step;
    nanos started;
    nanos busy_at; /* when another job's root has last asked it to wait; or `started` */
    bool has_warned;
    lookup *search;
    nanos lookup_due;
    int count;
    target targets[ROOT_ADDRESSES_MAX];
    char trouble[96];
};

static bool has_id(const approach *way)
{
    return way->plan->point.has_id;
}

static nanos retry_time(const approach *way)
{
    nanos now = clock_now();
    return now + nanos_min(nanos_max((now - way->started) / 8, RETRY_MIN), RETRY_MAX);
}

static void stop(approach *way)
{
    timer_cancel(&way->step);
    lookup_cancel(way->search);
    way->search = NULL;
    for (int i = 0; i < way->count; i++)
        switchboard_cancel(way->targets[i].call);
    way->count = 0;
}

static void finish(approach *way, int fd)
{
    stop(way);
    way->fn(way->arg, fd);
}

void approach_explain(const approach *way, char *text, size_t capacity)
{
    if (way->plan->point.is_id_of_rank_0)
        snprintf(text, capacity, "cannot reach rank 0: %s", way->trouble);
    else if (has_id(way))
        snprintf(text, capacity, "cannot reach the process that made the unique id: %s",
                 way->trouble);
    else
        snprintf(text, capacity, "cannot reach rank 0 at %s: %s", way->plan->point.root,
                 way->trouble);
}

/* ---- Giving up ---- */

static bool is_shortage(int error)
{
    return error == EMFILE || error == ENFILE;
}

static void give_up(approach *way, int error)
{
    const rendezvous_plan *plan = way->plan;
    const char *where = has_id(way) ? "the unique id" : plan->point.root;
    if (is_shortage(error))
        abort_fail(plan->scope, BELAY_ERR_SYSTEM, plan->rank, "rank %d cannot call the root: %s",
                   plan->rank, strerror(error));
    else if (error == EPROTONOSUPPORT)
        abort_fail(plan->scope, BELAY_ERR_MISMATCH, plan->rank,
                   "rank %d runs another version of Belay than the root of %s", plan->rank, where);
    else if (plan->point.is_id_of_rank_0)
        abort_fail(plan->scope, BELAY_ERR_PEER_DEAD, 0, "rank 0 died, or left, during the split");
    else if (has_id(way))
        abort_fail(plan->scope, BELAY_ERR_PEER_DEAD, -1,
                   "nobody serves the unique id: it has been used, its maker has exited, or it "
                   "holds no address that this host can reach");
    else
        abort_fail(plan->scope, BELAY_ERR_MISMATCH, plan->rank,
                   "the root at %s refused the secret of rank %d: another job is using that port, "
                   "or the hosts have no shared home and need the same BELAY_SECRET",
                   where, plan->rank);
    finish(way, -1);
}

static bool has_hope(const approach *way)
{
    for (int i = 0; i < way->count; i++)
        if (way->targets[i].due != NANOS_NEVER)
            return true;
    return way->search || way->lookup_due != NANOS_NEVER;
}

/* ---- Dialling ---- */

static void note_error(approach *way, int error)
{
    const char *text = error == EPROTO ? "another program is using that port" : strerror(error);
    if (error == EBUSY) {
        text = "a running job with another secret keeps that port";
        way->busy_at = clock_now();
    }
    snprintf(way->trouble, sizeof way->trouble, "%s", text);
}

static void on_dialled(void *arg, int fd, int error)
{
    target *tried = arg;
    approach *way = tried->way;
    tried->call = NULL;
    if (fd >= 0) {
        finish(way, fd);
        return;
    }

    note_error(way, error);
    /* An id's root listened before the id existed: where it is not now, it never will be. */
    bool is_elsewhere = has_id(way) && (error == ECONNREFUSED || error == EACCES ||
                                        error == EBUSY || error == EPROTO);
    tried->due = is_elsewhere ? NANOS_NEVER : retry_time(way);
    if (is_elsewhere && !tried->address.version)
        way->lookup_due = 0;
    if (tried + 1 < way->targets + way->count && tried[1].due != NANOS_NEVER)
        tried[1].due = nanos_min(tried[1].due, retry_time(way));

    if (is_shortage(error) || error == EPROTONOSUPPORT || (error == EACCES && !has_id(way)))
        give_up(way, error);
    else
        timer_poke(&way->step);
}

static void add_target(approach *way, const ip_address *address, nanos due)
{
    for (int i = 0; i < way->count; i++)
        if (address_equals(&way->targets[i].address, address))
            return;
    if (way->count < ROOT_ADDRESSES_MAX)
        way->targets[way->count++] = (target){.way = way, .address = *address, .due = due};
}

static void on_found(void *arg, const root_location *found, const char *error)
{
    approach *way = arg;
    nanos now = clock_now();
    way->search = NULL;
    if (error)
        snprintf(way->trouble, sizeof way->trouble, "%s", error);
    if (error)
        way->lookup_due = now + nanos_min(now - way->started + RETRY_MIN, LOOKUP_PERIOD);
    else
        way->lookup_due = has_id(way) ? NANOS_NEVER : now + LOOKUP_PERIOD;
    for (int i = 0; i < found->count; i++)
        add_target(way, &found->addresses[i], now + i * HEAD_START);
    timer_poke(&way->step);
}

/* Returns when there is next something to start. */
static nanos start_what_is_due(approach *way, nanos now)
{
    if (!way->search && now >= way->lookup_due) {
        way->search = lookup_start(&way->location, on_found, way);
        way->lookup_due = retry_time(way);
        if (!way->search)
            note_error(way, errno);
    }
    nanos next = way->search ? NANOS_NEVER : way->lookup_due;

    for (target *each = way->targets; each < way->targets + way->count; each++) {
        if (!each->call && now >= each->due) {
            call_route route = {.board = way->location.board, .to = each->address};
            call_greeting greeting = {.purpose = CALL_CONTROL, .rank = way->plan->rank};
            each->call =
                dial_start(&way->plan->key, &route, &greeting, DIAL_TIMEOUT, on_dialled, each);
            each->due = retry_time(way);
        }
        if (!each->call)
            next = nanos_min(next, each->due);
    }
    return next;
}

/* ---- This process's own root ---- */

/* 0, with *fd still -1 if this process has no such root; or an errno. */
static int enter_own_root(approach *way, int *fd)
{
    if (has_id(way)) {
        way->own_root = root_hold_id(way->location.board.nonce);
    } else if (way->plan->rank == 0) {
        way->own_root = root_hold_port(&way->plan->key, way->location.board.port);
        if (!way->own_root)
            return errno;
    }
    return way->own_root && (*fd = root_connect(way->own_root)) < 0 ? errno : 0;
}

static void step(loop_task *task)
{
    approach *way = container_of(task, approach, step.task);
    const rendezvous_plan *plan = way->plan;
    int fd = -1;
    int error = 0;
    if (!way->own_root)
        error = enter_own_root(way, &fd);
    else if ((fd = root_connect(way->own_root)) < 0)
        error = errno;

    nanos now = clock_now();
    if (error == ENOMEM) {
        timer_set(&way->step, retry_time(way));
        return;
    }
    if (error && (error != EADDRINUSE || now - way->busy_at > PORT_PATIENCE)) {
        abort_fail(plan->scope, BELAY_ERR_SYSTEM, plan->rank,
                   "rank %d cannot serve the root on port %d: %s", plan->rank,
                   way->location.board.port, strerror(error));
        finish(way, -1);
    } else if (fd >= 0) {
        finish(way, fd);
    } else if (!has_hope(way)) {
        give_up(way, ECONNREFUSED);
    } else {
        /* A rank 0 that finds its port taken calls it too: it may be a second rank 0. */
        nanos next = start_what_is_due(way, now);
        timer_set(&way->step, error ? nanos_min(next, retry_time(way)) : next);
        bool is_kept_waiting = way->busy_at - way->started > PORT_PATIENCE;
        if ((is_kept_waiting || now - way->started > WARN_AFTER) && !way->has_warned) {
            char text[FAILURE_MESSAGE_MAX];
            approach_explain(way, text, sizeof text);
            log_line(LOG_WARN, "rank %d is still trying: %s", plan->rank, text);
            way->has_warned = true;
        }
    }
}

/* A loopback address needs no worker, which saves a local job its start-up time. */
static ip_address read_loopback(const char *host)
{
    ip_address address = {.version = strchr(host, ':') ? 6 : 4};
    bool is_numeric =
        inet_pton(address.version == 6 ? AF_INET6 : AF_INET, host, address.bytes) == 1;
    return is_numeric && address_is_loopback(&address) ? address : (ip_address){0};
}

static void begin(approach *way, nanos first_try)
{
    ip_address near = read_loopback(way->location.host);
    bool needs_lookup = !has_id(way) && !near.version;
    way->started = way->busy_at = clock_now();
    way->lookup_due = needs_lookup ? 0 : NANOS_NEVER;
    snprintf(way->trouble, sizeof way->trouble, "no answer");
    if (!needs_lookup)
        add_target(way, &near, 0);
    if (first_try)
        timer_set(&way->step, first_try);
    else
        timer_poke(&way->step);
}

approach *approach_start(const rendezvous_plan *plan, approach_fn fn, void *arg)
{
    approach *way = calloc(1, sizeof *way);
    if (!way)
        return NULL;
    way->plan = plan;
    way->fn = fn;
    way->arg = arg;
    timer_init(&way->step, step);

    /* Both were checked when the options were read. */
    secret_key key;
    if (plan->point.has_id)
        (void)unique_id_parse(&plan->point.id, &way->location, &key);
    else
        (void)root_parse(plan->point.root, &way->location);
    begin(way, 0);
    return way;
}

void approach_again(approach *way)
{
    begin(way, clock_now() + RETRY_MIN);
}

void approach_free(approach *way)
{
    if (!way)
        return;
    stop(way);
    if (way->own_root)
        root_release(way->own_root);
    free(way);
}

root *approach_own_root(const approach *way)
{
    return way->own_root;
}
