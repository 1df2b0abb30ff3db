/* How a lane runs a schedule. In each step it waits for its
 * messages and for room, makes the moves, and signals. One thread sees to each message. */
#pragma once

#include "kernels/halt.cuh"
#include "kernels/moves.cuh"

/* A barrier of this lane alone: did every thread say yes? */
__device__ inline bool lane_agrees(bool yes)
{
    uint32_t result;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.and.pred p, %2, %3, p;"
                 "  selp.u32 %0, 1, 0, p; }"
                 : "=r"(result)
                 : "r"(uint32_t(yes)), "r"(lane_in_block() + 1), "n"(LANE_THREADS)
                 : "memory");
    /* Or a thread that has waited could go on apart from its warp, and halve its speed. */
    __syncwarp();
    return result;
}

__device__ inline const mailbox_shape &shape_for(mailbox_kind kind, int peer)
{
    const mailbox_map &map = header().mailboxes;
    return map.proxied >> peer & 1 ? map.proxy[kind] : map.direct[kind];
}

/* The mailbox that carries messages from one rank to another, one of them being this rank. */
__device__ inline char *mailbox_between(mailbox_kind kind, int sender, int receiver)
{
    const kernel_context &context = header().context;
    const mailbox_map &map = header().mailboxes;
    const int peer = sender + receiver - context.rank;
    const mailbox_shape &shape = shape_for(kind, peer);
    if (map.proxied >> peer & 1) {
        uint32_t earlier = __popcll(map.proxied & ((uint64_t(1) << peer) - 1));
        return map.proxy_memory + earlier * map.proxy_stride + shape.offset +
               (receiver == peer ? shape.bytes : 0);
    }
    uint32_t index = kind == MAILBOX_TRANSFER ? sender : index_among_peers(receiver, sender);
    return context.staging + uint64_t(receiver) * context.staging_stride + shape.offset +
           index * shape.bytes;
}

/* One message, as the thread that sees to it holds it during the moves. */
struct message {
    bool is_open = false;
    bool is_send;
    int peer;
    uint32_t count; /* of those before it */
    uint32_t *signal;
    slot_label *label;

    /* Waits for room, or for the message, and notes its slot among the lane's places. */
    __device__ bool open(mailbox_kind kind, uint32_t lane, signature_words signature,
                         uint32_t bytes)
    {
        const kernel_context &context = header().context;
        const mailbox_shape &shape = shape_for(kind, peer);
        char *inbox = mailbox_between(kind, peer, context.rank);
        char *outbox = mailbox_between(kind, context.rank, peer);
        mailbox_lane &in = reinterpret_cast<mailbox_lane *>(inbox)[lane];
        mailbox_lane &out = reinterpret_cast<mailbox_lane *>(outbox)[lane];
        lane_counters &counters = context.state->counters[kind][peer][lane];

        auto counter = device_wide(is_send ? counters.sent : counters.received);
        signal = is_send ? &out.sent : &out.consumed;
        count = counter.load(relaxed);
        const uint32_t &awaited = is_send ? in.consumed : in.sent;
        const uint32_t blocked_at = is_send ? count - RING_SLOTS : count;
        /* Acquire: with the lane's barrier, it puts every thread's moves after the peer's. */
        is_open = await(context, peer, [&] {
            return system_wide(awaited).load(cuda::memory_order_acquire) != blocked_at;
        });

        /* Before the barriers, since another thread may see to the next one. */
        counter.store(count + 1, relaxed);
        const uint32_t slot = count % RING_SLOTS;
        label = &(is_send ? out : in).labels[slot];
        (is_send ? places().to : places().from)[peer] =
            (is_send ? outbox : inbox) + shape.lanes * sizeof(mailbox_lane) +
            (lane * RING_SLOTS + slot) * shape.slot_bytes;
        if (is_open && is_send) {
            signature.write(label->signature);
            label->bytes = bytes;
        }
        return is_open;
    }

    /* A length is never taken from a peer, so this can overlap with the moves. It comes before
     * anything that they made is signalled. */
    __device__ bool check(signature_words own) const
    {
        return !is_open || is_send ||
               check_signature(header().context, peer, own,
                               signature_words::read(label->signature));
    }

