/* One move of a schedule, made by the threads of one lane: load, combine, store. */
#pragma once

#include "kernels/arithmetic.cuh"
#include "kernels/layout.h"

/* Where a lane's current messages are, by peer. In shared memory. */
struct lane_slots {
    const char *from[KERNEL_RANKS_MAX];
    char *to[KERNEL_RANKS_MAX];
};

/* A move with its ports resolved. */
struct bound_move {
    const int8_t *ports;
    uint32_t sources;
    uint32_t destinations;
    const lane_slots &slots;
    const char *input;
    char *output;
    int redop;
    int ranks;

    __device__ const char *source(int port) const
    {
        return port >= 0 ? slots.from[port] : port == PORT_INPUT ? input : output;
    }

    __device__ char *destination(int port) const
    {
        return port >= 0 ? slots.to[port] : output;
    }

    /* The user's buffers pass through once, and are marked so. That keeps the slots in the L2
     * cache, where they cost no trip to memory. */
    template <class Bits, int Unroll>
    __device__ void load(uint32_t index, uint32_t first, Bits (&values)[Unroll]) const
    {
        int port = ports[index];
        const Bits *from = reinterpret_cast<const Bits *>(source(port)) + first;
        if (port < 0) {
#pragma unroll
            for (int i = 0; i < Unroll; i++)
                values[i] = __ldcs(from + i * LANE_THREADS);
        } else {
#pragma unroll
            for (int i = 0; i < Unroll; i++)
                values[i] = __ldcg(from + i * LANE_THREADS);
        }
    }

    template <class Bits, int Unroll>
    __device__ void store(uint32_t first, const Bits (&values)[Unroll]) const
    {
#pragma unroll 1
        for (uint32_t index = sources; index < sources + destinations; index++) {
            int port = ports[index];
            Bits *to = reinterpret_cast<Bits *>(destination(port)) + first;
            if (port < 0) {
#pragma unroll
                for (int i = 0; i < Unroll; i++)
                    __stcs(to + i * LANE_THREADS, values[i]);
            } else {
#pragma unroll
                for (int i = 0; i < Unroll; i++)
                    __stcg(to + i * LANE_THREADS, values[i]);
            }
        }
    }
};

template <class Element, class Bits, int Unroll>
__device__ inline void reduce_batch(const bound_move &move, uint32_t first)
{
    accumulator<Element, Bits> totals[Unroll];
    Bits values[Unroll];
    Bits next[Unroll];
    move.load(0, first, values);
    move.load(1, first, next);
#pragma unroll
    for (int i = 0; i < Unroll; i++)
        totals[i].start(values[i]);

#pragma unroll 1
    for (uint32_t source = 2;; source++) {
#pragma unroll
        for (int i = 0; i < Unroll; i++)
            totals[i].add(move.redop, next[i]);
        if (source == move.sources)
            break;
        move.load(source, first, next);
    }
#pragma unroll
    for (int i = 0; i < Unroll; i++)
        values[i] = totals[i].finish(move.redop, move.ranks);
    move.store(first, values);
}

/* Moves items `at`, `at + LANE_THREADS` and so on, for as long as whole batches fit below `end`. */
template <class Element, class Bits, int Unroll, bool Reduces>
__device__ inline void move_batches(const bound_move &move, uint32_t &at, uint32_t end)
{
#pragma unroll 1
    for (; at + (Unroll - 1) * LANE_THREADS < end; at += Unroll * LANE_THREADS) {
        if constexpr (Reduces) {
            reduce_batch<Element, Bits, Unroll>(move, at);
        } else {
            Bits values[Unroll];
            move.load(0, at, values);
            move.store(at, values);
        }
    }
}

template <class Element, bool Reduces>
__device__ inline void move_bytes(const bound_move &move, uint32_t thread, uint32_t bytes)
{
    using Bits = element_bits<Element>;
    /* As many loads in flight as 64 registers allow. */
    constexpr int unroll = Reduces ? (sizeof(Bits) < 4 ? sizeof(Bits) : 4) : 8;

    bool is_aligned = (uintptr_t(move.input) | uintptr_t(move.output)) % sizeof(uint4) == 0;
    uint32_t vectors = is_aligned ? bytes / sizeof(uint4) : 0;
    uint32_t at = thread;
    move_batches<Element, uint4, unroll, Reduces>(move, at, vectors);
    if constexpr (unroll > 4)
        move_batches<Element, uint4, 4, Reduces>(move, at, vectors);
    if constexpr (unroll > 2)
        move_batches<Element, uint4, 2, Reduces>(move, at, vectors);
    if constexpr (unroll > 1)
        move_batches<Element, uint4, 1, Reduces>(move, at, vectors);

    at = vectors * (sizeof(uint4) / sizeof(Bits)) + thread;
    move_batches<Element, Bits, 4, Reduces>(move, at, bytes / sizeof(Bits));
    move_batches<Element, Bits, 1, Reduces>(move, at, bytes / sizeof(Bits));
}

template <class Element>
__device__ inline void make_move(const bound_move &move, uint32_t thread, uint32_t bytes)
{
    if (move.sources > 1)
        move_bytes<Element, true>(move, thread, bytes);
    else
        move_bytes<Element, false>(move, thread, bytes);
}
