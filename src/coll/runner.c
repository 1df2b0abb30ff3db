#include "coll/runner.h"

_Static_assert(PLAN_LANES < LINK_DEPTH, "the ranks could deadlock: see plan.h");
_Static_assert(RANKS_MAX <= REDUCE_PORTS_MAX, "a move has up to one port for each rank, each way");

static const schedule_step *current_step(const runner *self)
{
    return &self->steps->steps[self->place.step];
}

/* Those that the step sends, then those that it receives. */
static const schedule_message *current_messages(const runner *self)
{
    return &self->steps->messages[current_step(self)->first_message];
}

static op_extent segment_of(const runner *self, bool is_output, int index)
{
    if (self->op->extents)
        return self->op->extents[is_output ? self->host->size + index : index];
    return (op_extent){(size_t)index * self->segment_bytes, self->segment_bytes};
}

static plan_span piece_of(const runner *self, op_extent segment, uint32_t part)
{
    return plan_piece(&self->cut, segment.bytes, self->place.round, self->cell, part);
}

/* ---- Messages ---- */

/* Its tag names the place that receives it. */
static chunk_label label_for(const runner *self, bool is_incoming, int peer)
{
    chunk_label label = {
        self->op->signature,
        (uint64_t)self->place.round * self->steps->step_count + self->place.step + !is_incoming,
    };

    if (self->op->extents)
        label.signature.count =
            segment_of(self, is_incoming, peer).bytes / dtype_bytes(label.signature.dtype);
    return label;
}

static void begin_step(runner *self)
{
    const schedule_step *step = current_step(self);
    const schedule_message *message = current_messages(self);

    self->move = 0;
    self->cell = plan_cell(&self->cut, self->segment_bytes, self->place.round);
    for (uint32_t i = 0; i < step->sends + step->receives; i++, message++) {
        bool is_incoming = i >= step->sends;
        op_extent segment = segment_of(self, is_incoming, message->peer);
        size_t bytes = piece_of(self, segment, message->part).bytes;

        if (bytes > 0 && message->cells != 1)
            bytes = message->cells * self->cell;
        (is_incoming ? self->incoming : self->outgoing)[message->peer] = (parcel){
            .bytes = bytes,
            .cells_left = message->cells,
            .state = bytes > 0 || self->place.round == 0 ? PARCEL_DUE : PARCEL_DONE,
        };
    }
}

static bool open_incoming(runner *self, int peer)
{
    parcel *in = &self->incoming[peer];
    link_chunk chunk;

    if (in->state != PARCEL_DUE)
        return true;
    if (!links_peek(self->host->links, peer, CHANNEL_HOST, &chunk)) {
        ledger_note_waiting(self->host->ledger, self->op, peer);
        return false;
    }

    chunk_label due = label_for(self, true, peer);
    if (!host_check_chunk(self->host, &due.signature, peer, &chunk, &due, in->bytes))
        return false;
    in->data = (char *)chunk.data;
    in->state = PARCEL_OPEN;
    return true;
}

static bool reserve(runner *self, int peer)
{
    parcel *out = &self->outgoing[peer];

    if (out->state != PARCEL_DUE)
        return true;
    out->data = links_reserve(self->host->links, peer, CHANNEL_HOST, out->bytes);
    if (out->data)
        out->state = PARCEL_OPEN;
    return out->data != NULL;
}

static bool open_outgoing(runner *self, int peer)
{
    if (reserve(self, peer))
        return true;

    /* Asks the step's other links too, so that new ones open side by side. */
    for (uint32_t i = 0; i < current_step(self)->sends; i++)
        if (current_messages(self)[i].peer != peer)
            (void)reserve(self, current_messages(self)[i].peer);
    ledger_note_waiting(self->host->ledger, self->op, peer);
    return false;
}

static void close_incoming(runner *self, int peer)
{
    if (self->incoming[peer].state == PARCEL_OPEN)
        links_release(self->host->links, peer, CHANNEL_HOST);
    self->incoming[peer].state = PARCEL_DONE;
}

static void close_outgoing(runner *self, int peer)
{
    parcel *out = &self->outgoing[peer];

    if (out->state == PARCEL_OPEN) {
        chunk_label label = label_for(self, false, peer);
        links_commit(self->host->links, peer, CHANNEL_HOST, out->bytes, &label);
    }
    out->state = PARCEL_DONE;
}

/* Sees to the messages that the moves have left, for want of bytes. Receiving comes first: in a
 * barrier, a message says that those before it have arrived. */
static bool end_step(runner *self, size_t *spent)
{
    const schedule_step *step = current_step(self);
    const schedule_message *sends = current_messages(self);
    const schedule_message *receives = sends + step->sends;

    for (uint32_t i = 0; i < step->receives; i++) {
        int peer = receives[i].peer;
        if (!open_incoming(self, peer))
            return false;
        *spent += self->incoming[peer].state == PARCEL_OPEN ? HOST_TOUCH_COST : 0;
        close_incoming(self, peer);
    }
    for (uint32_t i = 0; i < step->sends; i++) {
        int peer = sends[i].peer;
        if (!open_outgoing(self, peer))
            return false;
        *spent += self->outgoing[peer].state == PARCEL_OPEN ? HOST_TOUCH_COST : 0;
        close_outgoing(self, peer);
    }
    return true;
}

/* ---- Moves ---- */

