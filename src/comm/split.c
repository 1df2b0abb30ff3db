/* belay_comm_split. Each rank opens a root, and gives its id, color and key to an allgather on the
 * parent. Each child is then created like any communicator, at the root of its rank 0; the other
 * roots close unused. That takes one collective, so the split has one place in the parent's order.
 *
 * The user may destroy the child at any time, so a split owns all that the allgather touches. */
#include <stdio.h>
#include <stdlib.h>

#include "comm/assembly.h"
#include "comm/call.h"
#include "comm/family.h"
#include "comm/group.h"
#include "comm/post.h"
#include "member/timer.h"
#include "util/refusal.h"
#include "util/thread.h"

#define NO_COLOR (-1)
#define RETRY_DELAY (10 * MILLISECOND)
/* How long the others get to hear why this rank will not come. */
#define FAREWELL_PATIENCE (500 * MILLISECOND)

typedef struct ticket {
    int32_t color;
    int32_t key;
    belay_unique_id id;
} ticket;

typedef struct split {
    belay_comm *parent;
    belay_comm *child; /* NULL with NO_COLOR */
    belay_token exchange;
    belay_status outcome; /* of the exchange */
    rendezvous_plan plan;
    abort_scope excuse; /* the scope of a rendezvous that only tells of the child's failure */
    timer step;
    loop_task task; /* runs each of the steps below in turn */
    ticket own;
    ticket tickets[];
} split;

static void go_on(split *job, void (*step)(loop_task *task))
{
    job->task.run = step;
    loop_call(LOOP_CONTROL, &job->task);
}

static void free_split(loop_task *task)
{
    free(container_of(task, split, task));
    loops_release();
}

static void close_root_and_free(loop_task *task)
{
    split *job = container_of(task, split, task);
    if (job->own.color != NO_COLOR)
        unique_id_discard(&job->own.id);
    free_split(task);
}

static void after_farewell(loop_task *task)
{
    close_root_and_free(&container_of(task, split, step.task)->task);
}

/* ---- Who is in the child ---- */

static bool comes_before(const ticket *tickets, int a, int b)
{
    return tickets[a].key != tickets[b].key ? tickets[a].key < tickets[b].key : a < b;
}

/* Returns the child's size. */
static int list_members(const ticket *tickets, int count, int color, uint8_t *parent_ranks)
{
    int size = 0;
    for (int rank = 0; rank < count; rank++) {
        if (tickets[rank].color != color)
            continue;
        int place = size++;
        for (; place > 0 && comes_before(tickets, rank, parent_ranks[place - 1]); place--)
            parent_ranks[place] = parent_ranks[place - 1];
        parent_ranks[place] = (uint8_t)rank;
    }
    return size;
}

static bool is_genuine(const ticket *given)
{
    root_location location;
    secret_key key;
    return given->color == NO_COLOR || unique_id_parse(&given->id, &location, &key) == BELAY_OK;
}

static void check_tickets(split *job)
{
    for (int rank = 0; rank < job->parent->size && job->outcome == BELAY_OK; rank++) {
        if (is_genuine(&job->tickets[rank]))
            continue;
        job->outcome = BELAY_ERR_MISMATCH;
        abort_fail(&job->parent->scope, job->outcome, rank,
                   "rank %d sent a split's id that rank %d cannot read", rank, job->parent->rank);
    }
}

static void place_child(split *job)
{
    uint8_t *parent_ranks = job->child->lineage.parent_ranks;
    rendezvous_plan *plan = &job->plan;
    plan->size = list_members(job->tickets, job->parent->size, job->own.color, parent_ranks);
    while (parent_ranks[plan->rank] != job->parent->rank)
        plan->rank++;
    plan->point = (meeting_point){
        .has_id = true, .id = job->tickets[parent_ranks[0]].id, .is_id_of_rank_0 = true};
    plan->deadline = clock_now() + plan->timeout;
}

/* ---- After the exchange ---- */

/* The child has failed here before it knew its peers, and may be destroyed. They still wait. */
static void send_excuse(split *job)
{
    const belay_failure *failure = abort_failure(&job->child->scope);
    bool is_from_parent = abort_failure(&job->parent->scope);
    abort_init(&job->excuse);
    abort_fail(&job->excuse, failure->cause, is_from_parent ? -1 : job->plan.rank, "%s",
               failure->message);
    job->plan.scope = &job->excuse;
    job->task.run = close_root_and_free;

    rendezvous *meeting = rendezvous_open(&job->plan);
    if (meeting)
        rendezvous_close(meeting, FAREWELL_PATIENCE, &job->task);
    else
        close_root_and_free(&job->task);
}

static void start_child(split *job)
{
    belay_comm *child = job->child;
    child->size = job->plan.size;
    child->rank = job->plan.rank;
    job->plan.scope = &child->scope;
    assembly_start(child->assembly, &job->plan);
    /* Rank 0's root is the rendezvous's to close. */
    (job->plan.rank == 0 ? free_split : close_root_and_free)(&job->task);
}

