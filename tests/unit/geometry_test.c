/* What the GPU's host side decides without CUDA: the layout of its memory, how operations are cut,
 * and the kernels' arguments. Kernels check no bounds, and ranks never compare their plans. */
#include "harness/check.h"

#if BELAY_HAS_CUDA

#include <stdio.h>
#include <stdlib.h>

#include "gpu/arguments.h"
#include "gpu/placement.h"
#include "util/dtype.h"

#define KIB ((uint64_t)1 << 10)
#define MIB (KIB << 10)
#define GIB (MIB << 10)
#define VECTOR 16

static const uint32_t block_counts[] = {1, 3, 32, 64};
static const size_t chunk_limits[] = {16 * KIB, 512 * KIB};

/* The case in hand, for a failure's message. */
static struct {
    int size;
    uint32_t blocks;
    int island_size;
    op_signature signature;
} current;

static void explain(void)
{
    (void)fprintf(stderr, "%d ranks, %u blocks, islands of %d: %s\n", current.size, current.blocks,
                  current.island_size, signature_describe(&current.signature).text);
}

static geometry geometry_for(int size, uint32_t blocks, bool has_copy_engine)
{
    check_on_failure(explain);
    current.size = current.island_size = size;
    current.blocks = blocks;
    return geometry_make(size, blocks, has_copy_engine);
}

static op_signature signature_for(op_kind kind, belay_dtype dtype, uint64_t bytes, int root)
{
    op_signature made = {.kind = kind, .dtype = dtype, .on_stream = 1};
    made.count = kind == OP_BARRIER || kind == OP_ALLTOALLV ? 0 : bytes / dtype_bytes(dtype);
    made.root = signature_has_root(&made) || signature_is_transfer(&made) ? (uint32_t)root : 0;
    return current.signature = made;
}

/* ---- Memory ---- */

/* Returns where the area ends. */
static uint64_t expect_area(uint64_t free_from, uint64_t offset, uint64_t bytes)
{
    expect(offset >= free_from);
    expect_equal(offset % _Alignof(mailbox_lane), 0);
    return offset + bytes;
}

static uint64_t expect_mailboxes(uint64_t free_from, const mailbox_shape *shape, uint64_t count)
{
    expect(shape->lanes >= 1 && shape->lanes <= LANES_MAX);
    expect(shape->bytes >=
           shape->lanes * (sizeof(mailbox_lane) + (uint64_t)RING_SLOTS * shape->slot_bytes));
    expect_equal(shape->bytes % _Alignof(mailbox_lane), 0);
    return expect_area(free_from, shape->offset, count * shape->bytes);
}

static void expect_staging_apart(const geometry *made)
{
    const mailbox_map *map = &made->mailboxes;
    uint64_t ranks = (uint64_t)made->size;
    uint64_t end = expect_area(sizeof(kernel_state), made->packets_offset,
                               ranks > 1 ? 2 * ranks * made->packet_capacity * PACKET_BYTES : 0);
    if (ranks > 1 && ranks <= FLAT_RANKS_MAX)
        end = expect_area(end, made->flat_offset,
                          (uint64_t)made->blocks * LANES_PER_BLOCK * FLAT_LANE_BYTES);
    end = expect_mailboxes(end, &map->direct[MAILBOX_COLLECTIVE], ranks - 1);
    end = expect_mailboxes(end, &map->direct[MAILBOX_TRANSFER], ranks);
    const envelope_shape *box = &map->envelopes;
    expect_equal(__builtin_popcount(box->packets), 1);
    expect(box->bytes >= RECEIPT_BYTES + RING_SLOTS * (1 + box->packets) * PACKET_BYTES);
    expect_equal(box->bytes % PACKET_BYTES, 0);
    end = expect_area(end, box->offset, ranks * box->bytes);
    end = expect_area(end, map->scratch_offset,
                      (uint64_t)map->direct[MAILBOX_COLLECTIVE].lanes * map->scratch_bytes);
    if (made->copy_slot_bytes)
        end = expect_area(end, made->copy_slots_offset,
                          (ranks - 1) * RING_SLOTS * made->copy_slot_bytes);
    expect(end <= made->staging_bytes);
}

