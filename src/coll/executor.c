#include "coll/executor.h"

#include <inttypes.h>
#include <stdlib.h>

#include "coll/plan.h"
#include "coll/reduce.h"
#include "util/refusal.h"

_Static_assert(PLAN_LANES < LINK_DEPTH, "the ranks could deadlock: see plan.h");
_Static_assert(RANKS_MAX <= REDUCE_PORTS_MAX, "a move has up to one port for each rank, each way");

/* A poll starts no further move once it has read and written this many bytes. Each port counts for
 * a little more than its bytes, so that a long queue of small operations is bounded too. */
#define POLL_BUDGET ((size_t)2 << 20)
#define PORT_COST ((size_t)8 << 10)

/* How far the operation at the head of the queue has got. */
typedef struct running_op {
    const schedule *steps; /* NULL between operations */
    plan cut;
    plan_place place;
    uint32_t move;    /* within the step */
    uint32_t arrived; /* how many of that move's sources are at hand, and checked */
} running_op;

struct executor {
    engine_part part;
    abort_part stopper;
    abort_scope *scope;
    ledger *ledger;
    links *links;
    int rank;
    int size;
    bool crosses_network;
    size_t chunk_bytes;
    reduce_isa isa;
    schedule schedules[ALGORITHM_COUNT];

    running_op running;
    bool is_waiting; /* for a link, which will see to the next pass */
    const void *sources[RANKS_MAX];
    void *destinations[RANKS_MAX];
};

static void start(executor *self, const posted_op *op)
{
    size_t bytes = op->signature.count * dtype_bytes(op->signature.dtype);
    const schedule *steps =
        &self->schedules[plan_algorithm(bytes, self->size, self->crosses_network)];

    self->running = (running_op){.steps = steps, .cut = plan_make(steps, bytes, self->chunk_bytes)};
}

/* Names a message by the place that receives it. */
static uint64_t tag_for(const running_op *running, uint32_t step)
{
    return (uint64_t)running->place.round * running->steps->step_count + step;
}

static void wait_for(executor *self, int peer)
{
    self->is_waiting = true;
    ledger_note_waiting(self->ledger, QUEUE_HOST, peer);
}

/* Fails the scope if it is not the chunk that is due. */
static bool check_chunk(executor *self, const posted_op *op, int peer, const link_chunk *chunk,
                        size_t bytes)
{
    if (!signature_equal(&op->signature, &chunk->label.signature)) {
        signature_fail_mismatch(self->scope, self->rank, &op->signature, peer,
                                &chunk->label.signature);
        return false;
    }

    uint64_t tag = tag_for(&self->running, self->running.place.step);
    if (chunk->bytes != bytes || chunk->label.tag != tag) {
        abort_fail(self->scope, BELAY_ERR_INTERNAL, peer,
                   "in %s, rank %d sent piece %" PRIu64 " of %zu bytes where rank %d expected "
                   "piece %" PRIu64 " of %zu bytes",
                   signature_describe(&op->signature).text, peer, chunk->label.tag, chunk->bytes,
                   self->rank, tag, bytes);
        return false;
    }
    return true;
}

/* The user's pointers may be NULL if there is nothing to move. */
static void *in_buffer(const posted_op *op, schedule_port port, plan_span span)
{
    if (span.bytes == 0)
        return NULL;
    return (port == PORT_INPUT ? (char *)op->send : (char *)op->recv) + span.offset;
}

static bool find_sources(executor *self, const posted_op *op, const schedule_port *ports,
                         uint32_t count, plan_span span)
{
    for (uint32_t i = self->running.arrived; i < count; i = ++self->running.arrived) {
        if (ports[i] < 0) {
            self->sources[i] = in_buffer(op, ports[i], span);
            continue;
        }

        link_chunk chunk;
        if (!links_peek(self->links, ports[i], CHANNEL_HOST, &chunk)) {
            wait_for(self, ports[i]);
            return false;
        }
        if (!check_chunk(self, op, ports[i], &chunk, span.bytes))
            return false;
        self->sources[i] = chunk.data;
    }
    return true;
}

/* Asks every link even after one has no room, so that new links open side by side. */
static bool find_destinations(executor *self, const posted_op *op, const schedule_port *ports,
                              uint32_t count, plan_span span)
{
    bool has_room = true;

    for (uint32_t i = 0; i < count; i++) {
        if (ports[i] < 0) {
            self->destinations[i] = in_buffer(op, ports[i], span);
            continue;
        }

        self->destinations[i] = links_reserve(self->links, ports[i], CHANNEL_HOST, span.bytes);
        if (!self->destinations[i] && has_room) {
            wait_for(self, ports[i]);
            has_room = false;
        }
    }
    return has_room;
}

