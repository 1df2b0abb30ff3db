#include "gpu/proxy.h"

#include <stdlib.h>
#include <string.h>

/* A pass copies about this much, in each direction. */
#define PASS_BYTES ((size_t)512 << 10)

/* All lanes share one channel of the link. So that none can block it, a message is sent only when
 * the peer's mailbox has room. Each chunk's tag names its lane, and says how much of that the
 * sender's kernel has consumed; a chunk that says nothing else is a receipt. */
#define TAG_LANE_MASK UINT64_C(0xffff)
#define TAG_RECEIPT (UINT64_C(1) << 16)
#define TAG_CONSUMED_SHIFT 32

typedef struct proxy_lane {
    mailbox_lane *in;
    mailbox_lane *out;
    char *in_slots;
    uint32_t place; /* of those in the link's annex, the same at both ends; or LINK_NO_PLACE */
    char *out_slots;
    size_t slot_bytes;
    /* A send must not end while its data waits here for a receive that may come much later: the
     * sender could be gone by then. So its kernel gets room only once the peer's has consumed. */
    bool is_for_transfers;
    uint32_t forwarded;
    uint32_t returned; /* of those, the ones whose slots the link no longer needs */
    uint32_t delivered;
    uint32_t peer_consumed;
    uint32_t reported; /* what the peer has been told that the kernel has consumed */
} proxy_lane;

typedef struct proxy_peer {
    int rank;
    proxy_lane lanes[MAILBOX_KINDS * PROXY_LANES_MAX]; /* of one mailbox after the other */
} proxy_peer;

struct proxy {
    abort_scope *scope;
    links *links;
    bool has_backlog;
    size_t bytes_left; /* of this pass */
    unsigned turn;
    unsigned lane_count;
    unsigned peer_count;
    proxy_peer peers[];
};

static unsigned find_lanes(const mailbox_map *map, char *memory, proxy_lane *lanes)
{
    unsigned count = 0;
    for (const mailbox_shape *shape = map->proxy; shape < map->proxy + MAILBOX_KINDS; shape++) {
        char *inbox = memory + shape->offset;
        for (uint32_t lane = 0; lane < shape->lanes; lane++) {
            char *words = inbox + lane * sizeof(mailbox_lane);
            char *slots = inbox + shape->lanes * sizeof(mailbox_lane) +
                          (size_t)lane * RING_SLOTS * shape->slot_bytes;
            bool is_for_transfers = shape == &map->proxy[MAILBOX_TRANSFER];
            uint32_t place = lane * RING_SLOTS * shape->slot_bytes;
            lanes[count++] = (proxy_lane){.in = (void *)words,
                                          .out = (void *)(words + shape->bytes),
                                          .in_slots = slots,
                                          .place = is_for_transfers ? LINK_NO_PLACE : place,
                                          .out_slots = slots + shape->bytes,
                                          .slot_bytes = shape->slot_bytes,
                                          .is_for_transfers = is_for_transfers};
        }
    }
    return count;
}

proxy *proxy_new(abort_scope *scope, links *links, const mailbox_map *map, char *memory)
{
    size_t count = (size_t)__builtin_popcountll(map->proxied);
    proxy *proxy = calloc(1, sizeof *proxy + count * sizeof(proxy_peer));
    if (!proxy)
        return NULL;

    *proxy = (struct proxy){.scope = scope, .links = links};
    for (uint64_t peers = map->proxied; peers; peers &= peers - 1, memory += map->proxy_stride) {
        proxy_peer *peer = &proxy->peers[proxy->peer_count++];
        peer->rank = __builtin_ctzll(peers);
        proxy->lane_count = find_lanes(map, memory, peer->lanes);
        const mailbox_shape *shape = &map->proxy[MAILBOX_COLLECTIVE];
        links_add_annex(links, peer->rank, peer->lanes[0].in_slots,
                        (size_t)shape->lanes * RING_SLOTS * shape->slot_bytes);
    }
    return proxy;
}

void proxy_detach(proxy *proxy)
{
    links_close_wires(proxy->links);
}

static void spend(proxy *proxy, size_t bytes)
{
    proxy->bytes_left -= bytes < proxy->bytes_left ? bytes : proxy->bytes_left;
}

static void give_room(const proxy_lane *state)
{
    /* Release: the kernel overwrites the slot once it sees this. */
    __atomic_store_n(&state->in->consumed,
                     state->is_for_transfers ? state->peer_consumed : state->returned,
                     __ATOMIC_RELEASE);
}

static uint32_t slot_offset(const proxy_lane *state, uint32_t message)
{
    return (uint32_t)(message % RING_SLOTS * state->slot_bytes);
}

static const char *out_slot(const proxy_lane *state, uint32_t message)
{
    return state->out_slots + slot_offset(state, message);
}

static void take_slots_back(proxy *proxy, const proxy_peer *peer, proxy_lane *state)
{
    while (
        state->returned != state->forwarded &&
        !links_borrow(proxy->links, peer->rank, CHANNEL_PROXY, out_slot(state, state->returned))) {
        state->returned++;
        give_room(state);
    }
}

