/* Collectives in packets that are too long to be short, or have no tuned reduction. A warp takes a
 * tile at a time, with 16-byte loads and stores of the user's buffers. */
#pragma once

#include "kernels/arithmetic.cuh"
#include "kernels/packet_round.cuh"

/* One thread's share of a tile. */
struct slice {
    uint4 vectors[3];

    static constexpr uint32_t step = WARP_THREADS * vector_bytes;

    __device__ static uint32_t offset(uint32_t tile)
    {
        return tile * TILE_BYTES + threadIdx.x % WARP_THREADS * vector_bytes;
    }

    template <class Unit> __device__ static bool is_in_units(const char *segment, uint32_t end)
    {
        return (uintptr_t(segment) | end) % sizeof(Unit) == 0;
    }

    /* Calls visit(unit, offset) for each unit of the slice that starts before `end`. */
    template <class Unit, uint32_t Vectors, class Visit>
    __device__ void each(uint32_t at, uint32_t end, Visit visit)
    {
        constexpr uint32_t per_vector = vector_bytes / sizeof(Unit);
        Unit units[3 * per_vector];
        memcpy(units, vectors, sizeof units);
#pragma unroll
        for (uint32_t i = 0; i < Vectors * per_vector; i++) {
            uint32_t offset = at + i / per_vector * step + i % per_vector * sizeof(Unit);
            if (offset < end)
                visit(units[i], offset);
        }
        memcpy(vectors, units, sizeof units);
    }

    template <class Unit, uint32_t Vectors = 3>
    __device__ static slice load_as(const char *segment, uint32_t at, uint32_t end)
    {
        slice data = {};
        data.each<Unit, Vectors>(at, end, [&](Unit &unit, uint32_t offset) {
            unit = __ldcg(reinterpret_cast<const Unit *>(segment + offset));
        });
        return data;
    }

    template <class Unit, uint32_t Vectors = 3>
    __device__ void store_as(char *segment, uint32_t at, uint32_t end)
    {
        each<Unit, Vectors>(at, end, [&](Unit &unit, uint32_t offset) {
            __stcg(reinterpret_cast<Unit *>(segment + offset), unit);
        });
    }

    __device__ __noinline__ static slice load_rest(const char *segment, uint32_t at, uint32_t end)
    {
        if (is_in_units<uint32_t>(segment, end))
            return load_as<uint32_t>(segment, at, end);
        return {{load_vector(segment, at, end), load_vector(segment, at + step, end),
                 load_vector(segment, at + 2 * step, end)}};
    }

    __device__ __noinline__ static void store_rest(char *segment, uint32_t at, uint32_t end,
                                                   slice all)
    {
        if (is_in_units<uint32_t>(segment, end))
            return all.store_as<uint32_t>(segment, at, end);
#pragma unroll
        for (int i = 0; i < 3; i++)
            store_vector(segment, at + i * step, end, all.vectors[i]);
    }

    /* Such as a loss or a norm. Fetching the code for the rest would add a fifth to its time. */
    __device__ static bool is_few_words(const char *segment, uint32_t end)
    {
        return end <= step && is_in_units<uint32_t>(segment, end);
    }

    __device__ static slice load(const char *segment, uint32_t at, uint32_t end)
    {
        if (is_few_words(segment, end))
            return load_as<uint32_t, 1>(segment, at, end);
        return is_in_units<uint4>(segment, end) ? load_as<uint4>(segment, at, end)
                                                : load_rest(segment, at, end);
    }

    __device__ void store(char *segment, uint32_t at, uint32_t end) const
    {
        if (is_few_words(segment, end))
            slice(*this).store_as<uint32_t, 1>(segment, at, end);
        else if (is_in_units<uint4>(segment, end))
            slice(*this).store_as<uint4>(segment, at, end);
        else
            store_rest(segment, at, end, *this);
    }
};

struct tile_round : packet_round {
    /* Few tiles spread over many blocks, and so over many SMs. */
    __device__ uint32_t first_tile() const
    {
        return threadIdx.x / WARP_THREADS * blocks + blockIdx.x;
    }

    __device__ uint32_t warps() const
    {
        return blockDim.x / WARP_THREADS * blocks;
    }

    __device__ uint32_t tiles() const
    {
        return (work.packets.segment_bytes + TILE_BYTES - 1) / TILE_BYTES;
    }