/* Does all of the current move or none of it. Returns what it cost; 0 if it cannot be done. */
static size_t try_move(executor *self, const posted_op *op)
{
    const running_op *running = &self->running;
    const schedule *steps = running->steps;
    const schedule_move *move =
        &steps->moves[steps->steps[running->place.step].first_move + running->move];
    const schedule_port *from = &steps->ports[move->first_port];
    const schedule_port *to = from + move->sources;
    plan_span span = plan_part(&running->cut, running->place.round, move->part);

    if (!find_sources(self, op, from, move->sources, span) ||
        !find_destinations(self, op, to, move->destinations, span))
        return 0;

    reduction job = {
        .dtype = op->signature.dtype,
        .redop = op->signature.redop,
        .bytes = span.bytes,
        .sources = self->sources,
        .destinations = self->destinations,
        .source_count = move->sources,
        .destination_count = move->destinations,
        .streams = to[0] == PORT_OUTPUT && running->cut.bytes >= PLAN_STREAMING_BYTES &&
                   op->send != op->recv,
    };
    reduce(self->isa, &job);

    chunk_label label = {op->signature, tag_for(running, running->place.step + 1)};
    for (uint32_t i = 0; i < move->destinations; i++)
        if (to[i] >= 0)
            links_commit(self->links, to[i], CHANNEL_HOST, span.bytes, &label);
    for (uint32_t i = 0; i < move->sources; i++)
        if (from[i] >= 0)
            links_release(self->links, from[i], CHANNEL_HOST);

    return (span.bytes + PORT_COST) * (move->sources + move->destinations);
}

/* False if that was the operation's last move. */
static bool advance(running_op *running)
{
    running->arrived = 0;
    if (++running->move < running->steps->steps[running->place.step].moves)
        return true;

    running->move = 0;
    return plan_advance(&running->cut, &running->place);
}

static void finish(executor *self, nanos now)
{
    self->running.steps = NULL;
    /* A halt on another thread takes back the chunks, perhaps while the last move was reading. */
    if (!abort_is_halted(self->scope))
        ledger_finish(self->ledger, QUEUE_HOST, now);
}

static const posted_op *runnable_op(const executor *self)
{
    return abort_is_halted(self->scope) ? NULL : ledger_head(self->ledger, QUEUE_HOST);
}

static bool poll_executor(engine_part *part, nanos now)
{
    executor *self = container_of(part, executor, part);
    size_t spent = 0;

    self->is_waiting = false;
    while (spent < POLL_BUDGET) {
        const posted_op *op = runnable_op(self);
        if (!op)
            break;
        if (!self->running.steps)
            start(self, op);

        size_t cost = try_move(self, op);
        if (cost == 0)
            break;
        spent += cost;
        if (!advance(&self->running))
            finish(self, now);
    }
    return spent > 0;
}

static nanos rest_executor(engine_part *part, nanos now)
{
    const executor *self = container_of(part, executor, part);

    return !self->is_waiting && runnable_op(self) ? now : NANOS_NEVER;
}

static void free_executor(executor *self)
{
    for (int algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++)
        schedule_free(&self->schedules[algorithm]);
    free(self);
}

static void reclaim_executor(abort_part *part)
{
    free_executor(container_of(part, executor, stopper));
}

/* Being neighbours is an equivalence, so every rank gets the same answer. */
static bool crosses_network(const roster *ranks)
{
    for (int rank = 1; rank < ranks->size; rank++)
        if (!roster_are_neighbours(ranks, 0, rank))
            return true;
    return false;
}

belay_status executor_new(abort_scope *scope, const roster *ranks, ledger *operations, links *peers,
                          executor **made)
{
    executor *self = malloc(sizeof *self);
    if (!self)
        return refuse(BELAY_ERR_NO_MEMORY, "out of memory for the host executor");

    *self = (executor){
        .part = {.poll = poll_executor, .rest = rest_executor},
        .stopper = {.reclaim = reclaim_executor},
        .scope = scope,
        .ledger = operations,
        .links = peers,
        .rank = ranks->rank,
        .size = ranks->size,
        .crosses_network = crosses_network(ranks),
        .chunk_bytes = links_chunk_best(peers),
        .isa = reduce_best_isa(),
    };
    for (int algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++) {
        belay_status status =
            schedule_make(algorithm, self->rank, self->size, &self->schedules[algorithm]);
        if (status != BELAY_OK) {
            free_executor(self);
            return status;
        }
    }

    abort_add(scope, &self->stopper);
    *made = self;
    return BELAY_OK;
}

engine_part *executor_part(executor *self)
{
    return &self->part;
}