static void expect_proxy_fits(geometry made, size_t chunk_max)
{
    uint32_t allocated = made.staging_bytes;
    geometry_add_proxy(&made, chunk_max);
    expect_equal(made.staging_bytes, allocated);
    expect_staging_apart(&made);

    const mailbox_map *map = &made.mailboxes;
    uint64_t end = 0;
    for (int kind = 0; kind < MAILBOX_KINDS; kind++) {
        expect(map->proxy[kind].lanes <= PROXY_LANES_MAX);
        expect(map->proxy[kind].slot_bytes <= chunk_max);
        end = expect_mailboxes(end, &map->proxy[kind], 2);
    }
    expect(end <= map->proxy_stride);
    expect((uint64_t)map->proxy_stride * (uint64_t)made.size <= UINT32_MAX);
    expect_equal(map->proxy[MAILBOX_COLLECTIVE].lanes, map->direct[MAILBOX_COLLECTIVE].lanes);
    expect_equal(map->proxy[MAILBOX_COLLECTIVE].slot_bytes,
                 map->direct[MAILBOX_COLLECTIVE].slot_bytes);
}

TEST(areas_lie_apart_and_within_the_staging_memory)
{
    for (int size = 1; size <= KERNEL_RANKS_MAX; size++)
        for (uint32_t blocks = 1; blocks <= LANES_MAX / LANES_PER_BLOCK; blocks++)
            for (int has_copy_engine = 0; has_copy_engine <= 1; has_copy_engine++) {
                geometry made = geometry_for(size, blocks, has_copy_engine);
                expect_staging_apart(&made);
                expect(size > 8 || made.staging_bytes < 128 * MIB);
                for (size_t i = 0; i < count_of(chunk_limits) && size > 1; i++)
                    expect_proxy_fits(made, chunk_limits[i]);
            }
}

/* ---- Packets ---- */

static bool is_among(int rank, int first, int count)
{
    return rank >= first && rank < first + count;
}

static uint32_t most_threads(const packet_plan *plan)
{
    return plan->is_short ? SHORT_THREADS_MAX : BLOCK_THREADS_MAX;
}

static void expect_packets_agree(const geometry *made, op_signature signature)
{
    packet_plan plans[KERNEL_RANKS_MAX] = {0};
    for (int rank = 0; rank < made->size; rank++)
        plans[rank] = geometry_plan_packets(made, rank, &signature);

    for (int rank = 0; rank < made->size; rank++) {
        const packet_plan *own = &plans[rank];
        expect_equal(own->mode, plans[0].mode);
        if (own->mode == PACKETS_NONE)
            continue;
        expect_equal(own->segment_bytes, plans[0].segment_bytes);
        expect_equal(own->is_short, plans[0].is_short);
        /* Else a short kernel would copy from an input that this rank does not have. */
        expect(!is_among(rank, own->first_sender, own->senders) ||
               is_among(rank, own->first_receiver, own->receivers));
        for (int peer = 0; peer < made->size; peer++)
            expect(is_among(peer, own->first_receiver, own->receivers) ==
                   is_among(rank, plans[peer].first_sender, plans[peer].senders));
    }
    if (plans[0].mode == PACKETS_NONE)
        return;

    uint64_t bytes = signature.count * dtype_bytes(signature.dtype);
    uint64_t segment = plans[0].segment_bytes;
    if (plans[0].mode == PACKETS_REDUCE_AND_SHARE)
        expect(plans[0].total_bytes == bytes && segment * made->size >= bytes &&
               segment % VECTOR == 0);
    else
        expect(segment == bytes && plans[0].total_bytes == bytes * made->size);
    expect((1 + (segment + TILE_BYTES - 1) / TILE_BYTES) * TILE_PACKETS <= made->packet_capacity);

    grid shape = geometry_packet_grid(made, &plans[0]);
    expect(shape.blocks >= 1 && shape.blocks <= made->blocks);
    expect(shape.threads >= (uint32_t)made->size && shape.threads <= most_threads(&plans[0]));
    expect(!plans[0].is_short || (made->size <= 1 << short_shift(made->size) &&
                                  plans[0].mode != PACKETS_REDUCE_AND_SHARE));
    expect_equal(shape.threads % WARP_THREADS, 0);
}