    /* After the lane's barrier. */
    __device__ void close() const
    {
        if (!is_open)
            return;
        /* It covers every thread's stores, for any GPU or host. A receiver needs none: its loads
         * have returned, since the stores that needed them came before the barrier. */
        if (is_send)
            system_wide(*signal).store(count + 1, cuda::memory_order_release);
        else
            system_wide(*signal).store(count + 1, relaxed);
    }
};

/* For a kernel that never has to wait. That thread has no message. */
__device__ inline bool still_runs()
{
    return lane_thread() != KERNEL_RANKS_MAX - 1 || !is_halted(header().context, -1, 0);
}

/* ---- Schedules ---- */

struct lane_round {
    uint32_t work_offset;
    uint32_t lane;
    uint64_t offset;
    bool is_lanes_first;
};

/* Finds this thread's message in the step, and opens it unless it is left out. */
__device__ inline bool open_in_step(const lane_round &round, const schedule_step &step,
                                    message &mine, signature_words &signature)
{
    const collective_work &work = *argument_at<collective_work>(round.work_offset);
    /* In different warps, so that their waits overlap. */
    mine.is_send = lane_thread() < KERNEL_RANKS_MAX;
    const uint32_t index = lane_thread() % KERNEL_RANKS_MAX;
    if (index >= (mine.is_send ? step.sends : step.receives))
        return true;

    const schedule_message &planned = argument_at<schedule_message>(
        work.program.messages)[step.first_message + (mine.is_send ? 0 : step.sends) + index];
    mine.peer = planned.peer;
    signature = signature_words::of(work.signature);
    uint64_t segment_bytes = work.segment_bytes;
    if (work.extents) {
        uint32_t skipped = mine.is_send ? 0 : header().context.size;
        segment_bytes = argument_at<segment_extent>(work.extents)[skipped + mine.peer].bytes;
        signature.count = segment_bytes >> (__ffs(work.element_bytes) - 1);
    }

    const uint32_t lowest = piece_length(
        segment_bytes, round.offset + planned.part * work.piece_bytes, work.piece_bytes);
    const uint32_t bytes = message_length(planned.cells, lowest, work.piece_bytes);
    return (bytes == 0 && round.offset != 0) ||
           mine.open(MAILBOX_COLLECTIVE, round.lane, signature, bytes);
}

/* The last warp has no message in a small group. */
__device__ inline void prefetch_inputs(const lane_round &round, const schedule_step &step)
{
    const uint32_t index = LANE_THREADS - 1 - lane_thread();
    if (index >= step.moves)
        return;
    const bound_move move = bind_move(round.work_offset, step.first_move + index, round.offset);
#pragma unroll 1
    for (uint32_t i = 0; i < move.move().sources; i++)
        if (move.port(i).place == PORT_INPUT)
            prefetch(move.address(move.port(i), true), move.end);
}

template <class Total>
__device__ inline bool run_step(const lane_round &round, const schedule_step &step, bool is_first)
{
    const bool is_running = round.is_lanes_first || !is_first || still_runs();
    message mine;
    signature_words signature;
    prefetch_inputs(round, step);
    if (!lane_agrees(open_in_step(round, step, mine, signature) && is_running))
        return false;

#pragma unroll 1
    for (uint32_t i = 0; i < step.moves; i++)
        make_move<Total>(bind_move(round.work_offset, step.first_move + i, round.offset));

    /* A lane's first message from each peer is enough: the rest follow it in order. */
    if (!lane_agrees(!round.is_lanes_first || mine.check(signature)))
        return false;
    mine.close();
    return true;
}

template <class Total> __device__ inline void run_schedule(uint32_t work_offset, uint32_t lane)
{
    const collective_work &work = *argument_at<collective_work>(work_offset);
    const schedule_step *steps = argument_at<schedule_step>(work.program.steps);
    const uint32_t round_bytes = work.piece_bytes * work.program.parts;
    if (lane_thread() == 0)
        places().scratch = reinterpret_cast<char *>(header().context.state) +
                           header().mailboxes.scratch_offset +
                           lane * header().mailboxes.scratch_bytes;

    /* With no elements there is still one round, for the signatures. */
    lane_round round{work_offset, lane, uint64_t(lane) * round_bytes, true};
    do {
#pragma unroll 1
        for (uint32_t step = 0; step < work.program.step_count; step++)
            if (!run_step<Total>(round, steps[step], step == 0))
                return;
        round.offset += uint64_t(work.lanes) * round_bytes;
        round.is_lanes_first = false;
    } while (round.offset < work.segment_bytes);
}
