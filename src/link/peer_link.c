#include "link/peer_link.h"

#include <errno.h>
#include <string.h>

/* No page is larger, so hosts with different pages agree. */
#define AREA_ALIGNMENT 65536
/* A poll leaves a wire after this much, so that chunks are used while they are in the cache. */
#define POLL_BYTES ((size_t)256 * 1024)
#define POLL_FRAMES 32
/* A peer that runs has acknowledged by then. */
#define FLUSH_GRACE (20 * MILLISECOND)

_Static_assert(CHANNEL_COUNT *LINK_DEPTH <= TCP_PAYLOADS_MAX, "a wire can hold every chunk");

/* Staggered, or small chunks would all compete for the same cache sets. */
static size_t slot_stride(size_t chunk_max)
{
    return chunk_max + 512;
}

size_t peer_link_area_bytes(size_t chunk_max)
{
    size_t bytes = slot_stride(chunk_max) * LINK_DEPTH * CHANNEL_COUNT;
    return (bytes + AREA_ALIGNMENT - 1) / AREA_ALIGNMENT * AREA_ALIGNMENT;
}

static size_t slot_offset(const peer_link *link, size_t channel, uint32_t sequence)
{
    return (channel * LINK_DEPTH + sequence % LINK_DEPTH) * slot_stride(link->chunk_max);
}

void peer_link_init(peer_link *link, const rail_set_plan *plan, char *areas, size_t chunk_max)
{
    *link = (peer_link){.chunk_max = chunk_max};
    link->source = areas;
    link->landing = areas + peer_link_area_bytes(chunk_max);
    rail_set_init(&link->rails, plan);
}

wire_memory peer_link_memory(const peer_link *link)
{
    return (wire_memory){link->source, link->landing, peer_link_area_bytes(link->chunk_max),
                         link->annex, link->annex_bytes};
}

static rail_counters *counters_of(peer_link *link, int index)
{
    return &link->rails.plan.counters[index];
}

static void fail_link(peer_link *link, belay_status cause, const char *reason)
{
    const link_host *host = &link->rails.plan.host;
    link->has_failed = true;
    host->fail(host->arg, cause, reason);
}

/* ---- Sending ---- */

static bool send_frame(peer_link *link, int index, link_frame *frame, const void *lent, nanos now)
{
    for (int c = 0; c < CHANNEL_COUNT; c++)
        frame->receipts[c] = link->receiving[c].receipt;
    if (!rail_set_send(&link->rails, index, frame, lent ? lent : link->source + frame->offset, now))
        return false;
    /* If this frame is lost, so is its rail, and the news of that carries the credit again. */
    for (int c = 0; c < CHANNEL_COUNT; c++)
        link->receiving[c].told = frame->receipts[c].released;
    return true;
}

static bool send_chunk(peer_link *link, size_t channel, uint32_t sequence, nanos now)
{
    sent_chunk *chunk = send_window_at(&link->sending[channel], sequence);
    unsigned carriers = rail_set_carriers(&link->rails);
    int index = stripe_choose(&link->stripe, carriers, chunk->bytes, now);
    if (index < 0)
        return false;
    size_t offset = slot_offset(link, channel, sequence);
    /* A NIC uses only memory that is registered with it. */
    if (chunk->lent && (link->rails.plan.verbs_rails >> index & 1)) {
        memcpy(link->source + offset, chunk->lent, chunk->bytes);
        chunk->lent = NULL;
    }
    if (chunk->lent && chunk->place != LINK_NO_PLACE)
        offset = peer_link_area_bytes(link->chunk_max) + chunk->place;
    /* Striping needs to know each rail's backlog, and a lender waits for its memory. */
    bool is_striped = (carriers & (carriers - 1)) && chunk->bytes >= STRIPE_FROM_BYTES;
    link_frame frame = {.offset = (uint32_t)offset,
                        .bytes = chunk->bytes,
                        .flags = FRAME_HAS_CHUNK | (is_striped || chunk->lent ? FRAME_URGENT : 0),
                        .channel = (uint8_t)channel,
                        .sequence = sequence,
                        .label = chunk->label};
    if (!send_frame(link, index, &frame, chunk->lent, now))
        return false;

    chunk->stage = CHUNK_SENT;
    chunk->rail = index;
    chunk->epoch = link->rails.rails[index].epoch;
    chunk->sent_at = now;
    link->queued--;
    stripe_on_sent(&link->stripe, index, chunk->bytes);
    counter_add(&counters_of(link, index)->bytes_sent, chunk->bytes);
    counter_add(&counters_of(link, index)->bytes_unacked, chunk->bytes);
    return true;
}

/* Oldest first, and the channels in turn. */
static bool send_queued(peer_link *link, nanos now)
{
    bool has_sent = false;
    for (uint32_t age = 0; age < LINK_DEPTH && link->queued > 0; age++) {
        for (size_t c = 0; c < CHANNEL_COUNT; c++) {
            send_window *window = &link->sending[c];
            uint32_t sequence = window->released + age;
            if (!count_is_before(sequence, window->committed) ||
                send_window_at(window, sequence)->stage != CHUNK_QUEUED)
                continue;
            if (!send_chunk(link, c, sequence, now))
                return has_sent;
            has_sent = true;
        }
    }
    return has_sent;
}