TEST(packet_plans_agree_between_ranks_and_fit_their_areas)
{
    for (int size = 1; size <= KERNEL_RANKS_MAX; size++) {
        geometry made = geometry_for(size, block_counts[size % count_of(block_counts)], false);
        uint64_t room = (uint64_t)(made.packet_capacity / TILE_PACKETS - 1) * TILE_BYTES;
        /* Around the area's end, for one round and for two; and what 32 bits would make small. */
        const uint64_t lengths[] = {0,          1,        TILE_BYTES + 1,  room - TILE_BYTES,
                                    room,       room + 1, room * size / 2, room * size + 1,
                                    4 * GIB + 8};
        for (op_kind kind = OP_ALLREDUCE; kind <= OP_ALLTOALLV; kind++)
            for (size_t i = 0; i < count_of(lengths); i++)
                expect_packets_agree(&made, signature_for(kind, BELAY_U8, lengths[i], size / 2));

        op_signature small = signature_for(OP_ALLREDUCE, BELAY_F32, 8, 0);
        expect_equal(geometry_plan_packets(&made, 0, &small).mode,
                     size > 1 ? PACKETS_REDUCE : PACKETS_NONE);
    }
}

/* ---- Arguments ---- */

static planner *planner_for(int rank, int size, uint32_t blocks, int island_size)
{
    planner *made = calloc(1, sizeof *made);
    expect(made);
    made->geometry = geometry_for(size, blocks, true);
    current.island_size = island_size;
    if (island_size < size)
        geometry_add_proxy(&made->geometry, chunk_limits[size <= 8]);
    made->topology = (topology){rank, size, made->islands, true};
    made->header = (launch_header){.context = {.rank = (int16_t)rank, .size = (int16_t)size},
                                   .mailboxes = made->geometry.mailboxes};
    for (int peer = 0; peer < size; peer++) {
        made->islands[peer] = peer / island_size * island_size;
        made->header.mailboxes.proxied |= (uint64_t)(peer / island_size != rank / island_size)
                                          << peer;
    }
    return made;
}

static void discard(planner *used)
{
    planner_free(used);
    free(used);
}

static union {
    launch_header header;
    char bytes[ARGUMENTS_MAX];
} launch;

/* Every cell that a move names is within a slot, or within the scratch area. */
static void expect_cells_fit(planner *own, uint64_t slot_bytes, uint64_t scratch_bytes)
{
    const collective_work *work = arguments_collectives(&launch.header);
    expect(work->piece_bytes > 0 && work->piece_bytes % VECTOR == 0);
    expect((uint64_t)work->piece_bytes * work->program.parts <= UINT32_MAX);

    const schedule *steps;
    expect_equal(planner_schedule(own, &work->signature, &steps), BELAY_OK);
    expect(work->program.messages + steps->message_count * sizeof(schedule_message) <=
           launch.header.bytes);
    const schedule_port *ports = arguments_at(&launch.header, work->program.ports);
    uint64_t widening = dtype_widening(work->signature.dtype, work->signature.redop);
    for (uint32_t i = 0; i < steps->port_count; i++) {
        uint64_t end = (ports[i].index + (ports[i].is_wide ? widening : 1)) * work->piece_bytes;
        expect(ports[i].place < 0 || end <= slot_bytes);
        expect(ports[i].place != PORT_SCRATCH || end <= scratch_bytes);
    }
}

