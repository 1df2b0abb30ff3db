#include "sim/link_pair.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/check.h"

/* One end's share of a dial. */
typedef struct pending_call {
    int end;
    int rail;
    rail_call call;
    wire *wire; /* NULL: it fails */
    int error;
    nanos due;
    list_node node;
} pending_call;

void pair_fail(const link_pair *pair, const char *file, int line, const char *what)
{
    check_fail(file, line,
               "seed %" PRIu64 ", at %.3f s: %s (run it alone with SIM_SEED=%" PRIu64 ")",
               pair->plan.seed, (double)pair->net.now / SECOND, what, pair->plan.seed);
}

/* ---- The link's host ---- */

static void add_call(link_pair *pair, pending_call call)
{
    pending_call *added = malloc(sizeof *added);
    expect(added);
    *added = call;
    list_append(&pair->calls, &added->node);
}

static void discard_wire(wire *unwanted)
{
    if (!unwanted)
        return;
    unwanted->transport->close(unwanted);
    unwanted->transport->free(unwanted);
}

static void dial(void *arg, int index, rail_call call, nanos patience)
{
    pair_end *end = arg;
    link_pair *pair = end->pair;
    fabric *net = &pair->net;
    const sim_rail *path = &net->rails[index];
    end->dials[index]++;

    pending_call own = {.end = end->index, .rail = index, .call = call, .error = ETIMEDOUT};
    pending_call other = own;
    other.end = !end->index;
    own.due = net->now + 4 * path->delay + fabric_random(net, 4 * path->jitter + path->delay);
    other.due = net->now + 4 * path->delay + fabric_random(net, 4 * path->jitter + path->delay);

    bool is_stopped = pair->ends[other.end].paused_until > net->now && !pair->hangs_up;
    if (pair->refuses_dials) {
        own.error = ECONNREFUSED;
    } else if (path->drops_to[0] || path->drops_to[1] || is_stopped) {
        own.due = net->now + patience;
    } else {
        wire *wires[2];
        fabric_connect(net, index, wires);
        own.wire = wires[own.end];
        other.wire = wires[other.end];
        if (pair->hangs_up)
            discard_wire(other.wire);
        else
            add_call(pair, other);
    }
    if (own.due > net->now + patience) {
        discard_wire(own.wire);
        own.wire = NULL;
        own.due = net->now + patience;
    }
    add_call(pair, own);
}

static void report(void *arg, int index, rail_news news, const char *reason)
{
    pair_end *end = arg;
    end->losses[index] += news == NEWS_LOST;
    end->returns[index] += news == NEWS_RETURNED;
    int outstanding = end->losses[index] - end->returns[index];
    pair_expect(end->pair, outstanding == 0 || outstanding == 1);
    pair_expect(end->pair, news == NEWS_RETURNED || reason[0]);
}

static void fail_link(void *arg, belay_status cause, const char *reason)
{
    (void)cause;
    pair_fail(((pair_end *)arg)->pair, __FILE__, __LINE__, reason);
}

/* ---- The users ---- */

static uint64_t chunk_mark(int sender, int channel, uint32_t number)
{
    return ((uint64_t)number << 8 | (uint64_t)channel << 1 | (uint64_t)sender) *
               0x9e3779b97f4a7c15U +
           1;
}

static size_t chunk_bytes(const link_pair *pair, uint64_t mark)
{
    static const size_t sizes[] = {0, 8, 8, 1000, STRIPE_FROM_BYTES, SIM_CHUNK_MAX};
    return pair->plan.has_mixed_sizes ? sizes[(mark >> 40) % count_of(sizes)] : SIM_CHUNK_MAX;
}

static bool send_chunks(pair_end *end, link_channel channel)
{
    bool moved = false;
    void *room;
    while (end->sent[channel] < end->to_send[channel] &&
           (room = peer_link_reserve(&end->link, channel))) {
        chunk_label label = {.tag = chunk_mark(end->index, channel, end->sent[channel]++)};
        size_t bytes = chunk_bytes(end->pair, label.tag);
        memset(room, (int)(label.tag >> 56), bytes);
        peer_link_commit(&end->link, channel, bytes, &label, end->pair->net.now);
        moved = true;
    }
    return moved;
}

