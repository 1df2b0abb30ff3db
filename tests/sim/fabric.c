#include "sim/fabric.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/check.h"

#define FIRST_RETRANSMISSION (200 * MILLISECOND)
#define ONE_SIDED_GIVES_UP (270 * MILLISECOND)

typedef struct flight {
    frame_header header;
    nanos starts_at; /* its bytes trickle in from here */
    nanos arrives_at;
    bool has_come_before;
} flight;

typedef struct half {
    wire wire;
    struct connection *connection;
    int end;
    bool is_closing;
    bool is_closed;
    bool is_broken;
    bool is_freed;
    nanos closes_at;
    nanos breaks_at;
    uint64_t progress;
    nanos unconfirmed_since; /* its frames arrive, but the confirmations are dropped */

    /* The frames that come to this half: those from `read` to `arrived` are here. */
    flight frames[SIM_WIRE_DEPTH];
    unsigned read;
    unsigned arrived;
    unsigned sent;
    nanos backoff; /* 0 unless the oldest frame in flight has been dropped */
} half;

typedef struct connection {
    fabric *net;
    sim_rail *rail;
    half halves[2];
    list_node node;
} connection;

int64_t fabric_random(fabric *net, int64_t limit)
{
    net->random = net->random * 6364136223846793005U + 1442695040888963407U;
    uint64_t mixed = (net->random ^ net->random >> 31) * 0x9e3779b97f4a7c15U;
    return limit > 0 ? (int64_t)((mixed >> 16) % (uint64_t)limit) : 0;
}

static half *as_half(wire *base)
{
    return container_of(base, half, wire);
}

static half *opposite(const half *h)
{
    return &h->connection->halves[!h->end];
}

static flight *frame_at(half *h, unsigned number)
{
    return &h->frames[number % SIM_WIRE_DEPTH];
}

/* The source is read as late as can be, so that a slot that is reused too soon shows. */
static void land(const half *to, const frame_header *header)
{
    fabric *net = to->connection->net;
    net->on_landing(net, to->end, header);
    expect((size_t)header->offset + header->bytes <= net->memory[to->end].bytes);
    memcpy(net->memory[to->end].landing + header->offset,
           net->memory[!to->end].source + header->offset, header->bytes);
}

/* ---- The transport ---- */

static bool sim_send(wire *base, const frame_header *header, const void *payload)
{
    half *from = as_half(base);
    half *to = opposite(from);
    fabric *net = from->connection->net;
    sim_rail *path = from->connection->rail;
    expect(!from->is_closing);
    expect(payload == net->memory[from->end].source + header->offset);
    if (from->is_broken || (int)(to->sent - to->read) >= path->room)
        return false;

    nanos start = nanos_max(net->now, path->busy_until[to->end]);
    nanos duration = (nanos)(path->nanos_per_byte * (double)(sizeof *header + header->bytes));
    nanos delay = path->delay + fabric_random(net, path->jitter);
    path->busy_until[to->end] = start + duration;
    *frame_at(to, to->sent++) = (flight){*header, start + delay, start + duration + delay, false};
    return true;
}

static wire_result sim_receive(wire *base, frame_header *header)
{
    half *h = as_half(base);
    fabric *net = h->connection->net;
    const sim_rail *path = h->connection->rail;
    expect(!h->is_closing);
    if (h->read == h->arrived)
        return h->is_broken ? WIRE_BROKEN : WIRE_IDLE;

    flight *frame = frame_at(h, h->read);
    *header = frame->header;
    if (!path->is_one_sided && !frame->has_come_before)
        land(h, header);
    frame->has_come_before = true;
    if (path->duplicate_every && fabric_random(net, path->duplicate_every) == 0)
        return WIRE_FRAME;
    if ((int)(h->sent - h->read++) >= path->room)
        net->has_news[!h->end] = true;
    return WIRE_FRAME;
}

static uint64_t trickled_bytes(half *to)
{
    const sim_rail *path = to->connection->rail;
    const flight *frame = frame_at(to, to->arrived);
    nanos elapsed = to->connection->net->now - frame->starts_at;
    if (to->arrived == to->sent || to->backoff || path->drops_to[0] || path->drops_to[1] ||
        path->drops_payloads_to[to->end] || elapsed < 0 || path->nanos_per_byte == 0)
        return 0;
    return (uint64_t)((double)elapsed / path->nanos_per_byte);
}

static wire_pulse sim_pulse(wire *base)
{
    half *h = as_half(base);
    bool hears_nothing = h->connection->rail->drops_to[h->end] &&
                         h->connection->net->now - h->unconfirmed_since > FIRST_RETRANSMISSION;
    return (wire_pulse){.progress = h->progress + trickled_bytes(h) + trickled_bytes(opposite(h)),
                        .is_drained = opposite(h)->arrived == opposite(h)->sent,
                        .is_stuck = hears_nothing || opposite(h)->backoff > FIRST_RETRANSMISSION};
}

