/* Chunks that are lent to a link, on wires that only show what they are given. */
#include <string.h>

#include "harness/check.h"
#include "link/peer_link.h"

#define CHUNK 4096
#define PLACE 64

typedef struct shown_wire {
    wire wire;
    link_frame sent; /* the last with a chunk */
    const char *payload;
    link_frame reply;
    bool has_reply;
} shown_wire;

static peer_link subject;
static shown_wire wires[2];
static char lent[CHUNK];
static char annex[PLACE + CHUNK];
static bool has_failed;

static bool take(wire *base, const frame_header *header, const void *payload)
{
    shown_wire *self = container_of(base, shown_wire, wire);
    if (header->bytes) {
        self->sent.header = *header;
        self->payload = payload;
    }
    return true;
}

static wire_result give(wire *base, frame_header *header)
{
    shown_wire *self = container_of(base, shown_wire, wire);
    if (!self->has_reply)
        return WIRE_IDLE;
    *header = self->reply.header;
    self->has_reply = false;
    return WIRE_FRAME;
}

static void let_go(wire *base)
{
    (void)base;
}

static bool is_gone(wire *base)
{
    return base != NULL;
}

static void dial_nobody(void *arg, int index, rail_call call, nanos patience)
{
    (void)arg, (void)index, (void)call, (void)patience;
}

static void tell_nobody(void *arg, int index, rail_news news, const char *reason)
{
    (void)arg, (void)index, (void)news, (void)reason;
}

static void note_failure(void *arg, belay_status cause, const char *reason)
{
    (void)arg, (void)cause, (void)reason;
    has_failed = true;
}

static void reply(int index, link_frame frame)
{
    wires[index].reply = frame;
    wires[index].has_reply = true;
    peer_link_poll(&subject, 0);
}

static void bring_up(int index)
{
    static const transport showing = {
        .send = take, .receive = give, .close = let_go, .is_closed = is_gone, .free = let_go};
    wires[index].wire.transport = &showing;
    rail_set_adopt(&subject.rails, index, (rail_call){.epoch = 9}, &wires[index].wire, 0);
    peer_link_poll(&subject, 0);
    reply(index, (link_frame){.answered = 1});
}

static bool is_borrowed(void)
{
    return send_window_borrows(&subject.sending[CHANNEL_PROXY], lent);
}

static void open_link(void)
{
    static rail_counters counters[2];
    static char areas[1 << 20];
    expect(2 * peer_link_area_bytes(CHUNK) <= sizeof areas);
    rail_set_plan plan = {
        .host = {.dial = dial_nobody, .report = tell_nobody, .fail = note_failure},
        .rail_timeout = SECOND,
        .count = 2,
        .counters = counters};
    peer_link_init(&subject, &plan, areas, CHUNK);
    subject.annex = annex;
    subject.annex_bytes = sizeof annex;
    bring_up(0);
}

static uint32_t offset_in_annex(void)
{
    return (uint32_t)peer_link_area_bytes(CHUNK) + PLACE;
}

/* The chunk goes out on rail 0, and is lost with it. */
static void lend_and_lose(unsigned verbs_rails)
{
    open_link();
    memset(lent, 7, sizeof lent);
    expect(!is_borrowed() && peer_link_reserve(&subject, CHANNEL_PROXY));
    peer_link_lend(&subject, CHANNEL_PROXY, &(link_chunk){.data = lent, .bytes = CHUNK}, PLACE, 0);
    expect(wires[0].payload == lent && (wires[0].sent.flags & FRAME_URGENT));

    subject.rails.plan.verbs_rails = verbs_rails;
    bring_up(1);
    expect(is_borrowed() && !wires[1].payload);
    reply(1, (link_frame){.retired[0] = 9, .lost_rails = 1});
}

TEST(a_lent_chunk_is_replayed_from_its_place_and_borrowed_until_it_arrives)
{
    lend_and_lose(0);
    expect(wires[1].payload == lent && is_borrowed());
    expect_equal(wires[1].sent.offset, offset_in_annex());
    reply(1, (link_frame){.receipts[CHANNEL_PROXY].arrived = 1});
    expect(!is_borrowed());
}

TEST(verbs_gets_a_copy_in_registered_memory)
{
    lend_and_lose(1U << 1);
    expect(wires[1].payload == subject.source + wires[1].sent.offset && !is_borrowed());
    expect(memcmp(wires[1].payload, lent, sizeof lent) == 0);
}

TEST(only_the_proxys_chunks_are_taken_from_the_annex)
{
    open_link();
    link_frame frame = {.offset = offset_in_annex(),
                        .bytes = CHUNK,
                        .flags = FRAME_HAS_CHUNK,
                        .channel = CHANNEL_PROXY};
    link_chunk chunk;
    reply(0, frame);
    expect(peer_link_peek(&subject, CHANNEL_PROXY, &chunk) && !has_failed);
    expect(chunk.data == annex + PLACE && chunk.bytes == CHUNK);

    frame.channel = CHANNEL_HOST;
    reply(0, frame);
    expect(has_failed && !peer_link_peek(&subject, CHANNEL_HOST, &chunk));
}