static void check_chunk(pair_end *end, link_channel channel, const link_chunk *chunk)
{
    link_pair *pair = end->pair;
    uint64_t mark = chunk_mark(!end->index, channel, end->received[channel]);
    const uint8_t *data = chunk->data;
    pair_expect(pair, end->received[channel] < pair->ends[!end->index].sent[channel]);
    pair_expect(pair, chunk->label.tag == mark);
    pair_expect(pair, chunk->bytes == chunk_bytes(pair, mark));
    pair_expect(pair, chunk->bytes == 0 ||
                          (data[0] == mark >> 56 && memcmp(data, data + 1, chunk->bytes - 1) == 0));
}

/* A late write seldom changes the bytes, but it must not happen at all. */
static void check_landing(fabric *net, int end, const frame_header *header)
{
    link_pair *pair = container_of(net, link_pair, net);
    link_frame frame = {.header = *header};
    channel_receipt receipt = pair->ends[end].link.receiving[frame.channel].receipt;
    pair_expect(pair, frame.bytes == 0 || !receipt_covers(receipt, frame.sequence));
}

/* A chunk is checked on every pass while it is held, since it must not change. */
static bool receive_chunks(pair_end *end, link_channel channel)
{
    fabric *net = &end->pair->net;
    bool moved = false;
    link_chunk chunk;
    while (peer_link_peek(&end->link, channel, &chunk)) {
        check_chunk(end, channel, &chunk);
        if (end->holds_until[channel] == NANOS_NEVER)
            end->holds_until[channel] = net->now + fabric_random(net, end->pair->plan.think_time);
        if (net->now < end->holds_until[channel])
            break;
        peer_link_release(&end->link, channel);
        end->holds_until[channel] = NANOS_NEVER;
        end->received[channel]++;
        end->received_bytes += chunk.bytes;
        if (end->received_at)
            end->longest_gap = nanos_max(end->longest_gap, net->now - end->received_at);
        end->received_at = net->now;
        moved = true;
    }
    return moved;
}

/* ---- The scheduler ---- */

static void take_calls(pair_end *end)
{
    link_pair *pair = end->pair;
    rail_set *rails = &end->link.rails;
    list_each_safe (node, &pair->calls) {
        pending_call *call = container_of(node, pending_call, node);
        if (call->end != end->index || call->due > pair->net.now)
            continue;
        if (call->wire && rail_set_wants(rails, call->rail, call->call)) {
            rail_set_adopt(rails, call->rail, call->call, call->wire, pair->net.now);
        } else {
            discard_wire(call->wire);
            rail_set_dial_failed(rails, call->rail, call->call, call->wire ? EALREADY : call->error,
                                 pair->net.now);
        }
        list_remove(node);
        free(call);
    }
}

static void run_end(pair_end *end)
{
    link_pair *pair = end->pair;
    nanos now = pair->net.now;
    pair->net.has_news[end->index] = false;
    take_calls(end);
    for (int passes = 0;; passes++) {
        pair_expect(pair, passes < 1000);
        pair->polls++;
        bool moved = peer_link_poll(&end->link, now);
        for (link_channel c = 0; c < CHANNEL_COUNT; c++) {
            moved |= receive_chunks(end, c);
            moved |= send_chunks(end, c);
        }
        if (!moved && (end->alarm = peer_link_rest(&end->link, now)) > now)
            return;
    }
}

static nanos next_turn(const pair_end *end)
{
    const link_pair *pair = end->pair;
    nanos next = pair->net.has_news[end->index] ? pair->net.now : end->alarm;
    for (int c = 0; c < CHANNEL_COUNT; c++)
        next = nanos_min(next, end->holds_until[c]);
    list_each (node, &pair->calls) {
        const pending_call *call = container_of(node, pending_call, node);
        if (call->end == end->index)
            next = nanos_min(next, call->due);
    }
    return nanos_max(next, end->paused_until);
}