/* In an alltoallv, a move has a buffer at one end at least, whose segment gives its length. */
static plan_span span_of(const runner *self, const schedule_move *move, const schedule_port *ports)
{
    bool is_output = ports[0].place != PORT_INPUT;
    int index = self->op->extents ? ports[is_output].index : 0;

    return piece_of(self, segment_of(self, is_output, index), move->part);
}

static char *address_of(const runner *self, schedule_port port, const parcel *parcels,
                        size_t offset)
{
    if (port.place >= 0)
        return parcels[port.place].data + port.index * self->cell;
    if (port.place == PORT_SCRATCH)
        return self->scratch + self->place.round % PLAN_LANES * self->host->chunk_max +
               port.index * self->cell;

    bool is_output = port.place == PORT_OUTPUT;
    char *buffer = is_output ? self->op->recv : (char *)self->op->send;
    return buffer + segment_of(self, is_output, port.index).offset + offset;
}

static void combine(const runner *self, const schedule_move *move, const schedule_port *from,
                    plan_span span)
{
    const schedule_port *to = from + move->sources;
    const void *sources[RANKS_MAX];
    void *destinations[RANKS_MAX];
    reduction job = {
        .dtype = self->op->signature.dtype,
        .redop = self->op->signature.redop,
        .bytes = span.bytes,
        .sources = sources,
        .destinations = destinations,
        .source_count = move->sources,
        .destination_count = move->destinations,
        .ranks = (unsigned)self->host->size,
        .wraps = self->op->signature.wraps,
        .has_wide_destinations = to[0].is_wide,
        .streams = self->streams && to[0].place == PORT_OUTPUT,
    };

    for (unsigned i = 0; i < move->sources; i++) {
        sources[i] = address_of(self, from[i], self->incoming, span.offset);
        job.wide_sources |= (uint64_t)from[i].is_wide << i;
        if (from[i].place == PORT_INPUT && job.redop == BELAY_PREMUL_SUM) {
            job.scalar = &self->op->scalar;
            job.scaled_source = i;
        }
    }
    for (unsigned i = 0; i < move->destinations; i++)
        destinations[i] = address_of(self, to[i], self->outgoing, span.offset);
    reduce(self->host->isa, &job);
}

/* True if those were the last. */
static bool use_cells(const runner *self, schedule_port port, parcel *parcels)
{
    if (port.place < 0)
        return false;
    parcels[port.place].cells_left -=
        port.is_wide ? dtype_widening(self->op->signature.dtype, self->op->signature.redop) : 1;
    return parcels[port.place].cells_left == 0;
}

/* Does all of the move or none of it. */
static bool try_move(runner *self, const schedule_move *move, size_t *spent)
{
    const schedule_port *from = &self->steps->ports[move->first_port];
    const schedule_port *to = from + move->sources;
    plan_span span = span_of(self, move, from);

    if (span.bytes == 0)
        return true;
    for (uint32_t i = 0; i < move->sources && move->sources > 2; i++)
        if (from[i].place >= 0 && self->incoming[from[i].place].state == PARCEL_DUE)
            links_prefetch(self->host->links, from[i].place, CHANNEL_HOST);
    for (uint32_t i = 0; i < move->sources; i++)
        if (from[i].place >= 0 && !open_incoming(self, from[i].place))
            return false;
    for (uint32_t i = 0; i < move->destinations; i++)
        if (to[i].place >= 0 && !open_outgoing(self, to[i].place))
            return false;

    combine(self, move, from, span);

    for (uint32_t i = 0; i < move->destinations; i++)
        if (use_cells(self, to[i], self->outgoing))
            close_outgoing(self, to[i].place);
    for (uint32_t i = 0; i < move->sources; i++)
        if (use_cells(self, from[i], self->incoming))
            close_incoming(self, from[i].place);
    *spent += (span.bytes + HOST_TOUCH_COST) * (move->sources + move->destinations);
    return true;
}

/* ---- The operation ---- */

static bool has_output_per_rank(op_kind kind)
{
    return kind == OP_ALLGATHER || kind == OP_GATHER || kind == OP_ALLTOALL;
}

void runner_start(runner *self, const posted_op *op, const schedule *steps)
{
    int size = self->host->size;
    size_t bytes = op->signature.count * dtype_bytes(op->signature.dtype);
    size_t output_bytes = has_output_per_rank(op->signature.kind) ? bytes * (size_t)size : bytes;

    for (int i = 0; op->extents && i < 2 * size; i++) {
        if (op->extents[i].bytes > bytes)
            bytes = op->extents[i].bytes;
        output_bytes += i < size ? 0 : op->extents[i].bytes;
    }
    self->op = op;
    self->steps = steps;
    self->segment_bytes = bytes;
    self->streams = output_bytes >= PLAN_STREAMING_BYTES && op->send != op->recv;
    self->cut = plan_make(steps, bytes, self->host->chunk_best, self->host->chunk_max);
    self->place = (plan_place){0};
    begin_step(self);
}

runner_result runner_run(runner *self, size_t *spent, size_t budget)
{
    while (*spent < budget) {
        const schedule_step *step = current_step(self);

        if (abort_is_halted(self->host->scope))
            return RUNNER_WAITING;
        if (self->move < step->moves) {
            if (!try_move(self, &self->steps->moves[step->first_move + self->move], spent))
                return RUNNER_WAITING;
            self->move++;
            continue;
        }

        if (!end_step(self, spent))
            return RUNNER_WAITING;
        if (!plan_advance(&self->cut, &self->place))
            return RUNNER_DONE;
        begin_step(self);
    }
    return RUNNER_BUSY;
}