/* Returns how the rank cuts it, which is nothing if it goes in packets. */
static collective_work expect_collective_fits(planner *own, const posted_op *op)
{
    const geometry *made = &own->geometry;
    /* The copy engine runs no round without elements, and no alltoallv. */
    if (made->copy_slot_bytes && made->size > 1 && op->signature.count) {
        expect_equal(arguments_for_copy_engine(own, op, &launch.header), BELAY_OK);
        expect_cells_fit(own, made->copy_slot_bytes, 0);
    }

    grid shape;
    expect_equal(arguments_for_kernel(own, &op, 1, &launch.header, &shape), BELAY_OK);
    const collective_work *work = arguments_collectives(&launch.header);
    expect(shape.blocks >= 1 && shape.blocks <= made->blocks);
    expect(shape.threads <= most_threads(&work->packets));
    if (work->packets.mode != PACKETS_NONE)
        return *work;

    const mailbox_shape *mailbox = &made->mailboxes.direct[MAILBOX_COLLECTIVE];
    expect(work->lanes >= 1 && work->lanes <= mailbox->lanes);
    expect(shape.threads % LANE_THREADS == 0 &&
           shape.threads / LANE_THREADS * shape.blocks >= work->lanes);
    if (work->is_flat) {
        /* The kernels know a piece's size from the group's. */
        expect_equal(work->piece_bytes, FLAT_ROUND_BYTES / (made->size <= 2   ? 1
                                                            : made->size <= 4 ? 4
                                                                              : 8));
        expect(made->size <= FLAT_RANKS_MAX && !made->has_proxy && !made->splits_packets);
        expect(made->flat_offset + work->lanes * FLAT_LANE_BYTES <= mailbox->offset);
        return *work;
    }

    expect_cells_fit(own, mailbox->slot_bytes, made->mailboxes.scratch_bytes);
    /* Piece j is in lane j % lanes: so a rank with fewer lanes must have no second round. */
    expect(work->lanes == mailbox->lanes ||
           (uint64_t)work->lanes * work->piece_bytes * work->program.parts >= work->segment_bytes);
    return *work;
}

static void expect_cuts_agree(planner *const *ranks, size_t count, op_kind kind, belay_dtype dtype,
                              uint64_t bytes)
{
    int size = ranks[0]->geometry.size;
    op_extent extents[2 * KERNEL_RANKS_MAX] = {0};
    posted_op op = {.signature = signature_for(kind, dtype, bytes, size / 2),
                    .extents = kind == OP_ALLTOALLV ? extents : NULL};
    collective_work first = expect_collective_fits(ranks[0], &op);
    for (size_t i = 1; i < count; i++) {
        /* The ranks of an alltoallv see different lengths. */
        extents[0].bytes = bytes * i;
        collective_work work = expect_collective_fits(ranks[i], &op);
        expect_equal(work.piece_bytes, first.piece_bytes);
        expect_equal(work.program.parts, first.program.parts);
        expect(op.extents || work.lanes == first.lanes);
    }
}

static void expect_layout_agrees(int size, uint32_t blocks, int island_size)
{
    static const uint64_t lengths[] = {0, 4, 5 * KIB + 4, 300 * KIB, 4 * MIB + 4, 5 * GIB + 4};
    planner *ranks[] = {planner_for(0, size, blocks, island_size),
                        planner_for(size / 2, size, blocks, island_size),
                        planner_for(size - 1, size, blocks, island_size)};
    for (op_kind kind = OP_ALLREDUCE; kind <= OP_ALLTOALLV; kind++)
        for (size_t i = 0; i < count_of(lengths); i++) {
            /* The second has the widest accumulator. */
            expect_cuts_agree(ranks, count_of(ranks), kind, BELAY_F32, lengths[i]);
            expect_cuts_agree(ranks, count_of(ranks), kind, BELAY_F8E4M3, lengths[i]);
        }
    for (size_t i = 0; i < count_of(ranks); i++)
        discard(ranks[i]);
}