/* False if nothing happens up to `until`, which is then the time. */
static bool step(link_pair *pair, nanos until)
{
    fabric *net = &pair->net;
    nanos next = nanos_min(next_turn(&pair->ends[0]), next_turn(&pair->ends[1]));
    next = nanos_max(nanos_min(next, fabric_next_event(net)), net->now);
    net->now = nanos_min(next, until);
    if (next > until)
        return false;

    fabric_run(net);
    pair_end *end = &pair->ends[fabric_random(net, 2)];
    if (next_turn(end) <= net->now)
        run_end(end);
    return true;
}

void pair_run_for(link_pair *pair, nanos duration)
{
    nanos until = pair->net.now + duration;
    while (step(pair, until))
        continue;
}

static bool is_finished(const link_pair *pair)
{
    for (int e = 0; e < 2; e++) {
        for (int c = 0; c < CHANNEL_COUNT; c++) {
            if (pair->ends[!e].received[c] < pair->ends[e].to_send[c])
                return false;
        }
    }
    return pair->ends[0].link.unarrived == 0 && pair->ends[1].link.unarrived == 0;
}

nanos pair_finish(link_pair *pair, nanos limit)
{
    nanos start = pair->net.now;
    while (!is_finished(pair)) {
        if (!step(pair, start + limit))
            pair_fail(pair, __FILE__, __LINE__, "the transfer has not finished");
    }
    return pair->net.now - start;
}

/* ---- Set-up and faults ---- */

link_pair *pair_new(const pair_plan *plan)
{
    link_pair *pair = calloc(1, sizeof *pair);
    expect(pair);
    pair->plan = *plan;
    pair->net.random = plan->seed;
    pair->net.now = SECOND;
    pair->net.on_landing = check_landing;
    list_init(&pair->net.connections);
    list_init(&pair->calls);
    for (int i = 0; i < SIM_RAILS; i++)
        pair->net.rails[i] = (sim_rail){.delay = 50 * MICROSECOND,
                                        .jitter = 10 * MICROSECOND,
                                        .nanos_per_byte = 100,
                                        .room = SIM_WIRE_DEPTH};
    return pair;
}

static void start_end(link_pair *pair, int index)
{
    pair_end *end = &pair->ends[index];
    end->pair = pair;
    end->index = index;
    rail_set_plan plan = {.host = {dial, report, fail_link, end},
                          .rail_timeout = pair->plan.rail_timeout,
                          .is_higher_rank = index,
                          .count = pair->plan.rails,
                          .counters = end->counters};
    for (int i = 0; i < plan.count; i++)
        plan.verbs_rails |= (unsigned)pair->net.rails[i].is_one_sided << i;
    char *areas = malloc(2 * peer_link_area_bytes(SIM_CHUNK_MAX));
    expect(areas);
    peer_link_init(&end->link, &plan, areas, SIM_CHUNK_MAX);
    pair->net.memory[index] = peer_link_memory(&end->link);

    uint32_t first = pair->plan.first_sequence;
    for (int c = 0; c < CHANNEL_COUNT; c++) {
        end->link.sending[c] = (send_window){.released = first, .committed = first};
        end->link.receiving[c] = (receive_window){.receipt.released = first, .told = first};
        end->holds_until[c] = NANOS_NEVER;
    }
}

void pair_start(link_pair *pair)
{
    start_end(pair, 0);
    start_end(pair, 1);
}

void pair_free(link_pair *pair)
{
    list_each_safe (node, &pair->calls)
        free(container_of(node, pending_call, node));
    fabric_free(&pair->net);
    free(pair->ends[0].link.source);
    free(pair->ends[1].link.source);
    free(pair);
}

void pair_send(link_pair *pair, int end, link_channel channel, uint32_t chunks)
{
    pair->ends[end].to_send[channel] += chunks;
    pair->net.has_news[end] = true;
}

void pair_cut(link_pair *pair, int index, bool is_cut)
{
    for (int end = 0; end < 2; end++) {
        pair->net.rails[index].drops_to[end] = is_cut;
        pair->net.rails[index].drops_payloads_to[end] = false;
    }
}

void pair_note_nic(link_pair *pair, int end, int index, bool is_up)
{
    rail_set *rails = &pair->ends[end].link.rails;
    if (is_up)
        rail_set_note_nic_up(rails, index, pair->net.now);
    else
        rail_set_lose(rails, index, pair->net.now, true, "the NIC went down");
    pair->net.has_news[end] = true;
}
