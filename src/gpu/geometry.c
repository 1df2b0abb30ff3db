#include "gpu/geometry.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* CUDA maps memory in units of this. */
#define MAPPING_UNIT (2 * MIB)
/* All of a rank's slots together: small enough to stay in the L2 cache. */
#define SLOTS_BUDGET (8 * MIB)
#define PROXY_BUDGET (8 * MIB)
#define SLOT_MIN (2 * KIB)
/* A rank sends at most this much, to all peers together, in packets. Beyond it their doubled size
 * costs more than the fence and the second exchange that they save. */
#define PACKETS_BUDGET (768 * KIB)
/* The same for the one-shot schedule through the proxy. */
#define PROXY_ONE_SHOT_BUDGET (128 * KIB)
/* Between two ranks both schedules send the same bytes; one-shot saves an exchange, two-shot a pass
 * over the input. */
#define PAIR_ONE_SHOT_MAX (4 * MIB)
/* A lane is given no less, unless the operation is smaller. */
#define PIECE_MIN (4 * KIB)
#define PROXY_PIECE_MIN (64 * KIB)
#define PACKETS_PER_BLOCK 256
#define WARP 32

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static size_t divide_up(size_t value, size_t unit)
{
    return (value + unit - 1) / unit;
}

static size_t round_up(size_t value, size_t unit)
{
    return divide_up(value, unit) * unit;
}

static size_t peers_of(int size)
{
    return larger((size_t)size - 1, 1);
}

static size_t slots_per_mailbox(int size)
{
    return larger(SLOTS_BUDGET / peers_of(size), SLOT_MIN * LANES_MAX * RING_SLOTS);
}

staging_layout geometry_staging(int size)
{
    staging_layout layout = {.packets_offset = round_up(sizeof(kernel_tables), 4 * KIB)};
    size_t packets = SIGNATURE_PACKETS + PACKETS_BUDGET / peers_of(size) / PACKET_PAYLOAD;
    layout.packet_capacity = (uint32_t)round_up(packets, WARP);
    layout.mailboxes_offset =
        layout.packets_offset + 2 * (size_t)size * layout.packet_capacity * sizeof(packet);
    layout.mailbox_bytes =
        round_up(LANES_MAX * sizeof(mailbox_lane) + slots_per_mailbox(size), 4 * KIB);
    layout.total_bytes =
        round_up(layout.mailboxes_offset + ((size_t)size - 1) * layout.mailbox_bytes, MAPPING_UNIT);
    return layout;
}

size_t geometry_mailbox_offset(const staging_layout *layout, int receiver, int sender)
{
    return layout->mailboxes_offset +
           (size_t)(sender - (sender > receiver)) * layout->mailbox_bytes;
}

geometry geometry_make(int size, uint32_t blocks, bool has_proxy, size_t chunk_max)
{
    size_t lanes =
        smaller((size_t)blocks * LANES_PER_BLOCK, has_proxy ? PROXY_LANES_MAX : LANES_MAX);
    size_t slots = has_proxy ? PROXY_BUDGET / peers_of(size) : slots_per_mailbox(size);
    size_t slot = smaller(slots, slots_per_mailbox(size)) / (lanes * RING_SLOTS);
    if (has_proxy)
        slot = smaller(slot, chunk_max);
    /* A power of two, so that a lane's unrolled loops leave no remainder. */
    while (slot & (slot - 1))
        slot &= slot - 1;

    return (geometry){.size = size,
                      .blocks = blocks,
                      .has_proxy = has_proxy,
                      .packet_capacity = geometry_staging(size).packet_capacity,
                      .lanes = (uint32_t)lanes,
                      .slot_bytes = (uint32_t)slot,
                      .slots_offset = (uint32_t)(lanes * sizeof(mailbox_lane))};
}

size_t geometry_mailbox_bytes(const geometry *geometry)
{
    return geometry->slots_offset + (size_t)geometry->lanes * RING_SLOTS * geometry->slot_bytes;
}

static launch_shape packet_shape(const geometry *geometry, size_t bytes)
{
    size_t packets = divide_up(bytes, PACKET_PAYLOAD);
    size_t signature_threads = round_up((size_t)geometry->size, WARP);
    size_t blocks = larger(smaller(divide_up(packets, PACKETS_PER_BLOCK), geometry->blocks), 1);
    size_t threads = round_up(divide_up(packets, blocks), WARP) + signature_threads;
    return (launch_shape){.uses_packets = true,
                          .blocks = (uint32_t)blocks,
                          .threads = (uint32_t)smaller(threads, KERNEL_THREADS_MAX)};
}

static bool prefers_one_shot(const geometry *geometry, size_t bytes)
{
    if (geometry->has_proxy)
        return geometry->size == 2 || bytes <= PROXY_ONE_SHOT_BUDGET / peers_of(geometry->size);
    return geometry->size == 1 || (geometry->size == 2 && bytes <= PAIR_ONE_SHOT_MAX);
}

launch_shape geometry_shape(const geometry *geometry, size_t bytes)
{
    size_t packets_max = (size_t)(geometry->packet_capacity - SIGNATURE_PACKETS) * PACKET_PAYLOAD;
    if (!geometry->has_proxy && geometry->size > 1 && bytes <= packets_max)
        return packet_shape(geometry, bytes);

    bool is_one_shot = prefers_one_shot(geometry, bytes);
    size_t part = divide_up(bytes, is_one_shot ? 1 : (size_t)geometry->size);
    size_t least = smaller(geometry->has_proxy ? PROXY_PIECE_MIN : PIECE_MIN, part);
    size_t piece = larger(divide_up(part, geometry->lanes), larger(least, 1));
    piece = smaller(round_up(piece, PIECE_ALIGNMENT), geometry->slot_bytes);

    size_t lanes = larger(smaller(divide_up(part, piece), geometry->lanes), 1);
    size_t blocks = smaller(lanes, geometry->blocks);
    return (launch_shape){.blocks = (uint32_t)blocks,
                          .threads = (uint32_t)(divide_up(lanes, blocks) * LANE_THREADS),
                          .algorithm = is_one_shot ? ALLREDUCE_ONE_SHOT : ALLREDUCE_TWO_SHOT,
                          .lanes = (uint32_t)lanes,
                          .piece_bytes = (uint32_t)piece};
}
