#include "progress/ledger.h"

#include <stdlib.h>
#include <string.h>

#include "progress/token.h"
#include "util/refusal.h"

/* A signature that another thread may read while it is being replaced. */
typedef struct shared_signature {
    _Atomic uint64_t words[2];
} shared_signature;

/* A queue's head as the watchdog sees it. `version` is odd during a change. */
typedef struct shared_head {
    atomic_uint version;
    atomic_bool is_present;
    atomic_int stage;
    atomic_int waiting_for;
    _Atomic uint64_t number;
    shared_signature signature;
    _Atomic nanos since;
    _Atomic nanos deadline;
} shared_head;

typedef struct op_queue {
    posted_op *ops; /* a ring */
    size_t first;
    size_t count;
    bool is_overdue;
    nanos gives_up_at;
    shared_head head;
} op_queue;

struct ledger {
    abort_scope *scope;
    int rank;
    size_t max_in_flight;
    size_t mask; /* of the rings, which hold more than max_in_flight */
    op_queue queues[QUEUE_COUNT];
    shared_signature *history; /* a ring, by number */
    _Atomic uint64_t posted;
    atomic_size_t in_flight;
    pthread_mutex_t overdue_lock;
    loop_task *on_overdue;
    engine_part engine_part;
    abort_part abort_part;
};

/* Release stores and acquire loads keep each field between the two changes of a version. */
#define publish(field, value) atomic_store_explicit(&(field), value, memory_order_release)
#define observe(field) atomic_load_explicit(&(field), memory_order_acquire)

static void share(shared_signature *shared, const op_signature *signature)
{
    uint64_t words[2];
    memcpy(words, signature, sizeof words);
    publish(shared->words[0], words[0]);
    publish(shared->words[1], words[1]);
}

static op_signature read_shared(const shared_signature *shared)
{
    uint64_t words[2] = {observe(shared->words[0]), observe(shared->words[1])};
    op_signature signature;
    memcpy(&signature, words, sizeof signature);
    return signature;
}

const posted_op *ledger_head(const ledger *ledger, ledger_queue queue)
{
    const op_queue *ops = &ledger->queues[queue];
    return ops->count ? &ops->ops[ops->first] : NULL;
}

static void start_clock(ledger *ledger, ledger_queue queue, op_stage stage, nanos now)
{
    const posted_op *op = ledger_head(ledger, queue);
    shared_head *head = &ledger->queues[queue].head;
    unsigned version = observe(head->version);

    ledger->queues[queue].is_overdue = false;
    publish(head->version, version + 1);
    publish(head->is_present, op != NULL);
    if (op) {
        publish(head->stage, stage);
        publish(head->waiting_for, -1);
        publish(head->number, op->number);
        share(&head->signature, &op->signature);
        publish(head->since, now);
        publish(head->deadline, now + op->timeout);
    }
    publish(head->version, version + 2);
}

static void start_next(ledger *ledger, ledger_queue queue, nanos now)
{
    start_clock(ledger, queue, queue == QUEUE_DEVICE ? STAGE_BEHIND_STREAM : STAGE_RUNNING, now);
}

bool ledger_has_room(const ledger *ledger)
{
    return observe(ledger->in_flight) < ledger->max_in_flight;
}

const posted_op *ledger_post(ledger *ledger, const posted_op *op, nanos now)
{
    ledger_queue queue = op->signature.on_stream ? QUEUE_DEVICE : QUEUE_HOST;
    op_queue *ops = &ledger->queues[queue];
    posted_op *copy = &ops->ops[(ops->first + ops->count++) & ledger->mask];
    *copy = *op;
    copy->number = observe(ledger->posted);
    copy->signature.number = (uint32_t)copy->number;

    share(&ledger->history[copy->number & ledger->mask], &copy->signature);
    publish(ledger->in_flight, observe(ledger->in_flight) + 1);
    publish(ledger->posted, copy->number + 1);
    if (ops->count == 1)
        start_next(ledger, queue, now);
    return copy;
}

static request *take_head(ledger *ledger, ledger_queue queue)
{
    op_queue *ops = &ledger->queues[queue];
    request *request = ops->ops[ops->first].request;
    ops->first = (ops->first + 1) & ledger->mask;
    ops->count--;
    return request;
}

static void end_token(ledger *ledger, request *request, belay_status status)
{
    request_end(request, status);
    publish(ledger->in_flight, observe(ledger->in_flight) - 1);
}

void ledger_finish(ledger *ledger, ledger_queue queue, nanos now)
{
    request *request = take_head(ledger, queue);
    start_next(ledger, queue, now);

    uint64_t unfinished = observe(ledger->posted);
    for (ledger_queue each = 0; each < QUEUE_COUNT; each++) {
        const posted_op *head = ledger_head(ledger, each);
        if (head && head->number < unfinished)
            unfinished = head->number;
    }
    publish(ledger->scope->first_unfinished, unfinished);
    end_token(ledger, request, BELAY_OK);
}

void ledger_note_started(ledger *ledger, ledger_queue queue, nanos now)
{
    if (observe(ledger->queues[queue].head.stage) == STAGE_BEHIND_STREAM)
        start_clock(ledger, queue, STAGE_RUNNING, now);
}

void ledger_note_waiting(ledger *ledger, ledger_queue queue, int peer)
{
    publish(ledger->queues[queue].head.waiting_for, peer);
}

/* ---- Deadlines and failure ---- */