static void sim_close(wire *base)
{
    half *h = as_half(base);
    fabric *net = h->connection->net;
    const sim_rail *path = h->connection->rail;
    expect(!h->is_closing);
    h->is_closing = true;
    if (path->is_one_sided) {
        h->closes_at = net->now + fabric_random(net, 10 * MILLISECOND + path->jitter);
        return;
    }
    h->is_closed = true;
    if (!path->drops_to[!h->end])
        opposite(h)->breaks_at = net->now + path->delay + path->jitter;
}

static bool sim_is_closed(wire *base)
{
    return as_half(base)->is_closed;
}

static void sim_free(wire *base)
{
    half *h = as_half(base);
    expect(h->is_closing && !h->is_freed);
    h->is_freed = true;
}

static const transport sim_transport = {.send = sim_send,
                                        .receive = sim_receive,
                                        .pulse = sim_pulse,
                                        .close = sim_close,
                                        .is_closed = sim_is_closed,
                                        .free = sim_free};

/* ---- The network ---- */

void fabric_connect(fabric *net, int index, wire *ends[2])
{
    connection *made = calloc(1, sizeof *made);
    expect(made);
    made->net = net;
    made->rail = &net->rails[index];
    for (int end = 0; end < 2; end++) {
        made->halves[end] = (half){.wire = {&sim_transport, ECONNRESET, "reset"},
                                   .connection = made,
                                   .end = end,
                                   .unconfirmed_since = NANOS_NEVER,
                                   .closes_at = NANOS_NEVER,
                                   .breaks_at = NANOS_NEVER};
        ends[end] = &made->halves[end].wire;
    }
    list_append(&net->connections, &made->node);
}

void fabric_reset(fabric *net, int index, int end)
{
    list_each (node, &net->connections) {
        connection *c = container_of(node, connection, node);
        if (c->rail == &net->rails[index])
            c->halves[end].breaks_at = net->now;
    }
}

static nanos next_arrival(half *to)
{
    if (to->arrived == to->sent || (to->is_closed && opposite(to)->is_closing))
        return NANOS_NEVER;
    return frame_at(to, to->arrived)->arrives_at;
}

nanos fabric_next_event(const fabric *net)
{
    nanos next = NANOS_NEVER;
    list_each (node, &net->connections) {
        for (int end = 0; end < 2; end++) {
            half *h = &container_of(node, connection, node)->halves[end];
            next =
                nanos_min(nanos_min(next, next_arrival(h)), nanos_min(h->closes_at, h->breaks_at));
        }
    }
    return next;
}

static void deliver(half *to)
{
    fabric *net = to->connection->net;
    const sim_rail *path = to->connection->rail;
    half *from = opposite(to);
    flight *frame = frame_at(to, to->arrived);
    bool is_dropped =
        path->drops_to[to->end] || (path->drops_payloads_to[to->end] && frame->header.bytes);
    if (is_dropped || to->is_closed) {
        to->backoff = to->backoff ? 2 * to->backoff : FIRST_RETRANSMISSION;
        frame->arrives_at = net->now + to->backoff;
        if (path->is_one_sided)
            from->breaks_at = nanos_min(from->breaks_at, net->now + ONE_SIDED_GIVES_UP);
        else if (!is_dropped && !path->drops_to[from->end])
            from->breaks_at = nanos_min(from->breaks_at, net->now + path->delay);
        return;
    }
    if (path->is_one_sided)
        land(to, &frame->header);
    to->backoff = 0;
    to->arrived++;
    to->progress += frame->header.bytes;
    from->unconfirmed_since =
        path->drops_to[from->end] ? nanos_min(from->unconfirmed_since, net->now) : NANOS_NEVER;
    from->progress += path->drops_to[from->end] ? 0 : sizeof frame->header + frame->header.bytes;
    net->has_news[to->end] = true;
}

static void run_half(half *h)
{
    fabric *net = h->connection->net;
    while (next_arrival(h) <= net->now)
        deliver(h);
    if (h->closes_at <= net->now) {
        h->closes_at = NANOS_NEVER;
        h->is_closed = true;
        net->has_news[h->end] = true;
    }
    if (h->breaks_at <= net->now) {
        h->breaks_at = NANOS_NEVER;
        h->is_broken = true;
        net->has_news[h->end] = true;
    }
}

void fabric_run(fabric *net)
{
    list_each_safe (node, &net->connections) {
        connection *c = container_of(node, connection, node);
        run_half(&c->halves[0]);
        run_half(&c->halves[1]);
        if (c->halves[0].is_freed && c->halves[1].is_freed && c->halves[0].is_closed &&
            c->halves[1].is_closed) {
            list_remove(node);
            free(c);
        }
    }
}

void fabric_free(fabric *net)
{
    list_each_safe (node, &net->connections)
        free(container_of(node, connection, node));
    list_init(&net->connections);
}