static void send_due_frames(peer_link *link, nanos now)
{
    for (int i = 0; i < link->rails.plan.count; i++) {
        if (rail_set_must_speak(&link->rails, i, now))
            send_frame(link, i, &(link_frame){0}, NULL, now);
    }
}

/* With no rail up, the next wire's first frame carries it. */
static void send_credit(peer_link *link, nanos now)
{
    bool is_owed = false;
    for (int c = 0; c < CHANNEL_COUNT; c++)
        is_owed |= receive_window_owes_credit(&link->receiving[c]);
    if (!is_owed)
        return;

    /* A rail that is held down at this end may be the only one, and in use by the other. */
    unsigned candidates = rail_set_carriers(&link->rails);
    for (int i = 0; candidates == 0 && i < link->rails.plan.count; i++)
        candidates = (unsigned)(link->rails.rails[i].health.phase >= RAIL_HELD) << i;
    int index = stripe_choose(&link->stripe, candidates, STRIPE_FROM_BYTES, now);
    if (index < 0)
        return;
    rail_set_ask(&link->rails, index, false);
    send_frame(link, index, &(link_frame){0}, NULL, now);
}

void *peer_link_reserve(peer_link *link, link_channel channel)
{
    const send_window *window = &link->sending[channel];
    if (!send_window_has_room(window))
        return NULL;
    return link->source + slot_offset(link, channel, window->committed);
}

void peer_link_commit(peer_link *link, link_channel channel, size_t bytes, const chunk_label *label,
                      nanos now)
{
    peer_link_lend(link, channel, &(link_chunk){NULL, bytes, *label}, LINK_NO_PLACE, now);
}

/* Without data, the chunk is in its slot. */
void peer_link_lend(peer_link *link, link_channel channel, const link_chunk *chunk, uint32_t place,
                    nanos now)
{
    send_window *window = &link->sending[channel];
    send_window_commit(window, (uint32_t)chunk->bytes, &chunk->label);
    sent_chunk *added = send_window_at(window, window->committed - 1);
    added->lent = chunk->data;
    added->place = place;
    link->queued++;
    link->unarrived++;
    send_queued(link, now);
}

/* ---- Receiving ---- */

static void note_arrived(peer_link *link, sent_chunk *chunk, nanos now)
{
    chunk->stage = CHUNK_ARRIVED;
    link->unarrived--;
    stripe_on_arrived(&link->stripe, chunk->rail, chunk->bytes, chunk->sent_at, now);
    rail_health_on_carried(&link->rails.rails[chunk->rail].health);
    counter_subtract(&counters_of(link, chunk->rail)->bytes_unacked, chunk->bytes);
}

static void queue_again(peer_link *link, sent_chunk *chunk, const link_frame *frame)
{
    /* A wire that was only replaced is no failure of its rail. */
    bool is_lost = (frame->lost_rails >> chunk->rail & 1) ||
                   link->rails.rails[chunk->rail].health.loss != LOSS_NONE;
    chunk->stage = CHUNK_QUEUED;
    link->queued++;
    stripe_on_lost(&link->stripe, chunk->rail, chunk->bytes);
    counter_subtract(&counters_of(link, chunk->rail)->bytes_unacked, chunk->bytes);
    counter_add(&counters_of(link, chunk->rail)->replays, is_lost);
}

static void take_receipt(peer_link *link, size_t channel, const link_frame *frame, nanos now)
{
    send_window *window = &link->sending[channel];
    channel_receipt receipt = frame->receipts[channel];
    if (!send_window_believes(window, receipt)) {
        fail_link(link, BELAY_ERR_INTERNAL, "it acknowledged a chunk that was never sent");
        return;
    }
    for (uint32_t sequence = window->released; sequence != window->committed; sequence++) {
        sent_chunk *chunk = send_window_at(window, sequence);
        if (chunk->stage != CHUNK_SENT)
            continue;
        if (receipt_covers(receipt, sequence))
            note_arrived(link, chunk, now);
        else if (frame->retired[chunk->rail] >= chunk->epoch)
            queue_again(link, chunk, frame);
    }
    send_window_take_credit(window, receipt);
}

/* NULL unless it is in its own slot, or is the proxy's and in the annex. */
static const char *find_chunk(const peer_link *link, const link_frame *frame)
{
    wire_memory memory = peer_link_memory(link);
    if (frame->channel >= CHANNEL_COUNT || frame->bytes > link->chunk_max)
        return NULL;
    bool is_in_slot = frame->offset == slot_offset(link, frame->channel, frame->sequence);
    bool is_placed =
        frame->channel == CHANNEL_PROXY && frame->offset >= memory.bytes && frame->bytes > 0;
    return is_in_slot || is_placed ? wire_landing_place(&memory, frame->offset, frame->bytes)
                                   : NULL;
}

