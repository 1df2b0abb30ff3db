/* Small collectives among GPUs that map each other's memory: a rank stores packets into its peers,
 * and polls for theirs. One trip over the link and no fence, for a third more bytes.
 *
 * Every pair swaps signatures in every round. So two areas suffice: a rank that is in round r + 2
 * has heard from every peer in round r + 1, and they have all finished reading round r. */
#pragma once

#include "kernels/halt.cuh"
#include "kernels/packet.cuh"

struct packet_round {
    const kernel_context &context;
    const collective_work &work;
    uint32_t number;
    uint32_t blocks;

    __device__ packet_round next() const
    {
        return {context, work, number + 1, blocks};
    }

    __device__ uint32_t length(uint32_t offset) const
    {
        const packet_plan &plan = work.packets;
        return min(plan.segment_bytes, plan.total_bytes - min(plan.total_bytes, offset));
    }

    /* From an even round's areas to this round's. */
    __device__ uint32_t half() const
    {
        return number % 2 * context.size * context.packet_capacity;
    }

    __device__ uint4 *area(int receiver, int sender) const
    {
        char *base = context.staging + uint64_t(receiver) * context.staging_stride;
        return reinterpret_cast<uint4 *>(base + context.packets_offset) +
               (half() + sender * context.packet_capacity);
    }

    __device__ bool hears_from(int peer) const
    {
        return uint32_t(peer - work.packets.first_sender) < work.packets.senders;
    }
};

/* Now and then restamps a packet that this round does not use, so that none is old enough to look
 * new when the rounds' number wraps. */
constexpr uint32_t aging_period = 256;

__device__ __noinline__ void age_packet(const kernel_context &context, const collective_work &work,
                                        uint32_t number, int peer, bool reduces)
{
    const packet_round round{context, work, number};
    const packet_plan &plan = work.packets;
    const uint32_t offset = reduces ? context.rank * plan.send_stride : peer * plan.recv_stride;
    const uint32_t index = number / aging_period % (context.packet_capacity - TILE_PACKETS);
    const uint32_t first_byte =
        plan.is_short ? index * PAYLOAD_BYTES
                      : index / TILE_PACKETS * TILE_BYTES + index % WARP_THREADS * vector_bytes;
    if (!round.hears_from(peer) || first_byte >= round.length(offset))
        store_packet(round.area(context.rank, peer) + TILE_PACKETS + index, 0, 0, 0, number);
}

__device__ inline void send_signature(const packet_round &round, uint4 *to)
{
    const signature_words own = signature_words::of(round.work.signature);
    store_packet(to, own.count, own.count >> 32, 0, round.number);
    store_packet(to + 1, own.rest, own.rest >> 32, 0, round.number);
}

__device__ inline bool check_peer(const packet_round &round, int peer, const uint4 *area,
                                  bool reduces)
{
    if (round.number % aging_period < 2)
        age_packet(round.context, round.work, round.number, peer, reduces);

    uint4 count;
    uint4 rest;
    auto has_come = [&] {
        count = load_packet(area);
        rest = load_packet(area + 1);
        return count.w == round.number && rest.w == round.number;
    };
    return await(round.context, peer, has_come) &&
           check_signature(round.context, peer, signature_words::of(round.work.signature),
                           {uint64_t(count.y) << 32 | count.x, uint64_t(rest.y) << 32 | rest.x});
}

__device__ inline void count_packet_rounds(const kernel_context &context, uint32_t rounds)
{
    if (rounds)
        atomicAdd(&context.state->packet_round, rounds);
}

/* A kernel for one collective, with no more code than it needs. */
template <class Exchange>
__device__ inline void run_packets(const single_arguments &args, Exchange exchange)
{
    const kernel_context &context = args.context;
    launch_run run{context, bool(context.is_captured)};
    const bool ok = run.begin(true);
    const uint32_t before = device_wide(context.state->packet_round).load(relaxed);
    if (ok)
        exchange(packet_round{context, args.work, before + 1, gridDim.x});
    run.end([&] { count_packet_rounds(context, packet_rounds_of(&args.work)); },
            [&] { free_channel(context, COLLECTIVE_CHANNEL); });
}