TEST(pieces_agree_between_ranks_and_fit_their_slots)
{
    for (int size = 1; size <= KERNEL_RANKS_MAX; size++) {
        const int island_sizes[] = {size, 1, 2, 8, size > 1 ? size - 1 : 1};
        for (size_t i = 0; i < count_of(island_sizes); i++)
            expect_layout_agrees(size, block_counts[(size + i) % count_of(block_counts)],
                                 island_sizes[i]);
    }
}

static void expect_channel_fits(const channel_work *channel, uint64_t bytes)
{
    const mailbox_map *map = &launch.header.mailboxes;
    bool is_proxied = map->proxied >> channel->peer & 1;
    const mailbox_shape *mailbox = &(is_proxied ? map->proxy : map->direct)[MAILBOX_TRANSFER];
    expect(channel->lanes >= 1 && channel->lanes <= mailbox->lanes);

    const transfer_work *transfer = arguments_at(&launch.header, channel->transfers);
    expect_equal(channel->transfer_count, 1);
    expect_equal(transfer->bytes, bytes);
    expect(transfer->piece_bytes > 0 && transfer->piece_bytes <= mailbox->slot_bytes);
    /* The other end knows nothing of this group. */
    expect_equal(transfer->piece_bytes, geometry_transfer_piece(mailbox, is_proxied, bytes));
    expect_equal(transfer->is_short,
                 !is_proxied && bytes <= (uint64_t)map->envelopes.packets * PAYLOAD_BYTES);
    expect(!transfer->is_short || channel->lanes == 1);
}

/* A barrier, and a send to and a receive from every rank. */
static void expect_exchange_fits(planner *own, uint64_t bytes)
{
    static posted_op ops[CHANNELS_MAX];
    const posted_op *group[CHANNELS_MAX];
    int channel_count = 2 * own->geometry.size;
    for (int i = 0; i <= channel_count; i++) {
        op_kind kind = i == channel_count ? OP_BARRIER : OP_SEND + i % 2;
        ops[i].signature = signature_for(kind, BELAY_U8, bytes, i / 2);
        group[i] = &ops[i];
    }
    grid shape;
    expect_equal(
        arguments_for_kernel(own, group, (size_t)channel_count + 1, &launch.header, &shape),
        BELAY_OK);
    expect_equal(launch.header.channel_count, channel_count);

    const channel_work *channels = arguments_at(&launch.header, launch.header.channels);
    uint32_t lanes = 0;
    for (int i = 0; i < channel_count; i++) {
        expect(channels[i].peer == i / 2 && channels[i].is_send == (i % 2 == 0));
        expect_channel_fits(&channels[i], bytes);
        expect(channels[i].first_lane >= lanes);
        lanes = channels[i].first_lane + channels[i].lanes;
    }
    expect(shape.threads % LANE_THREADS == 0 && shape.threads <= BLOCK_THREADS_MAX);
    expect(shape.threads / LANE_THREADS * (shape.blocks - launch.header.collective_blocks) >=
           lanes);
}

TEST(every_channel_of_a_group_has_lanes_of_its_own)
{
    static const uint64_t lengths[] = {0, 1, 100 * KIB + 1, 5 * GIB};
    for (int size = 1; size <= KERNEL_RANKS_MAX; size++)
        for (size_t i = 0; i < 2 * count_of(block_counts); i++) {
            planner *own = planner_for(0, size, block_counts[i / 2], i % 2 ? 4 : size);
            for (size_t length = 0; length < count_of(lengths); length++)
                expect_exchange_fits(own, lengths[length]);
            discard(own);
        }
}

