#include "gpu/geometry.h"

#include "util/dtype.h"
#include "util/sizes.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* CUDA maps memory in units of this. */
#define MAPPING_UNIT (2 * MIB)
/* A lane that moves this much in a step hides the cost of its fence. With several peers, smaller
 * slots do that too, and more of them stay in the L2 cache. */
#define SLOT_BYTES (32 * KIB)
#define SHARED_SLOT_BYTES (16 * KIB)
#define SLOT_MIN (2 * KIB)
/* What a rank has for all its peers together. */
#define COLLECTIVE_BUDGET (32 * MIB)
#define TRANSFER_BUDGET (16 * MIB)
#define PROXY_BUDGET (8 * MIB) /* each way */
#define COPY_BUDGET (48 * MIB)
#define SCRATCH_BYTES (2 * MIB)
#define TRANSFER_LANES_MAX 64
#define PROXY_TRANSFER_LANES 2
/* Of a collective. Larger ones overlap less, and are slower. */
#define PROXY_SLOT_MAX (256 * KIB)

/* Packets carry up to this much to or from all ranks together. Beyond it, their extra third costs
 * more than the fences that they save. */
#define PACKETS_BUDGET (4 * MIB)
/* An allreduce that would send more than this in one round takes two. */
#define ONE_ROUND_BUDGET (512 * KIB)
#define TILES_PER_BLOCK 4
/* In a short launch that is too large for one block. */
#define SHORT_BLOCK_THREADS 256
/* Behind an envelope. In a group, one lane may have to move them all, at 10 KiB a microsecond. */
#define ENVELOPE_PACKETS ((size_t)2048)
/* Flat collectives take over once the largest buffer has this much. */
#define FLAT_FROM_BYTES (4 * MIB)

/* A lane is given no less, unless the operation is smaller. */
#define PIECE_MIN (8 * KIB)
#define PROXY_PIECE_MIN (64 * KIB)
#define VECTOR 16
#define WARP_BYTES ((size_t)VECTOR * WARP_THREADS)

static size_t clamp(size_t value, size_t least, size_t most)
{
    return smaller(larger(value, least), most);
}

static size_t power_of_two_within(size_t value)
{
    return (size_t)1 << (63 - __builtin_clzll(value));
}

static size_t peers_of(int size)
{
    return larger((size_t)size - 1, 1);
}

/* ---- Memory ---- */

static mailbox_shape shape_of(size_t lanes, size_t slot_bytes, size_t offset)
{
    return (mailbox_shape){.lanes = (uint32_t)lanes,
                           .slot_bytes = (uint32_t)slot_bytes,
                           .bytes =
                               (uint32_t)(lanes * (sizeof(mailbox_lane) + RING_SLOTS * slot_bytes)),
                           .offset = (uint32_t)offset};
}

static size_t slot_within(size_t budget, size_t lanes, size_t most)
{
    return power_of_two_within(clamp(budget / (lanes * RING_SLOTS), SLOT_MIN, most));
}

static size_t packet_bytes_max(int size)
{
    return PACKETS_BUDGET / (size_t)size;
}

