/* What the steps of a flat collective move. To be reduced, a piece is written to its owner. A
 * finished piece is written once, to the owner's own slot, and the peers read it there.
 *
 * `Ranks` is the group's size, rounded up to a power of two. Such a round is full: it has all of a
 * thread's loads in flight at once, and tests nothing. The last round, and a misaligned buffer,
 * have `any_length` in its place. */
#pragma once

#include "kernels/flat_lane.cuh"

constexpr int any_length = 1;

template <int Ranks> using round_share = batch<FLAT_ROUND_BYTES / Ranks / lane_stride, true>;
template <int Ranks> using full_piece = round_share<Ranks == 2 ? 1 : Ranks>;

__device__ inline uint32_t own_vector()
{
    return lane_thread() * vector_bytes;
}

__device__ inline uint32_t whole_part(const flat_lane &self, uint32_t bytes)
{
    return self.work.is_aligned ? bytes / vector_bytes * vector_bytes : 0;
}

/* ---- Copies ---- */

__device__ __noinline__ void copy_partial(const char *from, char *to, bool is_into_slot,
                                          uint32_t bytes)
{
    copy_piece(from, to, is_into_slot, bytes);
}

/* One piece for each peer: into slots, or out of them. */
template <int Ranks, bool IsIntoSlots> __device__ inline void copy_for_peers(const flat_lane &self)
{
    const uint32_t rank = self.context.rank;
    auto from = [&](uint32_t peer) {
        return IsIntoSlots ? self.work.send + self.offset(peer) : self.slot(peer, peer, false);
    };
    auto to = [&](uint32_t peer) {
        return IsIntoSlots ? self.slot(peer, rank, true) : self.work.recv + self.offset(peer);
    };
    if constexpr (Ranks == any_length) {
#pragma unroll 1
        for (uint32_t peer = 0; peer < self.context.size; peer++)
            if (peer != rank)
                copy_partial(from(peer), to(peer), IsIntoSlots, self.length(peer));
    } else {
        full_piece<Ranks> pieces[Ranks - 1];
        auto is_there = [&](uint32_t i) { return i < Ranks / 2 || i + 1 < self.context.size; };
#pragma unroll
        for (uint32_t i = 0; i < Ranks - 1; i++)
            if (is_there(i))
                pieces[i].template load<IsIntoSlots || Ranks == 2>(from(i + (i >= rank)),
                                                                   own_vector(), 0);
#pragma unroll
        for (uint32_t i = 0; i < Ranks - 1; i++)
            if (is_there(i))
                pieces[i].store(to(i + (i >= rank)), !IsIntoSlots, own_vector(), 0);
    }
}

template <int Ranks> __device__ inline void share_own(const flat_lane &self)
{
    const uint32_t rank = self.context.rank;
    const char *from = self.work.send + self.position;
    char *to = self.work.recv + self.offset(rank);
    if constexpr (Ranks == any_length) {
        copy_partial(from, self.slot(rank, rank, true), true, self.length(rank));
        copy_partial(from, to, false, to == from ? 0 : self.length(rank));
    } else {
        full_piece<Ranks> piece;
        piece.load(from, own_vector(), 0);
        piece.store(self.slot(rank, rank, true), false, own_vector(), 0);
        if (to != from)
            piece.store(to, true, own_vector(), 0);
    }
}

/* ---- Reductions of this rank's piece ---- */

/* Through slots, the first destination is the user's. In windows, the lane's places are the ranks'
 * buffers. */
struct flat_ports {
    const flat_lane &lane;
    bool is_in_windows;

    __device__ const char *from(uint32_t rank) const
    {
        const uint32_t own = lane.context.rank;
        if (is_in_windows)
            return places().from[rank] + lane.offset(own);
        return rank == own ? lane.work.send + lane.offset(own) : lane.slot(own, rank, false);
    }

    __device__ uint32_t destinations() const
    {
        return is_in_windows ? lane.context.size : 1 + lane.shares();
    }

    __device__ char *to(uint32_t index) const
    {
        const uint32_t own = lane.context.rank;
        if (is_in_windows)
            return places().to[index] + lane.offset(own);
        return index ? lane.slot(own, own, true)
                     : lane.work.recv + (lane.is_allreduce() ? lane.offset(own) : lane.position);
    }
};