/* Sends to and receives from the first ranks; `first` comes before them unless it is NULL. */
static grid plan_transfers(planner *own, const posted_op *first, size_t count, uint64_t bytes)
{
    static posted_op ops[CHANNELS_MAX];
    const posted_op *group[CHANNELS_MAX + 1] = {first};
    size_t length = first != NULL;
    for (size_t i = 0; i < count; i++) {
        ops[i].signature = signature_for(OP_SEND + i % 2, BELAY_U8, bytes, (int)i / 2);
        group[length++] = &ops[i];
    }
    grid shape;
    expect_equal(arguments_for_kernel(own, group, length, &launch.header, &shape), BELAY_OK);
    return shape;
}

TEST(short_transfers_have_whole_warps_in_every_block)
{
    for (size_t i = 0; i < count_of(block_counts); i++) {
        planner *own = planner_for(0, 8, block_counts[i], 8);
        uint64_t most = (uint64_t)own->header.mailboxes.envelopes.packets * PAYLOAD_BYTES;
        for (size_t count = 1; count <= SHORT_TRANSFERS_MAX; count++)
            for (uint64_t bytes = most, is_last = false; !is_last; bytes /= 3) {
                grid shape = plan_transfers(own, NULL, count, bytes);
                expect(launch.header.has_short_transfers_only);
                expect(shape.blocks >= 1 && shape.blocks <= block_counts[i]);
                expect(shape.blocks <= count * (bytes / (8 * KIB) + 1));
                expect(shape.threads > 0 && shape.threads <= SHORT_THREADS_MAX);
                expect_equal(shape.threads % (count * WARP_THREADS), 0);
                is_last = bytes == 0;
            }
        discard(own);
    }
}

static void expect_in_lanes(planner *own, const posted_op *first, size_t count, uint64_t bytes)
{
    grid shape = plan_transfers(own, first, count, bytes);
    expect(!launch.header.has_short_transfers_only);
    expect(shape.threads % LANE_THREADS == 0 && shape.threads <= BLOCK_THREADS_MAX);
}

TEST(any_other_launch_with_transfers_is_in_lanes)
{
    planner *own = planner_for(0, 16, 32, 16);
    uint64_t most = (uint64_t)own->header.mailboxes.envelopes.packets * PAYLOAD_BYTES;
    expect_in_lanes(own, NULL, 2, most + 1);
    expect_in_lanes(own, NULL, SHORT_TRANSFERS_MAX + 1, 8);
    expect_in_lanes(own, &(posted_op){.signature = signature_for(OP_SEND, BELAY_U8, 8, 0)}, 2, 8);
    discard(own);

    own = planner_for(0, 4, 32, 2);
    posted_op wide = {.signature = signature_for(OP_ALLREDUCE, BELAY_F32, 8, 0)};
    expect_in_lanes(own, NULL, 5, 8);
    expect_in_lanes(own, &wide, 2, 8);
    discard(own);

    /* Alone, this collective would have one block of more threads than lanes allow. */
    own = planner_for(0, 4, 32, 4);
    wide.signature = signature_for(OP_ALLREDUCE, BELAY_F32, 2 * KIB, 0);
    expect_in_lanes(own, &wide, 2, 8);
    geometry_forbid_packets(&own->geometry);
    own->header.mailboxes = own->geometry.mailboxes;
    expect_in_lanes(own, NULL, 2, 0);
    discard(own);
}

TEST(a_group_too_large_for_one_kernel_is_refused)
{
    static const posted_op *group[4096];
    const op_kind kinds[] = {OP_ALLREDUCE, OP_SEND};
    planner *own = planner_for(0, 8, 32, 8);
    for (size_t i = 0; i < count_of(kinds); i++) {
        posted_op op = {.signature = signature_for(kinds[i], BELAY_F32, GIB, 1)};
        for (size_t at = 0; at < count_of(group); at++)
            group[at] = &op;
        grid shape;
        /* As many as max_in_flight allows by default. */
        expect_equal(arguments_for_kernel(own, group, 256, &launch.header, &shape), BELAY_OK);
        expect_equal(arguments_for_kernel(own, group, count_of(group), &launch.header, &shape),
                     BELAY_ERR_INVALID);
    }
    discard(own);
}