static void after_exchange(loop_task *task)
{
    split *job = container_of(task, split, task);
    check_tickets(job);
    if (!job->child) {
        free_split(task);
    } else if (job->outcome != BELAY_OK) {
        /* The parent's failure ends the child, but a destroyed parent records none. */
        if (!abort_failure(&job->parent->scope))
            abort_fail(&job->child->scope, job->outcome, -1, "the exchange of colors failed");
        /* Ranks whose exchange did end OK may be calling this root: they must hear the true cause
         * before they find it closed. */
        timer_init(&job->step, after_farewell);
        timer_set(&job->step, clock_now() + FAREWELL_PATIENCE);
    } else {
        place_child(job);
        /* Only this thread frees the assembly, and only after a halt. */
        (abort_is_halted(&job->child->scope) ? send_excuse : start_child)(job);
    }
}

/* ---- The exchange ---- */

/* Not on_done: the callback thread may be the one that waits for this split. */
static void await_exchange(void *arg)
{
    split *job = arg;
    job->outcome = token_wait(job->exchange, NANOS_NEVER);
    go_on(job, after_exchange);
}

static void start_worker(loop_task *task)
{
    split *job = container_of(task, split, step.task);
    if (!thread_start("belay-split", await_exchange, job))
        timer_set(&job->step, clock_now() + RETRY_DELAY);
}

static void begin(loop_task *task)
{
    split *job = container_of(task, split, task);
    if (job->child)
        family_adopt(job->child);
    timer_init(&job->step, start_worker);
    start_worker(&job->step.task);
}

/* With no child, the exchange's token is the split's. */
static belay_status post_exchange(split *job, const belay_opts *opts)
{
    belay_opts own = job->child ? (belay_opts){.size = sizeof own} : *opts;
    own.timeout_ms =
        job->plan.timeout >= NANOS_NEVER ? BELAY_FOREVER : job->plan.timeout / MILLISECOND;
    return post_host_allgather(job->parent, ERRAND_SPLIT, &job->own, job->tickets, sizeof job->own,
                               &own, &job->exchange);
}

/* ---- The call ---- */

static belay_status make_child(split *job, settings *options, const belay_opts *opts,
                               belay_token *token)
{
    belay_status status = unique_id_make(&options->key, options->rails, options->first_port,
                                         options->last_port, &job->own.id);
    assembly *parts = NULL;
    options->rank = NOT_YET_KNOWN;
    options->size = NOT_YET_KNOWN;
    if (status == BELAY_OK)
        status = assembly_new(options, opts, &parts, token);
    if (!parts)
        return status;

    job->child = parts->comm;
    job->child->lineage =
        (lineage){.parent = job->parent, .fails_together = options->fails_together};
    job->plan.key = options->key;
    snprintf(job->plan.host, sizeof job->plan.host, "%s", options->host);
    return BELAY_OK;
}

static belay_status post_split(belay_comm *parent, ticket own, settings *options,
                               const belay_opts *opts, belay_comm **child, belay_token *token)
{
    split *job = calloc(1, sizeof *job + (size_t)parent->size * sizeof(ticket));
    if (!job)
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a split");
    loops_hold();
    job->parent = parent;
    job->own = own;
    job->plan.timeout = call_timeout(opts, options->init_timeout);

    belay_status status = own.color == NO_COLOR ? BELAY_OK : make_child(job, options, opts, token);
    if (status == BELAY_OK)
        status = post_exchange(job, opts);
    else if (status == BELAY_ERR_SYSTEM)
        status = BELAY_ERR_NO_MEMORY; /* a refusal: the parent is unharmed */
    if (status != BELAY_IN_PROGRESS) {
        if (job->child)
            assembly_discard(job->child->assembly);
        go_on(job, close_root_and_free);
        return status;
    }

    log_set_level(options->log);
    belay_comm *made = job->child;
    *child = made;
    if (!made)
        *token = job->exchange;
    go_on(job, begin);
    if (made)
        comm_publish(made);
    return status;
}

static belay_status check_and_split(belay_comm *parent, ticket own, const belay_config *config,
                                    belay_comm **child, const belay_opts *given, belay_token *token)
{
    if (own.color < NO_COLOR)
        return refuse(BELAY_ERR_INVALID, "color: %d is negative; only -1 means none", own.color);
    /* It would overtake the group's collectives. */
    if (group_of_this_thread())
        return refuse(BELAY_ERR_INVALID, "a split cannot be part of a group; end the group first");
    belay_opts opts;
    settings options;
    belay_status status = call_read_opts(given, 0, &opts);
    if (status == BELAY_OK)
        status = comm_check_created(parent);
    if (status == BELAY_OK)
        status = comm_check_healthy(parent);
    if (status == BELAY_OK)
        status = settings_inherit(config, &parent->assembly->settings, &options);
    return status == BELAY_OK ? post_split(parent, own, &options, &opts, child, token) : status;
}

belay_status belay_comm_split(belay_comm *comm, int color, int key, const belay_config *config,
                              belay_comm **child, const belay_opts *opts, belay_token *token)
{
    if (!child)
        return call_return(refuse(BELAY_ERR_INVALID, "child is NULL"), 0, token);
    *child = NULL;

    belay_token issued = 0;
    belay_status status = comm_enter(comm);
    if (status == BELAY_OK) {
        int before = thread_forbid_cancel();
        ticket own = {.color = color, .key = key};
        status = check_and_split(comm, own, config, child, opts, &issued);
        comm_leave(comm);
        thread_restore_cancel(before);
    }
    return call_return(status, issued, token);
}
