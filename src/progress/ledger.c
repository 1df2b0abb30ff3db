#include "progress/ledger.h"

#include <stdlib.h>
#include <string.h>

#include "progress/shared_head.h"
#include "progress/token.h"
#include "util/feed.h"
#include "util/refusal.h"

typedef struct op_queue {
    list_node entries;
    nanos gives_up_at; /* 0 until its head is overdue */
    _Atomic uint64_t transfers_posted;
    _Atomic uint64_t transfers_finished;
    shared_head head;
} op_queue;

typedef struct entry {
    posted_op op;
    op_stage stage;
    ledger_queue queue;
    nanos since;     /* in QUEUE_UNDER_WAY */
    uint64_t serial; /* in the recorder */
    list_node node;
} entry;

struct ledger {
    abort_scope *scope;
    int rank;
    int queue_count;
    size_t room[CLASS_COUNT];
    atomic_size_t pending; /* tokens, and the replay */
    nanos next_check;      /* no queue needs a look before */
    uint64_t host_transfers[CLASS_COUNT];
    /* The entry that was freed last is used first, so most of the pool's pages stay untouched. */
    entry *pool;
    size_t pool_used;
    list_node spare;
    entry replay;
    shared_signature *history; /* a ring, by number, that holds more than max_in_flight */
    size_t mask;
    _Atomic uint64_t posted;
    pthread_mutex_t overdue_lock;
    loop_task *on_overdue;
    engine_part engine_part;
    abort_part abort_part;
    recorder recorder;
    op_queue queues[];
};

static entry *entry_of(const posted_op *op)
{
    return container_of(op, entry, op);
}

static entry *first_in(const op_queue *queue)
{
    return list_is_empty(&queue->entries) ? NULL : container_of(queue->entries.next, entry, node);
}

const posted_op *ledger_head(const ledger *ledger, ledger_queue queue)
{
    const entry *first = first_in(&ledger->queues[queue]);
    return first ? &first->op : NULL;
}

bool ledger_is_head(const ledger *ledger, const posted_op *op)
{
    return ledger_head(ledger, entry_of(op)->queue) == op;
}

const posted_op *ledger_next(const ledger *ledger, const posted_op *op)
{
    const entry *each = entry_of(op);
    bool is_last = each->node.next == &ledger->queues[each->queue].entries;
    return is_last ? NULL : &container_of(each->node.next, entry, node)->op;
}

nanos ledger_deadline(const ledger *ledger, const posted_op *op)
{
    const entry *each = entry_of(op);
    if (each->queue == QUEUE_UNDER_WAY)
        return each->since + op->timeout;
    return ledger_is_head(ledger, op) ? observe(ledger->queues[each->queue].head.deadline)
                                      : NANOS_NEVER;
}

static void start_clock(ledger *ledger, op_queue *queue, nanos now)
{
    const entry *first = first_in(queue);
    queue->gives_up_at = 0;
    if (!first) {
        shared_head_clear(&queue->head);
        return;
    }
    nanos since = first->queue == QUEUE_UNDER_WAY ? first->since : now;
    shared_head_write(&queue->head, &first->op, first->stage, since);
    ledger->next_check = nanos_min(ledger->next_check, since + first->op.timeout);
}

/* ---- Posting and finishing ---- */

size_t ledger_room(const ledger *ledger, op_class class_of_op)
{
    return ledger->room[class_of_op];
}

static entry *take_entry(ledger *ledger)
{
    if (list_is_empty(&ledger->spare))
        return &ledger->pool[ledger->pool_used++];
    entry *spare = container_of(ledger->spare.previous, entry, node);
    list_remove(&spare->node);
    return spare;
}

static void number_collective(ledger *ledger, entry *made)
{
    posted_op *op = &made->op;
    made->queue = op->signature.on_stream ? QUEUE_DEVICE : QUEUE_HOST;
    op->number = observe(ledger->posted);
    op->signature.number = (uint32_t)op->number;
    shared_signature_write(&ledger->history[op->number & ledger->mask], &op->signature);
    publish(ledger->posted, op->number + 1);
}

