/* The shortest collectives. Their time goes into fetching and running instructions, so no thread
 * loops over the peers: it has one packet and one rank, and its neighbours have the other ranks. */
#pragma once

#include "kernels/arithmetic.cuh"
#include "kernels/packet_round.cuh"

constexpr uint32_t whole_warp = ~0U;

/* All that a thread can know before the round's number. */
struct short_share {
    int peer;
    const char *input; /* what the peer gets */
    char *output;      /* where the peer's data goes; in a reduction, the result */
    uint32_t input_end;
    uint32_t output_end;
    uint4 *to; /* the areas, in an even round */
    uint4 *from;
    uint32_t first; /* packet */
    uint32_t step;
    bool is_own;
    bool has_signature;

    __device__ static short_share of(const kernel_context &context, const collective_work &work,
                                     uint32_t blocks)
    {
        const packet_round even{context, work};
        const packet_plan &plan = work.packets;
        const uint32_t shift = short_shift(context.size);
        const int peer = threadIdx.x & ((1 << shift) - 1);
        const bool is_own = peer == context.rank;
        const bool is_receiver = uint32_t(peer - plan.first_receiver) < plan.receivers;
        const bool is_last = blockIdx.x == 0 && blockDim.x - threadIdx.x <= 1 << shift;
        short_share made{peer,
                         work.send + peer * plan.send_stride,
                         work.recv + peer * plan.recv_stride,
                         is_receiver ? plan.segment_bytes : 0,
                         even.hears_from(peer) ? plan.segment_bytes : 0,
                         even.area(peer, context.rank),
                         even.area(context.rank, peer),
                         (blockIdx.x * blockDim.x + threadIdx.x) >> shift,
                         blocks * blockDim.x >> shift,
                         is_own,
                         is_last && peer < context.size && !is_own};
        work_out_now(made.input, made.output, made.input_end, made.output_end, made.to, made.from,
                     made.first, made.step);
        return made;
    }

    /* A packet from the peer; or from the input, if the thread has this rank. */
    __device__ bool receive(const packet_round &round, uint32_t index, uint4 &data) const
    {
        if (is_own) {
            data = load_payload(input, index, input_end);
            return true;
        }
        const uint4 *packet = from + TILE_PACKETS + index;
        return await(round.context, -1,
                     [&] { return (data = load_packet(packet)).w == round.number; });
    }
};

/* The whole warp calls it. Each thread gets the result for its packet, made in rank order. */
template <class Total>
__device__ inline uint4 reduce_among_threads(const reduction rule, uint4 data)
{
    const int width = 1 << short_shift(rule.ranks);
    auto input_of = [&](int rank) {
        return Total::of_input(rule, {__shfl_sync(whole_warp, data.x, rank, width),
                                      __shfl_sync(whole_warp, data.y, rank, width),
                                      __shfl_sync(whole_warp, data.z, rank, width)});
    };
    Total total = input_of(0);
#pragma unroll 1
    for (int rank = 1; rank < rule.ranks; rank++)
        total.add(rule, input_of(rank));
    return total.finish(rule);
}

/* `reduce` is reduce_among_threads or its like; nullptr if the data is only copied. A byte of the
 * output is stored by the warp that has read it as input, which is safe in place. */
template <class Reduce>
__device__ inline void exchange_short(const packet_round &round, short_share own, Reduce reduce)
{
    constexpr bool reduces = !cuda::std::is_null_pointer_v<Reduce>;
    own.to += round.half();
    own.from += round.half();
    if (own.has_signature)
        send_signature(round, own.to);
#pragma unroll 1
    for (uint32_t i = own.first; !own.is_own && i * PAYLOAD_BYTES < own.input_end; i += own.step) {
        const uint4 data = load_payload(own.input, i, own.input_end);
        store_packet(own.to + TILE_PACKETS + i, data.x, data.y, data.z, round.number);
    }

    bool ok = !own.has_signature || check_peer(round, own.peer, own.from, reduces);
    for (uint32_t i = own.first;; i += own.step) {
        const bool has_data = i * PAYLOAD_BYTES < own.output_end;
        uint4 data = {};
        if (!__any_sync(whole_warp, has_data) ||
            !__all_sync(whole_warp, ok && (!has_data || own.receive(round, i, data))))
            return;
        if constexpr (reduces)
            data = reduce(reduction_of(round.work.signature, round.context.size), data);
        if (has_data && (own.is_own || !reduces))
            store_payload(own.output, i, own.output_end, data);
    }
}