geometry geometry_make(int size, uint32_t blocks, bool has_copy_engine)
{
    geometry made = {.size = size, .blocks = blocks};
    mailbox_map *map = &made.mailboxes;
    size_t ranks = (size_t)size;
    size_t at = round_up(sizeof(kernel_state), 4 * KIB);

    made.packets_offset = (uint32_t)at;
    made.packet_capacity =
        (uint32_t)((divide_up(packet_bytes_max(size), TILE_BYTES) + 1) * TILE_PACKETS);
    at += size > 1 ? 2 * ranks * made.packet_capacity * PACKET_BYTES : 0;

    size_t lanes = (size_t)blocks * LANES_PER_BLOCK;
    made.flat_offset = (uint32_t)at;
    at += size > 1 && size <= FLAT_RANKS_MAX ? lanes * FLAT_LANE_BYTES : 0;

    size_t budget = COLLECTIVE_BUDGET / peers_of(size);
    size_t slot = slot_within(budget, lanes, size > 2 ? SHARED_SLOT_BYTES : SLOT_BYTES);
    map->direct[MAILBOX_COLLECTIVE] = shape_of(lanes, slot, at);
    /* With room for the shape that it has beside a proxy. */
    at += (ranks - 1) * larger(map->direct[MAILBOX_COLLECTIVE].bytes,
                               round_up(PROXY_BUDGET / peers_of(size), 4 * KIB) + 4 * KIB);

    lanes = smaller(TRANSFER_BUDGET / ranks / (RING_SLOTS * SLOT_BYTES), TRANSFER_LANES_MAX);
    map->direct[MAILBOX_TRANSFER] = shape_of(lanes, SLOT_BYTES, at);
    at += ranks * map->direct[MAILBOX_TRANSFER].bytes;

    size_t box =
        round_up(RECEIPT_BYTES + RING_SLOTS * (1 + ENVELOPE_PACKETS) * PACKET_BYTES, RECEIPT_BYTES);
    map->envelopes = (envelope_shape){ENVELOPE_PACKETS, (uint32_t)box, (uint32_t)at};
    at += ranks * box;

    map->scratch_offset = (uint32_t)at;
    map->scratch_bytes = (uint32_t)power_of_two_within(SCRATCH_BYTES / blocks / LANES_PER_BLOCK);
    at += SCRATCH_BYTES;

    if (has_copy_engine) {
        made.copy_slots_offset = (uint32_t)at;
        made.copy_slot_bytes = (uint32_t)slot_within(COPY_BUDGET, peers_of(size), COPY_BUDGET);
        at += (ranks - 1) * RING_SLOTS * made.copy_slot_bytes;
    }
    made.staging_bytes = (uint32_t)round_up(at, MAPPING_UNIT);
    return made;
}

void geometry_add_proxy(geometry *geometry, size_t chunk_max)
{
    mailbox_map *map = &geometry->mailboxes;
    size_t lanes = smaller(map->direct[MAILBOX_COLLECTIVE].lanes, PROXY_LANES_MAX);
    size_t largest = slot_within(PROXY_BUDGET / peers_of(geometry->size), lanes, chunk_max);
    size_t slot = smaller(largest, PROXY_SLOT_MAX);

    /* A lane's round goes to near and far peers alike, so their mailboxes have one shape. */
    map->direct[MAILBOX_COLLECTIVE] = shape_of(lanes, slot, map->direct[MAILBOX_COLLECTIVE].offset);
    map->proxy[MAILBOX_COLLECTIVE] = shape_of(lanes, slot, 0);
    size_t collective_bytes = 2 * (size_t)map->proxy[MAILBOX_COLLECTIVE].bytes;
    map->proxy[MAILBOX_TRANSFER] = shape_of(PROXY_TRANSFER_LANES, largest, collective_bytes);
    map->proxy_stride = (uint32_t)collective_bytes + 2 * map->proxy[MAILBOX_TRANSFER].bytes;
    map->scratch_bytes = (uint32_t)power_of_two_within(SCRATCH_BYTES / lanes);
    geometry->has_proxy = true;
    geometry->copy_slot_bytes = 0;
}

void geometry_forbid_packets(geometry *geometry)
{
    geometry->splits_packets = true;
    geometry->mailboxes.envelopes.packets = 0;
}

/* ---- Packets ---- */

typedef enum party {
    EVERYONE,
    THE_ROOT
} party;

static const struct direct_form {
    packet_mode mode;
    party senders;
    party receivers;
    bool sends_segments; /* a different one to each rank */
    bool receives_segments;
} direct_forms[OP_KIND_END] = {
    [OP_ALLREDUCE] = {PACKETS_REDUCE, EVERYONE, EVERYONE, false, false},
    [OP_BARRIER] = {PACKETS_COPY, EVERYONE, EVERYONE, false, false},
    [OP_REDUCE] = {PACKETS_REDUCE, EVERYONE, THE_ROOT, false, false},
    [OP_REDUCE_SCATTER] = {PACKETS_REDUCE, EVERYONE, EVERYONE, true, false},
    [OP_ALLGATHER] = {PACKETS_COPY, EVERYONE, EVERYONE, false, true},
    [OP_GATHER] = {PACKETS_COPY, EVERYONE, THE_ROOT, false, true},
    [OP_SCATTER] = {PACKETS_COPY, THE_ROOT, EVERYONE, true, false},
    [OP_BROADCAST] = {PACKETS_COPY, THE_ROOT, EVERYONE, false, false},
    [OP_ALLTOALL] = {PACKETS_COPY, EVERYONE, EVERYONE, true, true},
};