/* ---- Placement ---- */

static rank_card cards[4];
static int machines[4];

/* Processes of one host, each with a GPU of its own. */
static roster one_host(void)
{
    for (int rank = 0; rank < 4; rank++) {
        machines[rank] = 0;
        cards[rank] = (rank_card){.pid = 100 + rank,
                                  .transports = 1U << TRANSPORT_SHM,
                                  .gpu_blocks = 32,
                                  .gpu_multiprocessors = 132,
                                  .gpu_uuid = {(uint8_t)rank},
                                  .gpu_p2p = true};
    }
    return (roster){.size = 4, .cards = cards, .machine = machines};
}

TEST(the_copy_engine_is_for_one_host_that_asks_or_takes_turns)
{
    roster group = one_host();
    expect_equal(placement_mover(&group), MOVER_WAITING_KERNELS);
    cards[3].gpu_uuid[0] = 1;
    expect_equal(placement_mover(&group), MOVER_SHORT_KERNELS);
    cards[1].gpu_has_mps = cards[3].gpu_has_mps = true;
    expect_equal(placement_mover(&group), MOVER_WAITING_KERNELS);

    for (int rank = 0; rank < group.size; rank++) {
        group = one_host();
        cards[(rank + 1) % group.size].gpu_engine = GPU_ENGINE_COPY;
        expect_equal(placement_mover(&group), MOVER_STREAM_COPIES);
        cards[rank].gpu_engine = GPU_ENGINE_KERNEL;
        expect_equal(placement_mover(&group), MOVER_WAITING_KERNELS);
        cards[rank].gpu_engine = GPU_ENGINE_AUTO;
        cards[rank].gpu_p2p = false;
        expect_equal(placement_mover(&group), MOVER_WAITING_KERNELS);
        cards[rank].gpu_p2p = true;
        machines[3] = 3;
        expect_equal(placement_mover(&group), MOVER_WAITING_KERNELS);
    }
}

TEST(the_fewest_blocks_win)
{
    roster group = one_host();
    cards[2].gpu_blocks = 5;
    expect_equal(placement_blocks(&group), 5);
}

TEST(kernels_that_run_at_once_all_fit_their_gpu)
{
    roster group = one_host();
    cards[1].gpu_multiprocessors = 14;
    expect_equal(placement_blocks(&group), 7);

    group = one_host();
    for (int rank = 0; rank < group.size; rank++) {
        cards[rank].gpu_uuid[0] = 0;
        cards[rank].gpu_multiprocessors = 108;
    }
    expect_equal(placement_blocks(&group), 32);
    for (int rank = 0; rank < group.size; rank++)
        cards[rank].gpu_has_mps = true;
    expect_equal(placement_blocks(&group), 27);
}

TEST(a_large_collective_on_one_host_fills_its_slots)
{
    geometry shape = geometry_make(2, 32, false);
    collective_work work = {.segment_bytes = (size_t)1 << 30};
    geometry_cut_for_lanes(&shape, &(schedule){.parts = 2, .message_cells = 1}, &work);
    expect_equal(work.piece_bytes, shape.mailboxes.direct[MAILBOX_COLLECTIVE].slot_bytes);
}

TEST(a_rank_that_maps_nothing_is_an_island_of_its_own)
{
    roster group = one_host();
    machines[2] = 2;
    int islands[4];
    placement_islands(&group, (const uint64_t[]){0, 1, 1, 1}, islands);
    const int expected[] = {0, 1, 2, 1};
    for (int rank = 0; rank < group.size; rank++)
        expect_equal(islands[rank], expected[rank]);
}

#else

TEST(the_gpu_plans_hold)
{
    skip("built without CUDA");
}

#endif
