#include "gpu/arguments.h"

#include <assert.h>
#include <string.h>

#include "gpu/device_window.h"
#include "util/dtype.h"
#include "util/refusal.h"
#include "util/sizes.h"

static_assert(sizeof(op_extent) == sizeof(segment_extent), "extents are copied as they are");

#define ALIGNMENT 16

/* ---- Schedules ---- */

void planner_free(planner *planner)
{
    for (int i = 0; i < CACHED_SCHEDULES; i++)
        schedule_free(&planner->cache[i].steps);
}

static bool is_same_choice(schedule_choice a, schedule_choice b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

belay_status planner_schedule(planner *planner, const op_signature *signature,
                              const schedule **found)
{
    schedule_choice choice = schedule_choose(&planner->topology, signature);
    for (int i = 0; i < CACHED_SCHEDULES; i++) {
        *found = &planner->cache[i].steps;
        if (is_same_choice(planner->cache[i].choice, choice))
            return BELAY_OK;
    }

    cached_schedule *entry = &planner->cache[planner->evictions++ % CACHED_SCHEDULES];
    schedule_free(&entry->steps);
    *entry = (cached_schedule){0};
    if (schedule_make(&planner->topology, choice, &entry->steps) != BELAY_OK)
        return BELAY_ERR_NO_MEMORY;
    entry->choice = choice;
    *found = &entry->steps;
    return BELAY_OK;
}

/* ---- Writing ---- */

typedef struct writer {
    planner *planner;
    launch_header *header;
    bool is_full;
    /* The schedules that are in the arguments already. */
    size_t program_count;
    schedule_choice choices[CACHED_SCHEDULES];
    kernel_program programs[CACHED_SCHEDULES];
} writer;

static void start_writing(writer *out, planner *planner, launch_header *header)
{
    out->planner = planner;
    out->header = header;
    out->is_full = false;
    out->program_count = 0;
    *header = planner->header;
    header->bytes = sizeof *header;
}

/* Returns the offset, or 0 if there is no room. `from` may be NULL. */
static uint16_t append(writer *out, const void *from, size_t bytes)
{
    uint16_t offset = out->header->bytes;
    size_t end = offset + (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    out->is_full |= end > ARGUMENTS_MAX;
    if (out->is_full)
        return 0;
    if (from)
        memcpy(arguments_at(out->header, offset), from, bytes);
    out->header->bytes = (uint16_t)end;
    return offset;
}

static belay_status check_room(const writer *out)
{
    if (!out->is_full)
        return BELAY_OK;
    return refuse(BELAY_ERR_INVALID,
                  "the group's device operations do not fit the %d bytes of one "
                  "kernel's arguments; make several groups of it",
                  ARGUMENTS_MAX);
}

static kernel_program add_program(writer *out, const op_signature *signature, const schedule *steps)
{
    schedule_choice choice = schedule_choose(&out->planner->topology, signature);
    for (size_t i = 0; i < out->program_count; i++)
        if (is_same_choice(out->choices[i], choice))
            return out->programs[i];

    kernel_program program = {.parts = (uint16_t)steps->parts,
                              .step_count = (uint16_t)steps->step_count};
    program.steps = append(out, steps->steps, steps->step_count * sizeof *steps->steps);
    program.moves = append(out, steps->moves, steps->move_count * sizeof *steps->moves);
    program.ports = append(out, steps->ports, steps->port_count * sizeof *steps->ports);
    program.messages = append(out, steps->messages, steps->message_count * sizeof *steps->messages);
    if (out->program_count < CACHED_SCHEDULES) {
        out->choices[out->program_count] = choice;
        out->programs[out->program_count++] = program;
    }
    return program;
}

/* ---- Collectives ---- */

static collective_work describe(const posted_op *op)
{
    size_t element = dtype_bytes(op->signature.dtype);
    return (collective_work){.signature = op->signature,
                             .send = op->send,
                             .recv = op->recv,
                             .scalar = op->scalar,
                             .device_scalar = op->device_scalar,
                             .segment_bytes = op->signature.count * element,
                             .element_bytes = (uint8_t)element};
}

static bool has_segments(const op_signature *signature)
{
    return signature->kind != OP_ALLREDUCE && signature->kind != OP_REDUCE &&
           signature->kind != OP_BROADCAST;
}

static uint64_t starts_of(const collective_work *work)
{
    return (uintptr_t)work->send | (uintptr_t)work->recv |
           (has_segments(&work->signature) ? work->segment_bytes : 0);
}

static belay_status add_schedule(writer *out, const posted_op *op, collective_work *work,
                                 const schedule **steps)
{
    belay_status status = planner_schedule(out->planner, &op->signature, steps);
    if (status != BELAY_OK)
        return status;
    work->program = add_program(out, &op->signature, *steps);

    uint64_t starts = starts_of(work);
    size_t extents = op->extents ? 2 * (size_t)out->planner->geometry.size : 0;
    for (size_t i = 0; i < extents; i++) {
        starts |= op->extents[i].offset;
        if (op->extents[i].bytes > work->segment_bytes)
            work->segment_bytes = op->extents[i].bytes;
    }
    if (extents)
        work->extents = append(out, op->extents, extents * sizeof *op->extents);
    work->is_aligned = starts % ALIGNMENT == 0;
    return BELAY_OK;
}

static void widen(grid *shape, grid needed)
{
    shape->blocks = needed.blocks > shape->blocks ? needed.blocks : shape->blocks;
    shape->threads = needed.threads > shape->threads ? needed.threads : shape->threads;
}

static void find_windows(const window_paths *paths, collective_work *work)
{
    if (!paths || work->signature.kind != OP_ALLREDUCE || !work->is_aligned)
        return;
    work->windows[0] = device_window_around(paths, work->send, work->segment_bytes);
    work->windows[1] = device_window_around(paths, work->recv, work->segment_bytes);
    work->is_in_windows = work->windows[0] && work->windows[1];
}

static belay_status add_collective(writer *out, const posted_op *op, grid *shape)
{
    const geometry *geometry = &out->planner->geometry;
    launch_header *header = out->header;
    collective_work *work = &arguments_collectives(header)[header->collective_count++];
    *work = describe(op);
    if (geometry_plan_flat(geometry, work)) {
        work->is_aligned = starts_of(work) % ALIGNMENT == 0;
        find_windows(out->planner->window_paths, work);
        widen(shape, geometry_lane_grid(geometry, work->lanes));
        return BELAY_OK;
    }

    work->packets = geometry_plan_packets(geometry, header->context.rank, &op->signature);
    if (work->packets.mode != PACKETS_NONE) {
        header->packet_rounds += packet_rounds_of(work);
        widen(shape, geometry_packet_grid(geometry, &work->packets));
        return BELAY_OK;
    }

    const schedule *steps;
    belay_status status = add_schedule(out, op, work, &steps);
    if (status != BELAY_OK)
        return status;
    geometry_cut_for_lanes(geometry, steps, work);
    widen(shape, geometry_lane_grid(geometry, work->lanes));
    return BELAY_OK;
}

belay_status arguments_for_copy_engine(planner *planner, const posted_op *op, launch_header *header)
{
    writer out;
    start_writing(&out, planner, header);
    header->collectives = append(&out, NULL, sizeof(collective_work));
    header->collective_count = 1;
    collective_work *work = arguments_collectives(header);
    *work = describe(op);

    const schedule *steps;
    belay_status status = add_schedule(&out, op, work, &steps);
    if (status != BELAY_OK)
        return status;
    work->piece_bytes = geometry_copy_piece(&planner->geometry, steps, work->segment_bytes);
    return check_room(&out);
}

/* ---- Sends and receives ---- */

static int channel_of(const posted_op *op)
{
    return TRANSFER_CHANNEL(op->signature.root, op->signature.kind == OP_SEND);
}

/* Gives its length. */
static uint64_t add_transfer(launch_header *header, channel_work *channel, const posted_op *op)
{
    const mailbox_map *map = &header->mailboxes;
    bool is_proxied = map->proxied >> channel->peer & 1;
    const mailbox_shape *shape = &(is_proxied ? map->proxy : map->direct)[MAILBOX_TRANSFER];
    uint64_t bytes = op->signature.count * dtype_bytes(op->signature.dtype);
    uint32_t piece = geometry_transfer_piece(shape, is_proxied, bytes);
    bool is_short = has_envelopes(map, channel->peer) &&
                    bytes <= (uint64_t)map->envelopes.packets * PAYLOAD_BYTES;

    transfer_work *transfers = arguments_at(header, channel->transfers);
    transfers[channel->transfer_count++] =
        (transfer_work){channel->is_send ? (char *)op->send : op->recv, bytes, piece, is_short};
    while (!is_short && channel->lanes < shape->lanes && (uint64_t)channel->lanes * piece < bytes)
        channel->lanes++;
    return bytes;
}

/* Gives each channel at least one lane, and returns how many they have together. */
static uint32_t share_lanes(channel_work *channels, size_t count, uint32_t available)
{
    for (uint16_t most = LANES_MAX;; most /= 2) {
        uint16_t total = 0;
        for (size_t i = 0; i < count; i++) {
            channels[i].lanes = channels[i].lanes < most ? channels[i].lanes : most;
            channels[i].first_lane = total;
            total += channels[i].lanes;
        }
        if (total <= available || most == 1)
            return total;
    }
}

/* Is the launch one for the kernel of short transfers? */
static bool has_short_transfers_only(const launch_header *header)
{
    const channel_work *channels = arguments_at(header, header->channels);
    for (size_t i = 0; i < header->channel_count; i++) {
        const transfer_work *transfer = arguments_at(header, channels[i].transfers);
        if (channels[i].transfer_count > 1 || !transfer->is_short)
            return false;
    }
    return !header->collective_count && header->channel_count <= SHORT_TRANSFERS_MAX;
}

static grid add_channels(writer *out, const posted_op *const *ops, size_t count)
{
    launch_header *header = out->header;
    size_t transfers[CHANNELS_MAX] = {0};
    for (size_t i = 0; i < count; i++)
        if (signature_is_transfer(&ops[i]->signature))
            header->channel_count += transfers[channel_of(ops[i])]++ == 0;
    header->channels = append(out, NULL, header->channel_count * sizeof(channel_work));

    channel_work *channels = arguments_at(header, header->channels);
    channel_work *by_number[CHANNELS_MAX] = {0};
    channel_work *next = channels;
    uint64_t longest = 0;
    for (size_t i = 0; i < count && !out->is_full; i++) {
        if (!signature_is_transfer(&ops[i]->signature))
            continue;
        int number = channel_of(ops[i]);
        if (!by_number[number]) {
            by_number[number] = next;
            *next++ = (channel_work){
                .peer = (uint16_t)ops[i]->signature.root,
                .is_send = ops[i]->signature.kind == OP_SEND,
                .lanes = 1,
                .transfers = append(out, NULL, transfers[number] * sizeof(transfer_work))};
        }
        if (!out->is_full)
            longest = larger(longest, add_transfer(header, by_number[number], ops[i]));
    }
    if (out->is_full)
        return (grid){0};

    const geometry *geometry = &out->planner->geometry;
    header->has_short_transfers_only = has_short_transfers_only(header);
    if (header->has_short_transfers_only)
        return geometry_short_transfer_grid(geometry, header->channel_count, longest);

    uint32_t lanes =
        share_lanes(channels, header->channel_count, geometry->blocks * LANES_PER_BLOCK);
    /* Small transfers end sooner in one block, which has no others to wait for. */
    if (lanes == header->channel_count && lanes <= LANES_PER_BLOCK)
        return (grid){1, lanes * LANE_THREADS};
    return geometry_lane_grid(geometry, lanes);
}

belay_status arguments_for_kernel(planner *planner, const posted_op *const *ops, size_t count,
                                  launch_header *header, grid *shape)
{
    size_t collectives = 0;
    for (size_t i = 0; i < count; i++)
        collectives += !signature_is_transfer(&ops[i]->signature);

    writer out;
    start_writing(&out, planner, header);
    header->collectives = append(&out, NULL, collectives * sizeof(collective_work));
    *shape = (grid){0};
    belay_status status = BELAY_OK;
    for (size_t i = 0; i < count && status == BELAY_OK && !out.is_full; i++)
        if (!signature_is_transfer(&ops[i]->signature))
            status = add_collective(&out, ops[i], shape);
    header->collective_blocks = (uint16_t)shape->blocks;

    if (collectives < count) {
        grid for_channels = add_channels(&out, ops, count);
        for_channels.blocks += shape->blocks;
        widen(shape, for_channels);
    }
    /* Lanes are whole, and together have the threads of a group's packets. */
    if (count > 1 && !header->has_short_transfers_only)
        shape->threads =
            (uint32_t)smaller(round_up(shape->threads, LANE_THREADS), BLOCK_THREADS_MAX);
    return status == BELAY_OK ? check_room(&out) : status;
}