template <class Total, int Unroll>
__device__ __noinline__ void reduce_partial(const flat_lane self, bool is_in_windows)
{
    const flat_ports ports{self, is_in_windows};
    const reduction rule = reduction_of(self.work.signature, self.context.size);
    const uint32_t end = self.length(self.context.rank);
    const uint32_t whole = whole_part(self, end);
#pragma unroll 1
    for (uint32_t at = own_vector(); at < whole; at += Unroll * lane_stride) {
        batch<Unroll, false> data;
        Total totals[data.unroll];
#pragma unroll 1
        for (int rank = 0; rank < rule.ranks; rank++) {
            data.load(ports.from(rank), at, whole);
#pragma unroll
            for (int i = 0; i < data.unroll; i++)
                totals[i].take(rule, rank == 0, data.vectors[i]);
        }
#pragma unroll
        for (int i = 0; i < data.unroll; i++)
            data.vectors[i] = totals[i].finish(rule);
#pragma unroll 1
        for (uint32_t index = 0; index < ports.destinations(); index++)
            data.store(ports.to(index), false, at, whole);
    }
#pragma unroll 1
    for (uint32_t at = whole + own_vector(); at < end; at += lane_stride) {
        Total total;
#pragma unroll 1
        for (int rank = 0; rank < rule.ranks; rank++)
            total.take(rule, rank == 0, load_vector(ports.from(rank), at, end));
        const uint4 result = total.finish(rule);
#pragma unroll 1
        for (uint32_t index = 0; index < ports.destinations(); index++)
            store_vector(ports.to(index), at, end, result);
    }
}

template <int Ranks, class Total, bool IsInWindows>
__device__ inline void reduce_full(const flat_lane &self)
{
    const flat_ports ports{self, IsInWindows};
    const reduction rule = reduction_of(self.work.signature, self.context.size);
    auto is_there = [&](int rank) { return rank <= Ranks / 2 || rank < rule.ranks; };
    round_share<Ranks> pieces[Ranks];
#pragma unroll
    for (int rank = 0; rank < Ranks; rank++)
        if (is_there(rank))
            pieces[rank].template load<!IsInWindows>(ports.from(rank), own_vector(), 0);
#pragma unroll
    for (int i = 0; i < pieces[0].unroll; i++) {
        Total total;
#pragma unroll
        for (int rank = 0; rank < Ranks; rank++)
            if (is_there(rank))
                total.take(rule, rank == 0, pieces[rank].vectors[i]);
        pieces[0].vectors[i] = total.finish(rule);
    }
#pragma unroll
    for (int index = 0; index < (IsInWindows ? Ranks : 2); index++)
        if (IsInWindows ? is_there(index) : index < ports.destinations())
            pieces[0].store(ports.to(index), !IsInWindows && index == 0, own_vector(), 0);
}

/* A full round of two ranks. This rank's piece waits in registers while they meet. A sum of two
 * has the same bits in either order. */
struct pair_round {
    full_piece<2> own;

    __device__ void send(const flat_lane &self)
    {
        const uint32_t rank = self.context.rank;
        own.load(self.work.send + self.offset(1 - rank), own_vector(), 0);
        own.store(self.slot(1 - rank, rank, true), false, own_vector(), 0);
        if (!self.is_allreduce())
            own.load(self.work.send + self.offset(rank), own_vector(), 0);
    }

    template <class Total> __device__ void reduce(const flat_lane &self) const
    {
        const flat_ports ports{self, false};
        const reduction rule = reduction_of(self.work.signature, 2);
        const bool is_first = self.context.rank == 0;
        round_share<2> theirs;
#pragma unroll
        for (int first = 0; first < own.unroll; first += theirs.unroll) {
            const uint32_t at = first * lane_stride + own_vector();
            theirs.load(ports.from(is_first), at, 0);
#pragma unroll
            for (int i = 0; i < theirs.unroll; i++) {
                Total total;
                total.take(rule, true, own.vectors[first + i]);
                total.take(rule, false, theirs.vectors[i]);
                theirs.vectors[i] = total.finish(rule);
            }
            theirs.store(ports.to(0), true, at, 0);
        }
    }
};

template <int Ranks, class Total, bool IsInWindows>
__device__ inline void reduce_own(const flat_lane &self)
{
    if constexpr (cuda::std::is_same_v<Total, any_total>) {
        /* With more loads in flight, the spills of these six outgrow CUDA's default stack. */
        const op_signature &signature = self.work.signature;
#define TUNED(name, constant, op)                                                                  \
    if (signature.dtype == constant && signature.redop == op)                                      \
        return reduce_partial<accumulator<constant, op>, 2>(self, IsInWindows);
        TUNED_REDUCTIONS(TUNED)
#undef TUNED
    } else if constexpr (Ranks != any_length) {
        reduce_full<Ranks, Total, IsInWindows>(self);
    } else {
        reduce_partial<Total, 4>(self, IsInWindows);
    }
}