/* A NULL label sends a receipt. */
static bool send_chunk(proxy *proxy, proxy_peer *peer, uint32_t lane, const slot_label *label)
{
    proxy_lane *state = &peer->lanes[lane];
    size_t bytes = label ? label->bytes : 0;
    if (!links_reserve(proxy->links, peer->rank, CHANNEL_PROXY, bytes))
        return false;

    state->reported = __atomic_load_n(&state->out->consumed, __ATOMIC_ACQUIRE);
    chunk_label header = {.tag = lane | (uint64_t)state->reported << TAG_CONSUMED_SHIFT};
    if (label) {
        header.signature = label->signature;
        uint32_t message = state->forwarded++;
        uint32_t place = state->place;
        place += place == LINK_NO_PLACE ? 0 : slot_offset(state, message);
        links_lend(proxy->links, peer->rank, CHANNEL_PROXY,
                   &(link_chunk){out_slot(state, message), bytes, header}, place);
    } else {
        header.tag |= TAG_RECEIPT;
        links_commit(proxy->links, peer->rank, CHANNEL_PROXY, 0, &header);
    }
    spend(proxy, bytes);
    return true;
}

static bool forward(proxy *proxy, proxy_peer *peer, uint32_t lane)
{
    proxy_lane *state = &peer->lanes[lane];
    mailbox_lane *out = state->out;
    /* Acquire: the kernel released it after the slot and the label. */
    uint32_t sent = __atomic_load_n(&out->sent, __ATOMIC_ACQUIRE);

    bool moved = false;
    while (state->forwarded != sent && state->forwarded - state->peer_consumed < RING_SLOTS &&
           proxy->bytes_left > 0 &&
           send_chunk(proxy, peer, lane, &out->labels[state->forwarded % RING_SLOTS]))
        moved = true;
    proxy->has_backlog |= state->forwarded != sent;
    take_slots_back(proxy, peer, state);

    /* In a collective the news mostly rides on the next message. */
    uint32_t unreported = __atomic_load_n(&out->consumed, __ATOMIC_RELAXED) - state->reported;
    if (unreported >= (state->is_for_transfers ? 1 : RING_SLOTS))
        moved |= send_chunk(proxy, peer, lane, NULL);
    return moved;
}

static bool deliver(proxy *proxy, proxy_peer *peer, const link_chunk *chunk)
{
    uint32_t lane = (uint32_t)(chunk->label.tag & TAG_LANE_MASK);
    if (lane >= proxy->lane_count || chunk->bytes > peer->lanes[lane].slot_bytes)
        return false;
    proxy_lane *state = &peer->lanes[lane];
    state->peer_consumed = (uint32_t)(chunk->label.tag >> TAG_CONSUMED_SHIFT);
    give_room(state);
    if (chunk->label.tag & TAG_RECEIPT)
        return true;
    if (state->delivered - state->reported >= RING_SLOTS)
        return false;

    mailbox_lane *in = state->in;
    char *slot = state->in_slots + slot_offset(state, state->delivered);
    if (chunk->data != slot) {
        memmove(slot, chunk->data, chunk->bytes);
        spend(proxy, chunk->bytes);
    }
    in->labels[state->delivered % RING_SLOTS] = (slot_label){chunk->label.signature, chunk->bytes};
    /* Release: the signal comes after every byte that it covers. */
    __atomic_store_n(&in->sent, ++state->delivered, __ATOMIC_RELEASE);
    return true;
}

static bool receive(proxy *proxy, proxy_peer *peer)
{
    bool moved = false;
    link_chunk chunk;
    while (proxy->bytes_left > 0 && links_peek(proxy->links, peer->rank, CHANNEL_PROXY, &chunk)) {
        if (!deliver(proxy, peer, &chunk)) {
            abort_fail(proxy->scope, BELAY_ERR_INTERNAL, peer->rank,
                       "rank %d sent a message that does not fit the GPU's mailbox", peer->rank);
            break;
        }
        links_release(proxy->links, peer->rank, CHANNEL_PROXY);
        moved = true;
    }
    return moved;
}

bool proxy_poll(proxy *proxy)
{
    /* Each pass starts at another peer and lane, so that the byte limit starves none. */
    unsigned turn = proxy->turn++;
    bool moved = false;

    proxy->bytes_left = PASS_BYTES;
    for (unsigned i = 0; i < proxy->peer_count; i++)
        moved |= receive(proxy, &proxy->peers[(turn + i) % proxy->peer_count]);

    proxy->bytes_left = PASS_BYTES;
    proxy->has_backlog = false;
    for (unsigned i = 0; i < proxy->peer_count; i++)
        for (uint32_t lane = 0; lane < proxy->lane_count; lane++)
            moved |= forward(proxy, &proxy->peers[(turn + i) % proxy->peer_count],
                             (turn + lane) % proxy->lane_count);
    return moved;
}

bool proxy_has_backlog(const proxy *proxy)
{
    return proxy->has_backlog;
}