static void take_chunk(peer_link *link, int index, const link_frame *frame)
{
    landed_chunk chunk = {frame->label, frame->bytes, find_chunk(link, frame)};
    if (!chunk.data) {
        fail_link(link, BELAY_ERR_INTERNAL, "it sent a chunk that does not fit its slot");
        return;
    }
    landing result = receive_window_land(&link->receiving[frame->channel], frame->sequence, &chunk);
    if (result == LANDING_WITHOUT_CREDIT)
        fail_link(link, BELAY_ERR_INTERNAL, "it sent a chunk without credit");
    else if (result == LANDING_NEW)
        counter_add(&counters_of(link, index)->bytes_received, frame->bytes);
}

/* True if it brought a chunk or credit. */
static bool take_frame(peer_link *link, int index, const link_frame *frame, nanos now)
{
    bool is_news = frame->flags & FRAME_HAS_CHUNK;
    if (is_news)
        take_chunk(link, index, frame);
    for (size_t c = 0; c < CHANNEL_COUNT; c++) {
        is_news |= count_is_before(link->sending[c].released, frame->receipts[c].released);
        take_receipt(link, c, frame, now);
    }
    rail_set_hear(&link->rails, index, frame, now);
    return is_news;
}

static bool read_rail(peer_link *link, int index, nanos now)
{
    bool is_news = false;
    size_t bytes = 0;
    for (int frames = 0; frames < POLL_FRAMES && bytes < POLL_BYTES; frames++) {
        wire *w = link->rails.rails[index].wire;
        if (!w || link->has_failed)
            return is_news;

        link_frame frame;
        wire_result result = w->transport->receive(w, &frame.header);
        if (result == WIRE_BROKEN)
            rail_set_lose(&link->rails, index, now, false, w->reason);
        if (result == WIRE_FAULTY)
            fail_link(link, w->error == ENOMEM ? BELAY_ERR_SYSTEM : BELAY_ERR_INTERNAL, w->reason);
        if (result != WIRE_FRAME)
            return is_news;
        is_news |= take_frame(link, index, &frame, now);
        bytes += frame.bytes;
    }
    link->has_more = true;
    return is_news;
}

bool peer_link_peek(peer_link *link, link_channel channel, link_chunk *chunk)
{
    const receive_window *window = &link->receiving[channel];
    const landed_chunk *oldest = receive_window_oldest(window);
    if (!oldest) {
        link->awaited |= 1U << channel;
        return false;
    }
    link->awaited &= ~(1U << channel);
    chunk->data = oldest->data;
    chunk->bytes = oldest->bytes;
    chunk->label = oldest->label;
    return true;
}

/* The credit waits for the next poll: a chunk that it can ride on is likely to come first. */
void peer_link_release(peer_link *link, link_channel channel)
{
    receive_window_release(&link->receiving[channel]);
}

/* ---- Passes ---- */

bool peer_link_poll(peer_link *link, nanos now)
{
    bool moved = false;
    link->has_more = false;
    for (int i = 0; i < link->rails.plan.count; i++)
        moved |= read_rail(link, i, now);
    if (link->has_failed)
        return false;

    rail_set_tend(&link->rails, now);
    moved |= send_queued(link, now);
    send_due_frames(link, now);
    send_credit(link, now);
    return moved;
}

nanos peer_link_rest(peer_link *link, nanos now)
{
    if (link->has_failed)
        return NANOS_NEVER;
    if (link->has_more)
        return now;

    send_due_frames(link, now);
    send_credit(link, now);
    for (int i = 0; i < link->rails.plan.count; i++) {
        wire *w = link->rails.rails[i].wire;
        if (w && w->transport->rest && !w->transport->rest(w))
            return now;
    }
    return rail_set_alarm(&link->rails, now);
}

void peer_link_hurry(peer_link *link, nanos now)
{
    rail_set_answer_now(&link->rails, now);
    for (int i = 0; i < link->rails.plan.count; i++) {
        const rail *r = &link->rails.rails[i];
        if (link->unarrived > 0 && r->asked != r->answered)
            rail_set_ask(&link->rails, i, true);
    }
}

static bool is_safe(const peer_link *link, const sent_chunk *chunk, nanos now)
{
    if (chunk->stage != CHUNK_SENT)
        return chunk->stage == CHUNK_ARRIVED;
    wire *w = link->rails.rails[chunk->rail].wire;
    return now - chunk->sent_at >= FLUSH_GRACE && w && w->epoch == chunk->epoch &&
           w->transport->pulse(w).is_drained;
}

bool peer_link_is_flushed(peer_link *link, nanos now)
{
    for (int c = 0; c < CHANNEL_COUNT; c++) {
        send_window *window = &link->sending[c];
        for (uint32_t sequence = window->released; sequence != window->committed; sequence++) {
            if (!is_safe(link, send_window_at(window, sequence), now))
                return false;
        }
    }
    return true;
}

bool peer_link_is_stranded(const peer_link *link)
{
    if (link->rails.up || link->rails.peer_has_left)
        return false;
    if (link->awaited)
        return true;
    for (int c = 0; c < CHANNEL_COUNT; c++) {
        if (!send_window_has_room(&link->sending[c]))
            return true;
    }
    return link->unarrived > 0;
}