static void number_transfer(ledger *ledger, entry *made)
{
    op_signature *signature = &made->op.signature;
    made->queue = ledger_transfer_queue(signature->on_stream, signature->kind, signature->root);
    op_queue *queue = &ledger->queues[made->queue];
    made->op.number = observe(queue->transfers_posted);
    signature->number = (uint32_t)made->op.number;
    publish(queue->transfers_posted, made->op.number + 1);
    if (!signature->on_stream)
        ledger->host_transfers[ledger_class(signature)] |= UINT64_C(1) << signature->root;
}

static void place_one_sided(entry *made)
{
    const op_signature *signature = &made->op.signature;
    made->queue = signature->kind == OP_PUT ? QUEUE_PUTS : QUEUE_UNDER_WAY;
    if (signature->on_stream)
        made->queue = QUEUE_UNSTARTED;
}

static void enqueue(ledger *ledger, entry *added, nanos now)
{
    op_queue *queue = &ledger->queues[added->queue];
    list_node *later = &queue->entries;
    added->since = now;
    while (added->queue == QUEUE_UNDER_WAY && later->previous != &queue->entries &&
           ledger_deadline(ledger, &container_of(later->previous, entry, node)->op) >
               now + added->op.timeout)
        later = later->previous;
    list_append(later, &added->node);
    if (first_in(queue) == added)
        start_clock(ledger, queue, now);
}

static void dequeue(ledger *ledger, entry *taken, nanos now)
{
    op_queue *queue = &ledger->queues[taken->queue];
    bool was_head = first_in(queue) == taken;
    list_remove(&taken->node);
    if (was_head)
        start_clock(ledger, queue, now);
}

const posted_op *ledger_post(ledger *ledger, const posted_op *op, nanos now)
{
    entry *made = take_entry(ledger);
    made->op = *op;
    made->stage = op->signature.on_stream ? STAGE_BEHIND_STREAM : STAGE_RUNNING;
    ledger->room[ledger_class(&op->signature)]--;
    publish(ledger->pending, observe(ledger->pending) + 1);
    if (signature_is_transfer(&op->signature))
        number_transfer(ledger, made);
    else if (signature_is_one_sided(&op->signature))
        place_one_sided(made);
    else
        number_collective(ledger, made);
    made->serial = recorder_post(&ledger->recorder, made->op.number, &made->op.signature, now);
    enqueue(ledger, made, now);
    return &made->op;
}

uint64_t ledger_host_transfers(const ledger *ledger, op_kind kind)
{
    return ledger->host_transfers[kind == OP_SEND ? CLASS_SEND : CLASS_RECV];
}

static uint64_t head_number_or(const ledger *ledger, ledger_queue queue, uint64_t limit)
{
    const posted_op *head = ledger_head(ledger, queue);
    return head && head->number < limit ? head->number : limit;
}

static void count_finished(ledger *ledger, const entry *done)
{
    const op_signature *signature = &done->op.signature;
    if (signature_is_one_sided(signature))
        return;
    if (!signature_is_transfer(signature)) {
        uint64_t on_host = head_number_or(ledger, QUEUE_HOST, observe(ledger->posted));
        publish(ledger->scope->first_unfinished, head_number_or(ledger, QUEUE_DEVICE, on_host));
        return;
    }

    op_queue *queue = &ledger->queues[done->queue];
    publish(queue->transfers_finished,
            head_number_or(ledger, done->queue, observe(queue->transfers_posted)));
    if (!signature->on_stream && !first_in(queue))
        ledger->host_transfers[ledger_class(signature)] &= ~(UINT64_C(1) << signature->root);
}

/* For an entry that is in no queue any more. */
static void end_token(ledger *ledger, entry *done, belay_status status, nanos now)
{
    recorder_end(&ledger->recorder, done->serial, status, now);
    free(done->op.extents);
    list_append(&ledger->spare, &done->node);
    ledger->room[ledger_class(&done->op.signature)]++;
    request_end(done->op.request, status);
    publish(ledger->pending, observe(ledger->pending) - 1);
}

void ledger_finish(ledger *ledger, const posted_op *op, nanos now)
{
    entry *done = entry_of(op);
    dequeue(ledger, done, now);
    count_finished(ledger, done);
    if (feed_is_on())
        feed_progress();
    end_token(ledger, done, BELAY_OK, now);
}