static bool is_tuned(const op_signature *signature)
{
#define TUNED(name, type, op) || (signature->dtype == (type) && signature->redop == (op))
    return false TUNED_REDUCTIONS(TUNED);
#undef TUNED
}

static size_t short_items(int ranks, size_t segment_bytes)
{
    return divide_up(segment_bytes, PAYLOAD_BYTES) << short_shift(ranks);
}

/* Tiles are faster once a thread would have several packets. */
static bool is_short(const geometry *geometry, const op_signature *signature, packet_mode mode,
                     size_t segment_bytes)
{
    return geometry->size <= SHORT_RANKS_MAX &&
           (mode == PACKETS_COPY || (mode == PACKETS_REDUCE && is_tuned(signature))) &&
           short_items(geometry->size, segment_bytes) <=
               (size_t)geometry->blocks * SHORT_THREADS_MAX;
}

packet_plan geometry_plan_packets(const geometry *geometry, int rank, const op_signature *signature)
{
    struct direct_form form = direct_forms[signature->kind];
    size_t ranks = (size_t)geometry->size;
    size_t bytes = signature->count * dtype_bytes(signature->dtype);
    size_t total = bytes * ranks;
    size_t most = packet_bytes_max(geometry->size);
    if (signature->kind == OP_ALLREDUCE &&
        (bytes > most || bytes > ONE_ROUND_BUDGET / peers_of(geometry->size))) {
        form = (struct direct_form){PACKETS_REDUCE_AND_SHARE, EVERYONE, EVERYONE, true, true};
        total = bytes;
        bytes = round_up(divide_up(bytes, ranks), VECTOR);
    }
    if (geometry->has_proxy || geometry->splits_packets || ranks == 1 || bytes > most)
        return (packet_plan){.mode = PACKETS_NONE};

    uint8_t root = (uint8_t)signature->root;
    bool sends = form.senders == EVERYONE || rank == root;
    bool receives = form.receivers == EVERYONE || rank == root;
    return (packet_plan){
        .mode = form.mode,
        .is_short = is_short(geometry, signature, form.mode, bytes),
        .segment_bytes = (uint32_t)bytes,
        .total_bytes = (uint32_t)total,
        .send_stride = form.sends_segments ? (uint32_t)bytes : 0,
        .recv_stride = form.receives_segments ? (uint32_t)bytes : 0,
        .first_receiver = form.receivers == EVERYONE ? 0 : root,
        .receivers = (uint8_t)(sends * (form.receivers == EVERYONE ? ranks : 1)),
        .first_sender = form.senders == EVERYONE ? 0 : root,
        .senders = (uint8_t)(receives * (form.senders == EVERYONE ? ranks : 1)),
    };
}

/* For that many operations side by side. Each has a warp more than its items take, if there is
 * room, for the signatures or the envelope. */
static grid short_grid(size_t operations, size_t items, size_t most_blocks)
{
    size_t warps = divide_up(items, WARP_THREADS) + 1;
    size_t threads = operations * warps * WARP_THREADS;
    size_t blocks = threads <= SHORT_THREADS_MAX
                        ? 1
                        : smaller(divide_up(threads, SHORT_BLOCK_THREADS), most_blocks);
    warps = smaller(divide_up(warps, blocks), SHORT_THREADS_MAX / WARP_THREADS / operations);
    return (grid){(uint32_t)blocks, (uint32_t)(operations * warps * WARP_THREADS)};
}

grid geometry_short_transfer_grid(const geometry *geometry, size_t count, uint64_t longest)
{
    /* No more than in lanes: a receive may wait for long, and keeps others off its SMs. */
    size_t blocks = clamp(count * divide_up(longest, PIECE_MIN), 1, geometry->blocks);
    return short_grid(count, divide_up(longest, PAYLOAD_BYTES), blocks);
}