static void check_deadline(ledger *ledger, ledger_queue queue, nanos now)
{
    op_queue *ops = &ledger->queues[queue];
    nanos deadline = observe(ops->head.deadline);
    if (!ops->count || now < deadline)
        return;

    if (!ops->is_overdue) {
        ops->is_overdue = true;
        pthread_mutex_lock(&ledger->overdue_lock);
        if (ledger->on_overdue)
            loop_call(LOOP_CONTROL, ledger->on_overdue);
        pthread_mutex_unlock(&ledger->overdue_lock);
        /* A loop that was kept from running owes the watchdog its time all the same. */
        ops->gives_up_at = now + LEDGER_DIAGNOSIS_TIME;
    } else if (now >= ops->gives_up_at) {
        const posted_op *op = ledger_head(ledger, queue);
        abort_fail(ledger->scope, BELAY_ERR_TIMEOUT, -1, "%s did not end within %s at rank %d",
                   signature_describe(&op->signature).text, clock_describe(op->timeout).text,
                   ledger->rank);
    }
}

static void fail_all(ledger *ledger, belay_status cause, nanos now)
{
    for (ledger_queue queue = 0; queue < QUEUE_COUNT; queue++) {
        while (ledger->queues[queue].count)
            end_token(ledger, take_head(ledger, queue), cause);
        start_next(ledger, queue, now);
    }
}

static bool poll_ledger(engine_part *part, nanos now)
{
    ledger *ledger = container_of(part, struct ledger, engine_part);
    if (ledger_is_empty(ledger))
        return false;

    for (ledger_queue queue = 0; queue < QUEUE_COUNT; queue++)
        check_deadline(ledger, queue, now);
    if (abort_is_halted(ledger->scope)) {
        const belay_failure *failure = abort_failure(ledger->scope);
        fail_all(ledger, failure ? failure->cause : BELAY_ERR_ABORTED, now);
    }
    return false;
}

static nanos next_alarm(engine_part *part, nanos now)
{
    (void)now;
    ledger *ledger = container_of(part, struct ledger, engine_part);
    nanos alarm = NANOS_NEVER;
    for (ledger_queue queue = 0; queue < QUEUE_COUNT; queue++) {
        const op_queue *ops = &ledger->queues[queue];
        if (ops->count)
            alarm =
                nanos_min(alarm, ops->is_overdue ? ops->gives_up_at : observe(ops->head.deadline));
    }
    return alarm;
}

static bool is_quiet(abort_part *part)
{
    return ledger_is_empty(container_of(part, ledger, abort_part));
}

static void reclaim(abort_part *part)
{
    ledger *ledger = container_of(part, struct ledger, abort_part);
    for (ledger_queue queue = 0; queue < QUEUE_COUNT; queue++)
        free(ledger->queues[queue].ops);
    free(ledger->history);
    free(ledger);
}

belay_status ledger_new(abort_scope *scope, int rank, int max_in_flight, ledger **made)
{
    size_t capacity = 2;
    while (capacity <= (size_t)max_in_flight)
        capacity *= 2;

    ledger *ledger = calloc(1, sizeof *ledger);
    if (!ledger)
        return refuse_errno("allocate the queue of operations");
    ledger->scope = scope;
    ledger->rank = rank;
    ledger->max_in_flight = (size_t)max_in_flight;
    ledger->mask = capacity - 1;
    ledger->engine_part = (engine_part){.poll = poll_ledger, .rest = next_alarm};
    ledger->abort_part = (abort_part){.is_quiet = is_quiet, .reclaim = reclaim};
    pthread_mutex_init(&ledger->overdue_lock, NULL);
    abort_add(scope, &ledger->abort_part);

    ledger->history = calloc(capacity, sizeof *ledger->history);
    bool is_whole = ledger->history != NULL;
    for (ledger_queue queue = 0; queue < QUEUE_COUNT && is_whole; queue++) {
        ledger->queues[queue].ops = calloc(capacity, sizeof(posted_op));
        is_whole = ledger->queues[queue].ops != NULL;
    }
    if (!is_whole)
        return refuse_errno("allocate the queue of operations");
    *made = ledger;
    return BELAY_OK;
}

engine_part *ledger_part(ledger *ledger)
{
    return &ledger->engine_part;
}

/* ---- Any thread ---- */

bool ledger_view_head(const ledger *ledger, ledger_queue queue, ledger_view *view)
{
    const shared_head *head = &ledger->queues[queue].head;
    unsigned version = observe(head->version);
    bool is_present = observe(head->is_present);
    *view = (ledger_view){.number = observe(head->number),
                          .signature = read_shared(&head->signature),
                          .stage = observe(head->stage),
                          .waiting_for = observe(head->waiting_for),
                          .since = observe(head->since),
                          .deadline = observe(head->deadline)};
    return is_present && version % 2 == 0 && observe(head->version) == version;
}

uint64_t ledger_posted(const ledger *ledger)
{
    return observe(ledger->posted);
}

uint64_t ledger_finished(const ledger *ledger)
{
    return observe(ledger->scope->first_unfinished);
}

bool ledger_is_empty(const ledger *ledger)
{
    return observe(ledger->in_flight) == 0;
}

bool ledger_signature(const ledger *ledger, uint64_t number, op_signature *signature)
{
    if (number >= ledger_posted(ledger))
        return false;
    *signature = read_shared(&ledger->history[number & ledger->mask]);
    /* The post that reuses this place writes it before it is counted. */
    return ledger_posted(ledger) - number <= ledger->mask;
}

void ledger_on_overdue(ledger *ledger, loop_task *task)
{
    pthread_mutex_lock(&ledger->overdue_lock);
    ledger->on_overdue = task;
    pthread_mutex_unlock(&ledger->overdue_lock);
}