void ledger_note_started(ledger *ledger, const posted_op *op, nanos now)
{
    entry *started = entry_of(op);
    if (started->stage == STAGE_RUNNING)
        return;
    started->stage = STAGE_RUNNING;
    recorder_start(&ledger->recorder, started->serial, now);
    if (started->queue == QUEUE_UNSTARTED) {
        dequeue(ledger, started, now);
        started->queue = QUEUE_UNDER_WAY;
        enqueue(ledger, started, now);
    } else if (ledger_is_head(ledger, op)) {
        start_clock(ledger, &ledger->queues[started->queue], now);
    }
}

void ledger_note_waiting(ledger *ledger, const posted_op *op, int peer)
{
    if (ledger_is_head(ledger, op))
        publish(ledger->queues[entry_of(op)->queue].head.waiting_for, peer);
}

void ledger_note_copy(ledger *ledger, const posted_op *op, unsigned copy, unsigned copies)
{
    if (ledger_is_head(ledger, op))
        shared_head_note_copy(&ledger->queues[entry_of(op)->queue].head, copy, copies);
}

static void hide_replay(ledger *ledger)
{
    op_queue *queue = &ledger->queues[QUEUE_REPLAY];
    if (!list_take(&queue->entries))
        return;
    const belay_failure *failure = abort_failure(ledger->scope);
    recorder_end(&ledger->recorder, ledger->replay.serial, failure ? failure->cause : BELAY_OK,
                 clock_now());
    start_clock(ledger, queue, 0);
    publish(ledger->pending, observe(ledger->pending) - 1);
}

void ledger_show_replay(ledger *ledger, const replay *running)
{
    if (!running || abort_is_halted(ledger->scope)) {
        hide_replay(ledger);
        return;
    }

    op_queue *queue = &ledger->queues[QUEUE_REPLAY];
    posted_op *shown = &ledger->replay.op;
    op_signature signature = running->signature;
    signature.is_captured = true;
    bool is_first = !first_in(queue);
    if (is_first) {
        publish(ledger->pending, observe(ledger->pending) + 1);
        list_append(&queue->entries, &ledger->replay.node);
    }
    if (is_first || shown->number != running->number ||
        !signature_equal(&shown->signature, &signature) ||
        observe(queue->head.since) != running->since) {
        if (!is_first)
            recorder_end(&ledger->recorder, ledger->replay.serial, BELAY_OK, running->since);
        ledger->replay.serial =
            recorder_post(&ledger->recorder, running->number, &signature, running->since);
        *shown = (posted_op){
            .number = running->number, .signature = signature, .timeout = running->timeout};
        start_clock(ledger, queue, running->since);
    }
    publish(queue->head.waiting_for, running->waiting_for);
}

/* ---- Deadlines and failure ---- */

/* Says when the queue next needs a look. */
static nanos check_deadline(ledger *ledger, op_queue *queue, nanos now)
{
    const entry *first = first_in(queue);
    if (!first)
        return NANOS_NEVER;
    if (now < observe(queue->head.deadline))
        return observe(queue->head.deadline);

    if (!queue->gives_up_at) {
        pthread_mutex_lock(&ledger->overdue_lock);
        if (ledger->on_overdue)
            loop_call(LOOP_CONTROL, ledger->on_overdue);
        pthread_mutex_unlock(&ledger->overdue_lock);
        /* A loop that was kept from running owes the watchdog its time all the same. */
        queue->gives_up_at = now + LEDGER_DIAGNOSIS_TIME;
    } else if (now >= queue->gives_up_at) {
        const posted_op *op = &first->op;
        abort_fail(ledger->scope, BELAY_ERR_TIMEOUT, -1, "%s did not end within %s at rank %d",
                   signature_describe_run(&op->signature, op->number).text,
                   clock_describe(op->timeout).text, ledger->rank);
    }
    return queue->gives_up_at;
}