    __device__ static uint32_t index(uint32_t tile)
    {
        return (tile + 1) * TILE_PACKETS + threadIdx.x % WARP_THREADS;
    }

    __device__ void send(int peer, uint32_t tile, const slice &data) const
    {
        uint4 *to = area(peer, context.rank) + index(tile);
        const uint4(&v)[3] = data.vectors;
#pragma unroll
        for (int i = 0; i < 3; i++)
            store_packet(to + i * WARP_THREADS, v[i].x, v[i].y, v[i].z, number);
        store_packet(to + 3 * WARP_THREADS, v[0].w, v[1].w, v[2].w, number);
    }

    /* Nonzero unless all four packets have come. */
    __device__ uint32_t peek(int peer, uint32_t tile, slice &data) const
    {
        const uint4 *from = area(context.rank, peer) + index(tile);
        uint4 p[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            p[i] = load_packet(from + i * WARP_THREADS);
        data = {{{p[0].x, p[0].y, p[0].z, p[3].x},
                 {p[1].x, p[1].y, p[1].z, p[3].y},
                 {p[2].x, p[2].y, p[2].z, p[3].z}}};
        return (p[0].w ^ number) | (p[1].w ^ number) | (p[2].w ^ number) | (p[3].w ^ number);
    }

    /* Once they have come. */
    __device__ uint4 read_vector(int peer, uint32_t tile, int which) const
    {
        const uint4 *from = area(context.rank, peer) + index(tile);
        const uint4 head = load_packet(from + which * WARP_THREADS);
        const uint4 tails = load_packet(from + 3 * WARP_THREADS);
        return {head.x, head.y, head.z, which == 0 ? tails.x : which == 1 ? tails.y : tails.z};
    }

    template <bool MayScale> __device__ slice load_input(uint32_t offset, uint32_t at) const
    {
        slice data = slice::load(work.send + offset, at, length(offset));
        if (MayScale && work.signature.redop == BELAY_PREMUL_SUM) {
#pragma unroll
            for (int i = 0; i < 3; i++)
                data.vectors[i] = premultiply(work, data.vectors[i]);
        }
        return data;
    }
};

/* A thread sends and collects the same bytes of each segment, which makes it safe in place. */
template <bool MayScale> __device__ inline void send_tiles(const tile_round &round)
{
    const packet_plan &plan = round.work.packets;
    const int rank = round.context.rank;
    const uint32_t tiles = round.tiles();
    const uint32_t segments = plan.send_stride ? plan.receivers : min(plan.receivers, 1);
#pragma unroll 1
    for (uint32_t item = round.first_tile(); item < segments * tiles; item += round.warps()) {
        const int first = plan.first_receiver + item / tiles;
        const uint32_t tile = item % tiles;
        const uint32_t at = slice::offset(tile);
        const uint32_t end = round.length(first * plan.send_stride);
        if (at >= end || (plan.send_stride && first == rank && plan.mode != PACKETS_COPY))
            continue;

        const slice data = round.load_input<MayScale>(first * plan.send_stride, at);
#pragma unroll 1
        for (int peer = first; peer < first + (plan.send_stride ? 1 : plan.receivers); peer++) {
            if (peer != rank)
                round.send(peer, tile, data);
            else if (plan.mode == PACKETS_COPY)
                data.store(round.work.recv + rank * plan.recv_stride, at, end);
        }
    }
}

__device__ inline void collect_tiles(const tile_round &round)
{
    const packet_plan &plan = round.work.packets;
    const uint32_t tiles = round.tiles();
#pragma unroll 1
    for (uint32_t item = round.first_tile(); item < plan.senders * tiles; item += round.warps()) {
        const int peer = plan.first_sender + item / tiles;
        const uint32_t tile = item % tiles;
        const uint32_t at = slice::offset(tile);
        const uint32_t end = round.length(peer * plan.recv_stride);
        if (at >= end || peer == round.context.rank)
            continue;

        slice data;
        if (!await(round.context, -1, [&] { return !round.peek(peer, tile, data); }))
            return;
        data.store(round.work.recv + peer * plan.recv_stride, at, end);
    }
}

/* Replaces this rank's slice with the result, for a tuned reduction. */
template <class Total>
__device__ inline bool reduce_slice(const tile_round &round, uint32_t tile, slice &own)
{
    /* Ranks whose packets are loaded together, so that their latencies overlap. */
    constexpr int batch = sizeof(typename Total::stored) == 4 ? 4 : 3;
    const int rank = round.context.rank;
    const reduction rule = reduction_of(round.work.signature, round.context.size);
    Total totals[3];
#pragma unroll 1
    for (int first = 0; first < rule.ranks; first += batch) {
        slice data[batch];
        bool have_come = await(round.context, -1, [&] {
            uint32_t missing = 0;
#pragma unroll
            for (int i = 0; i < batch; i++) {
                data[i] = own;
                if (first + i < rule.ranks && first + i != rank)
                    missing |= round.peek(first + i, tile, data[i]);
            }
            return !missing;
        });
        if (!have_come)
            return false;
#pragma unroll
        for (int i = 0; i < batch; i++) {
#pragma unroll
            for (int v = 0; v < 3; v++) {
                Total input = Total::of_input(rule, data[i].vectors[v]);
                if (first + i == 0)
                    totals[v] = input;
                else if (first + i < rule.ranks)
                    totals[v].add(rule, input);
            }
        }
    }
#pragma unroll
    for (int v = 0; v < 3; v++)
        own.vectors[v] = totals[v].finish(rule);
    return true;
}

/* The same for one vector of it, in few registers and little code. */
template <class Total>
__device__ __noinline__ uint4 reduce_vector(const tile_round round, uint32_t tile, int index,
                                            uint4 own)
{
    const reduction rule = reduction_of(round.work.signature, round.context.size);
    Total total = {};
#pragma unroll 1
    for (int rank = 0; rank < rule.ranks; rank++) {
        Total input = Total::of_input(
            rule, rank == round.context.rank ? own : round.read_vector(rank, tile, index));
        if (rank == 0)
            total = input;
        else
            total.add(rule, input);
    }
    return total.finish(rule);
}

__device__ inline bool reduce_any_slice(const tile_round &round, uint32_t tile, slice &own)
{
#pragma unroll 1
    for (int peer = 0; peer < round.context.size; peer++) {
        slice unused;
        if (peer != round.context.rank &&
            !await(round.context, -1, [&] { return !round.peek(peer, tile, unused); }))
            return false;
    }
#pragma unroll 1
    for (int index = 0; index < 3; index++) {
        uint4 result = with_accumulator(round.work.signature, [&](auto total) {
            return reduce_vector<decltype(total)>(round, tile, index, own.vectors[0]);
        });
        own = {{own.vectors[1], own.vectors[2], result}};
    }
    return true;
}

template <bool MayScale, class Reduce>
__device__ inline void reduce_tiles(const tile_round &round, Reduce reduce)
{
    const packet_plan &plan = round.work.packets;
    const int rank = round.context.rank;
    const uint32_t end = plan.senders ? round.length(rank * plan.send_stride) : 0;
#pragma unroll 1
    for (uint32_t tile = round.first_tile(); slice::offset(tile) < end; tile += round.warps()) {
        const uint32_t at = slice::offset(tile);
        slice data = round.load_input<MayScale>(rank * plan.send_stride, at);
        if (!reduce(round, tile, data))
            return;
        if (plan.mode == PACKETS_REDUCE_AND_SHARE) {
#pragma unroll 1
            for (int peer = 0; peer < round.context.size; peer++)
                if (peer != rank)
                    tile_round{round.next()}.send(peer, tile, data);
        }
        data.store(round.work.recv + rank * plan.recv_stride, at, end);
    }
}

/* `reduce` is reduce_slice or its like. */
template <bool MayScale, class Reduce>
__device__ inline void exchange_tiles(const tile_round &first, Reduce reduce)
{
    const packet_plan &plan = first.work.packets;
    const int rank = first.context.rank;
    /* The last threads see to the signatures; in a small operation they have no data. */
    const int peer = blockDim.x - 1 - threadIdx.x;
    const bool has_peer = blockIdx.x == 0 && peer < first.context.size && peer != rank;

#pragma unroll 1
    for (tile_round round = first;; round.number++) {
        const bool is_first = round.number == first.number;
        const bool reduces = is_first && plan.mode != PACKETS_COPY;
        if (has_peer)
            send_signature(round, round.area(peer, rank));
        if (is_first)
            send_tiles<MayScale>(round);

        if (has_peer && !check_peer(round, peer, round.area(rank, peer), reduces))
            return;
        if (!reduces)
            return collect_tiles(round);
        reduce_tiles<MayScale>(round, reduce);
        if (plan.mode == PACKETS_REDUCE)
            return;
    }
}