grid geometry_packet_grid(const geometry *geometry, const packet_plan *plan)
{
    if (plan->is_short)
        return short_grid(1, short_items(geometry->size, plan->segment_bytes), geometry->blocks);

    size_t segments = plan->send_stride || plan->recv_stride ? (size_t)geometry->size : 1;
    size_t tiles = segments * divide_up(plan->segment_bytes, TILE_BYTES);
    size_t blocks = clamp(divide_up(tiles, TILES_PER_BLOCK), 1, geometry->blocks);
    size_t signature_threads = round_up((size_t)geometry->size, WARP_THREADS);
    size_t threads = divide_up(tiles, blocks) * WARP_THREADS + signature_threads;
    return (grid){(uint32_t)blocks, (uint32_t)smaller(threads, BLOCK_THREADS_MAX)};
}

/* ---- Lanes ---- */

/* Shares `bytes` among the lanes, in pieces of `least` to `most`. */
static uint32_t cut(size_t bytes, size_t lanes, size_t least, size_t most)
{
    size_t piece = larger(round_up(divide_up(bytes, lanes), WARP_BYTES), least);
    piece = smaller(piece, round_up(larger(bytes, 1), VECTOR));
    return (uint32_t)smaller(piece, most / VECTOR * VECTOR);
}

bool geometry_plan_flat(const geometry *geometry, collective_work *work)
{
    const op_signature *signature = &work->signature;
    size_t ranks = (size_t)geometry->size;
    bool is_allreduce = signature->kind == OP_ALLREDUCE;
    bool has_form = signature->kind == OP_ALLGATHER ||
                    ((is_allreduce || signature->kind == OP_REDUCE_SCATTER) && is_tuned(signature));
    /* Where packets may split, the GPUs are on PCIe, which also reads badly. */
    if (!has_form || geometry->has_proxy || geometry->splits_packets || ranks == 1 ||
        ranks > FLAT_RANKS_MAX ||
        work->segment_bytes * (is_allreduce ? 1 : ranks) < FLAT_FROM_BYTES)
        return false;

    work->is_flat = true;
    work->piece_bytes = (uint32_t)power_of_two_within(FLAT_ROUND_BYTES / (ranks > 2 ? ranks : 1));
    size_t rounds = divide_up(work->segment_bytes, flat_round_bytes(work, geometry->size));
    work->lanes = (uint16_t)smaller(rounds, (size_t)geometry->blocks * LANES_PER_BLOCK);
    return true;
}

void geometry_cut_for_lanes(const geometry *geometry, const schedule *steps, collective_work *work)
{
    const mailbox_shape *shape = &geometry->mailboxes.direct[MAILBOX_COLLECTIVE];
    size_t most = shape->slot_bytes / steps->message_cells;
    if (steps->scratch_cells)
        most = smaller(most, geometry->mailboxes.scratch_bytes / steps->scratch_cells);
    size_t part = divide_up(work->segment_bytes, steps->parts);
    /* In an alltoallv, a rank knows only its own segments. */
    size_t known = work->extents ? SIZE_MAX / 2 : part;
    work->piece_bytes =
        cut(known, shape->lanes, geometry->has_proxy ? PROXY_PIECE_MIN : PIECE_MIN, most);
    work->lanes = (uint16_t)clamp(divide_up(part, work->piece_bytes), 1, shape->lanes);
}

uint32_t geometry_copy_piece(const geometry *geometry, const schedule *steps,
                             uint64_t segment_bytes)
{
    return cut(divide_up(segment_bytes, steps->parts), 1, 0,
               geometry->copy_slot_bytes / steps->message_cells);
}

uint32_t geometry_transfer_piece(const mailbox_shape *shape, bool is_proxied, uint64_t bytes)
{
    return cut(bytes, shape->lanes, is_proxied ? PROXY_PIECE_MIN : PIECE_MIN, shape->slot_bytes);
}

grid geometry_lane_grid(const geometry *geometry, uint32_t lanes)
{
    size_t blocks = larger(smaller(lanes, geometry->blocks), divide_up(lanes, LANES_PER_BLOCK));
    return (grid){(uint32_t)blocks, (uint32_t)(divide_up(lanes, blocks) * LANE_THREADS)};
}