static void fail_all(ledger *ledger, belay_status cause, nanos now)
{
    hide_replay(ledger);
    memset(ledger->host_transfers, 0, sizeof ledger->host_transfers);
    for (int each = 0; each < ledger->queue_count; each++) {
        op_queue *queue = &ledger->queues[each];
        for (list_node *node; (node = list_take(&queue->entries));)
            end_token(ledger, container_of(node, entry, node), cause, now);
        start_clock(ledger, queue, now);
    }
}

static bool poll_ledger(engine_part *part, nanos now)
{
    ledger *ledger = container_of(part, struct ledger, engine_part);
    if (ledger_is_empty(ledger))
        return false;

    if (now >= ledger->next_check) {
        ledger->next_check = NANOS_NEVER;
        for (int each = 0; each < ledger->queue_count; each++)
            ledger->next_check =
                nanos_min(ledger->next_check, check_deadline(ledger, &ledger->queues[each], now));
    }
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
    return ledger_is_empty(ledger) ? NANOS_NEVER : ledger->next_check;
}

static bool is_quiet(abort_part *part)
{
    return ledger_is_empty(container_of(part, ledger, abort_part));
}

static void reclaim(abort_part *part)
{
    ledger *ledger = container_of(part, struct ledger, abort_part);
    free(ledger->pool);
    free(ledger->history);
    free(ledger);
}

belay_status ledger_new(abort_scope *scope, int rank, int size, int max_in_flight, ledger **made)
{
    size_t capacity = 2;
    while (capacity <= (size_t)max_in_flight)
        capacity *= 2;

    int queue_count = ledger_queue_count(size);
    ledger *ledger = calloc(1, sizeof *ledger + (size_t)queue_count * sizeof(op_queue));
    if (!ledger)
        return refuse_errno("allocate the queue of operations");
    ledger->scope = scope;
    ledger->rank = rank;
    ledger->queue_count = queue_count;
    ledger->next_check = NANOS_NEVER;
    ledger->mask = capacity - 1;
    ledger->replay.queue = QUEUE_REPLAY;
    ledger->engine_part = (engine_part){.poll = poll_ledger, .rest = next_alarm};
    ledger->abort_part = (abort_part){.is_quiet = is_quiet, .reclaim = reclaim};
    for (int each = 0; each < CLASS_COUNT; each++)
        ledger->room[each] = (size_t)max_in_flight;
    for (int each = 0; each < queue_count; each++)
        list_init(&ledger->queues[each].entries);
    list_init(&ledger->spare);
    pthread_mutex_init(&ledger->overdue_lock, NULL);
    abort_add(scope, &ledger->abort_part);

    ledger->history = calloc(capacity, sizeof *ledger->history);
    ledger->pool = calloc(CLASS_COUNT * (size_t)max_in_flight, sizeof *ledger->pool);
    if (!ledger->history || !ledger->pool)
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
    return shared_head_read(&ledger->queues[queue].head, view);
}

uint64_t ledger_posted(const ledger *ledger)
{
    return observe(ledger->posted);
}

uint64_t ledger_finished(const ledger *ledger)
{
    return observe(ledger->scope->first_unfinished);
}

uint64_t ledger_transfers_posted(const ledger *ledger, ledger_queue queue)
{
    return observe(ledger->queues[queue].transfers_posted);
}

uint64_t ledger_transfers_finished(const ledger *ledger, ledger_queue queue)
{
    return observe(ledger->queues[queue].transfers_finished);
}

bool ledger_is_empty(const ledger *ledger)
{
    return observe(ledger->pending) == 0;
}

bool ledger_signature(const ledger *ledger, uint64_t number, op_signature *signature)
{
    if (number >= ledger_posted(ledger))
        return false;
    *signature = shared_signature_read(&ledger->history[number & ledger->mask]);
    /* The post that reuses this place writes it before it is counted. */
    return ledger_posted(ledger) - number <= ledger->mask;
}

const recorder *ledger_recorder(const ledger *ledger)
{
    return &ledger->recorder;
}

void ledger_on_overdue(ledger *ledger, loop_task *task)
{
    pthread_mutex_lock(&ledger->overdue_lock);
    ledger->on_overdue = task;
    pthread_mutex_unlock(&ledger->overdue_lock);
}
