/* Large allreduces, reduce-scatters and allgathers among a few GPUs that read each other's memory
 * well. There is no schedule to interpret, so slots can be small enough to stay in the L2 cache. */
#pragma once

#include "kernels/flat_moves.cuh"
#include "kernels/flat_windows.cuh"

template <int Ranks> __device__ inline bool has_round(const flat_lane &self)
{
    if (Ranks == any_length)
        return self.position < self.work.segment_bytes;
    return self.work.is_aligned && self.position + self.round_bytes <= self.work.segment_bytes;
}

/* Each of these runs rounds for as long as there are any of its kind. False after a halt. */

template <int Ranks> __device__ inline bool gather_rounds(flat_lane &self)
{
#pragma unroll 1
    for (; has_round<Ranks>(self); self.position += self.stride()) {
        share_own<Ranks>(self);
        if (!self.meet(true))
            return false;
        copy_for_peers<Ranks, false>(self);
    }
    return true;
}

/* Each rank reduces its pieces straight from all inputs into all outputs. */
template <int Ranks, class Total> __device__ inline bool window_rounds(flat_lane &self)
{
    constexpr uint32_t rounds_per_look = 16;
#pragma unroll 1
    for (uint32_t count = 1; has_round<Ranks>(self); self.position += self.stride(), count++) {
        reduce_own<Ranks, Total, true>(self);
        if (count % rounds_per_look == 0 &&
            !lane_agrees(lane_thread() != 0 || !is_halted(self.context, -1, 0)))
            return false;
    }
    return true;
}

template <int Ranks, class Total> __device__ inline bool reduce_rounds(flat_lane &self)
{
    constexpr bool is_pair = Ranks == 2 && !cuda::std::is_same_v<Total, any_total>;
#pragma unroll 1
    for (; has_round<Ranks>(self) && !self.is_in_windows; self.position += self.stride()) {
        const bool may_take_offers = self.offers && !self.has_met;
        pair_round pair;
        if constexpr (is_pair)
            pair.send(self);
        else
            copy_for_peers<Ranks, true>(self);
        if (!self.meet(!self.shares()))
            return false;
        if (may_take_offers && take_offers(self))
            break;

        if constexpr (is_pair)
            pair.reduce<Total>(self);
        else
            reduce_own<Ranks, Total, false>(self);
        if (Ranks == 2 || !self.shares())
            continue;
        if (!self.meet(true))
            return false;
        copy_for_peers<Ranks, false>(self);
    }
    return !self.is_in_windows || window_rounds<Ranks, Total>(self);
}

template <int Ranks, class Total> __device__ inline bool run_rounds(flat_lane &self)
{
    if constexpr (cuda::std::is_same_v<Total, no_total>)
        return gather_rounds<Ranks>(self);
    else if (cuda::std::is_same_v<Total, any_total> && self.work.signature.kind == OP_ALLGATHER)
        return gather_rounds<Ranks>(self);
    else
        return reduce_rounds<Ranks, Total>(self);
}

/* Apart, so that the full rounds keep their registers. Gives the count of steps. */
template <class Total> __device__ __noinline__ uint32_t finish_flat(flat_lane self)
{
    /* In windows, the output is whole after one more meeting. A rank that comes to a second has
     * seen all the others finish reading, so it cannot have given up and reused its input before.
     */
    const bool ok = run_rounds<any_length, Total>(self);
#pragma unroll 1
    for (int meetings = 0; ok && self.is_in_windows && meetings < 2 && self.meet(false);)
        meetings++;
    return self.step;
}

template <class Total>
__device__ inline void run_flat(const kernel_context &context, const collective_work &work,
                                uint32_t lane)
{
    auto steps = device_wide(context.state->flat_steps[lane]);
    const bool is_allreduce = work.signature.kind == OP_ALLREDUCE;
    const uint32_t round_bytes = flat_round_bytes(&work, context.size);
    flat_lane self{context,
                   work,
                   round_bytes,
                   work.piece_bytes,
                   context.staging + context.flat_offset + lane * FLAT_LANE_BYTES,
                   is_allreduce ? work.piece_bytes % round_bytes : work.segment_bytes,
                   lane * round_bytes,
                   steps.load(relaxed)};
    self.offers = enter_windows(work);
    write_labels(self);

    const bool ok = context.size <= 2   ? run_rounds<2, Total>(self)
                    : context.size <= 4 ? run_rounds<4, Total>(self)
                                        : run_rounds<FLAT_RANKS_MAX, Total>(self);
    if (ok && (self.is_in_windows || has_round<any_length>(self)))
        self.step = finish_flat<Total>(self);
    lane_agrees(true);
    leave_windows(work);
    if (lane_thread() == 0)
        steps.store(self.step, relaxed);
}
