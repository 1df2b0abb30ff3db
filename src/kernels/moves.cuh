/* One move of a schedule, made by the threads of one lane: load, combine, store. */
#pragma once

#include "kernels/arithmetic.cuh"
#include "kernels/vectors.cuh"

/* The launch's arguments, which each block copies here. */
extern __shared__ uint4 shared_arguments[];

template <class T> __device__ inline const T *argument_at(uint32_t offset)
{
    return reinterpret_cast<const T *>(reinterpret_cast<const char *>(shared_arguments) + offset);
}

__device__ inline const launch_header &header()
{
    return *argument_at<launch_header>(0);
}

__device__ inline uint32_t lane_thread()
{
    return threadIdx.x % LANE_THREADS;
}

__device__ inline uint32_t lane_in_block()
{
    return threadIdx.x / LANE_THREADS;
}

/* Where a lane's current messages are, by peer, and its scratch area. */
struct lane_places {
    char *from[KERNEL_RANKS_MAX];
    char *to[KERNEL_RANKS_MAX];
    char *scratch;
};

__shared__ lane_places all_places[LANES_PER_BLOCK];

__device__ inline lane_places &places()
{
    return all_places[lane_in_block()];
}

/* ---- Whole, aligned vectors, with as many loads in flight as the registers allow ----
 * Whatever is read, and the user's output, is marked as not needed again. That keeps the unread
 * slots in the L2 cache, where they cost no trip to memory. */

constexpr uint32_t lane_stride = LANE_THREADS * vector_bytes;

/* Unless it is whole, `end` may cut it short. */
template <int Unroll, bool IsWhole> struct batch {
    static constexpr int unroll = Unroll;

    uint4 vectors[Unroll] = {};

    template <bool IsLastUse = true>
    __device__ void load(const char *from, uint32_t at, uint32_t end)
    {
        const uint4 *first = reinterpret_cast<const uint4 *>(from + at);
#pragma unroll
        for (int i = 0; i < Unroll; i++)
            if (IsWhole || at + i * lane_stride < end)
                vectors[i] =
                    IsLastUse ? __ldcs(first + i * LANE_THREADS) : __ldcg(first + i * LANE_THREADS);
    }

    __device__ void store(char *to, bool is_users, uint32_t at, uint32_t end) const
    {
        uint4 *first = reinterpret_cast<uint4 *>(to + at);
        if (is_users) {
#pragma unroll
            for (int i = 0; i < Unroll; i++)
                if (IsWhole || at + i * lane_stride < end)
                    __stcs(first + i * LANE_THREADS, vectors[i]);
        } else {
#pragma unroll
            for (int i = 0; i < Unroll; i++)
                if (IsWhole || at + i * lane_stride < end)
                    __stcg(first + i * LANE_THREADS, vectors[i]);
        }
    }
};

constexpr int copy_unroll = 16;

/* Calls run(batch, at) until this thread's vectors from `begin` to `end` are done. */
template <int Unroll, class Run>
__device__ inline void each_batch(uint32_t begin, uint32_t end, Run run)
{
    constexpr int remainder_unroll = Unroll == copy_unroll ? Unroll / 2 : 4;
    const uint32_t own = lane_thread() * vector_bytes;
#pragma unroll 1
    for (; begin + Unroll * lane_stride <= end; begin += Unroll * lane_stride)
        run(batch<Unroll, true>{}, begin + own);
#pragma unroll 1
    for (; begin < end; begin += remainder_unroll * lane_stride)
        run(batch<remainder_unroll, false>{}, begin + own);
}

/* Starts a piece of the user's input on its way from memory, ahead of the loads. */
__device__ inline void prefetch(const char *piece, uint32_t bytes)
{
#if __CUDA_ARCH__ >= 900
    if (bytes >= vector_bytes && uintptr_t(piece) % vector_bytes == 0)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(piece),
                     "r"(bytes / vector_bytes * vector_bytes));
#endif
}

__device__ __noinline__ void copy_ragged(const char *from, char *to, uint32_t begin, uint32_t end)
{
#pragma unroll 1
    for (uint32_t at = begin + lane_thread() * vector_bytes; at < end; at += lane_stride)
        store_vector(to, at, end, load_vector(from, at, end));
}

/* For a send or a receive: one end is the user's buffer, and the other a slot. */
__device__ inline void copy_piece(const char *from, char *to, bool is_send, uint32_t bytes)
{
    if (bytes <= LANE_THREADS * 4 && (uintptr_t(from) | uintptr_t(to) | bytes) % 4 == 0) {
        if (lane_thread() < bytes / 4)
            __stcg(reinterpret_cast<uint32_t *>(to) + lane_thread(),
                   __ldcg(reinterpret_cast<const uint32_t *>(from) + lane_thread()));
        return;
    }
    const bool is_aligned = (uintptr_t(from) | uintptr_t(to)) % vector_bytes == 0;
    const uint32_t whole = is_aligned ? bytes / vector_bytes * vector_bytes : 0;
    each_batch<copy_unroll>(0, whole, [&](auto data, uint32_t at) {
        data.load(from, at, whole);
        data.store(to, !is_send, at, whole);
    });
    if (whole < bytes)
        copy_ragged(from, to, whole, bytes);
}

/* Bytes `begin` to `end` of the piece that is at `offset` in each segment. */
struct bound_move {
    uint32_t work_offset;
    uint32_t move_offset;
    uint64_t offset;
    uint32_t begin;
    uint32_t end;

    __device__ const collective_work &work() const
    {
        return *argument_at<collective_work>(work_offset);
    }

    __device__ const schedule_move &move() const
    {
        return *argument_at<schedule_move>(move_offset);
    }

    __device__ uint32_t port_count() const
    {
        return move().sources + move().destinations;
    }

    __device__ schedule_port port(uint32_t index) const
    {
        return argument_at<schedule_port>(work().program.ports)[move().first_port + index];
    }

    __device__ static bool is_users(schedule_port port)
    {
        return port.place == PORT_INPUT || port.place == PORT_OUTPUT;
    }

    __device__ const segment_extent &extent(schedule_port port) const
    {
        uint32_t skipped = port.place == PORT_OUTPUT ? header().context.size : 0;
        return argument_at<segment_extent>(work().extents)[skipped + port.index];
    }

    __device__ char *address(schedule_port port, bool is_source) const
    {
        const collective_work &op = work();
        if (is_users(port)) {
            char *buffer = port.place == PORT_INPUT ? const_cast<char *>(op.send) : op.recv;
            return buffer + offset +
                   (op.extents ? extent(port).offset : port.index * op.segment_bytes);
        }
        char *cells = port.place == PORT_SCRATCH ? places().scratch
                      : is_source                ? places().from[port.place]
                                                 : places().to[port.place];
        return cells + port.index * op.piece_bytes;
    }

    __device__ uint32_t first() const
    {
        return begin + lane_thread() * vector_bytes;
    }

    template <class Batch> __device__ void load(uint32_t index, uint32_t at, Batch &data) const
    {
        data.load(address(port(index), true), at, end);
    }

    template <class Batch> __device__ void store(uint32_t at, const Batch &data) const
    {
#pragma unroll 1
        for (uint32_t index = move().sources; index < port_count(); index++)
            data.store(address(port(index), false), is_users(port(index)), at, end);
    }
};

__device__ inline void copy_whole(const bound_move &move)
{
    each_batch<copy_unroll>(move.begin, move.end, [&](auto data, uint32_t at) {
        move.load(0, at, data);
        move.store(at, data);
    });
}

template <class Total> __device__ inline void reduce_whole(const bound_move &move)
{
    const reduction rule = reduction_of(move.work().signature, header().context.size);
    each_batch<32 / Total::count>(move.begin, move.end, [&](auto data, uint32_t at) {
        auto next = data;
        Total totals[data.unroll];
        move.load(0, at, data);
        move.load(1, at, next);
#pragma unroll
        for (int i = 0; i < data.unroll; i++)
            totals[i] = Total::of_input(rule, data.vectors[i]);
#pragma unroll 1
        for (uint32_t source = 2;; source++) {
#pragma unroll
            for (int i = 0; i < data.unroll; i++)
                totals[i].add(rule, Total::of_input(rule, next.vectors[i]));
            if (source == move.move().sources)
                break;
            move.load(source, at, next);
        }
#pragma unroll
        for (int i = 0; i < data.unroll; i++)
            data.vectors[i] = totals[i].finish(rule);
        move.store(at, data);
    });
}

/* ---- Anything else: any type, operator, alignment and width ---- */

__device__ __noinline__ uint4 load_narrow(const bound_move move, schedule_port port, uint32_t at)
{
    uint4 bits = load_vector(move.address(port, true), at, move.end);
    bool scales = port.place == PORT_INPUT && move.work().signature.redop == BELAY_PREMUL_SUM;
    return scales ? premultiply(move.work(), bits) : bits;
}

__device__ __noinline__ void store_narrow(const bound_move move, schedule_port port, uint32_t at,
                                          uint4 bits)
{
    store_vector(move.address(port, false), at, move.end, bits);
}

__device__ __noinline__ void copy_any(const bound_move move)
{
#pragma unroll 1
    for (uint32_t at = move.first(); at < move.end; at += lane_stride) {
        uint4 bits = load_narrow(move, move.port(0), at);
#pragma unroll 1
        for (uint32_t index = 1; index < move.port_count(); index++)
            store_narrow(move, move.port(index), at, bits);
    }
}

/* A wide port is Belay's own memory: aligned, and padded to whole vectors. */
template <class Total> __device__ inline uint4 *wide_vectors(char *piece, uint32_t at)
{
    return reinterpret_cast<uint4 *>(piece + at * Total::widening);
}

template <class Total>
__device__ inline Total load_any(const bound_move &move, reduction rule, uint32_t index,
                                 uint32_t at)
{
    const schedule_port port = move.port(index);
    if (!port.is_wide)
        return Total::of_input(rule, load_narrow(move, port, at));

    uint4 bits[Total::widening];
#pragma unroll
    for (int i = 0; i < Total::widening; i++)
        bits[i] = __ldcg(wide_vectors<Total>(move.address(port, true), at) + i);
    Total partial;
    memcpy(partial.values, bits, sizeof bits);
    return partial;
}

template <class Total> __device__ __noinline__ void reduce_any(const bound_move move)
{
    const reduction rule = reduction_of(move.work().signature, header().context.size);
    const uint32_t sources = move.move().sources;
    const bool stays_wide = move.port(sources).is_wide;
#pragma unroll 1
    for (uint32_t at = move.first(); at < move.end; at += lane_stride) {
        Total total = {};
#pragma unroll 1
        for (uint32_t index = 0; index < sources; index++) {
            Total input = load_any<Total>(move, rule, index, at);
            if (index == 0)
                total = input;
            else
                total.add(rule, input);
        }

        uint4 bits[Total::widening];
        memcpy(bits, total.values, sizeof bits);
        if (!stays_wide)
            bits[0] = total.finish(rule);
#pragma unroll 1
        for (uint32_t index = sources; index < move.port_count(); index++) {
            char *to = move.address(move.port(index), false);
            if (!stays_wide)
                store_narrow(move, move.port(index), at, bits[0]);
#pragma unroll
            for (int i = 0; i < Total::widening && stays_wide; i++)
                __stcg(wide_vectors<Total>(to, at) + i, bits[i]);
        }
    }
}

/* ---- Choosing among them ---- */

__device__ inline bool has_wide_port(const bound_move &move)
{
    bool is_wide = false;
#pragma unroll 1
    for (uint32_t index = 0; index <= move.move().sources; index++)
        is_wide |= move.port(index).is_wide;
    return is_wide;
}

/* In place of an accumulator: a kernel that only copies, and one that serves every reduction. */
struct no_total {
};
struct any_total {
};

template <class Total> __device__ __noinline__ void reduce_whole_apart(const bound_move move)
{
    reduce_whole<Total>(move);
}

/* False if there is no loop for whole vectors of this move. */
template <class Total> __device__ inline bool move_whole(const bound_move &move)
{
    const collective_work &work = move.work();
    const op_signature &signature = work.signature;
    if (move_is_a_copy(&move.move(), argument_at<schedule_port>(work.program.ports),
                       signature.redop)) {
        copy_whole(move);
        return true;
    }
    if (header().mailboxes.proxied && has_wide_port(move))
        return false;

    if constexpr (cuda::std::is_same_v<Total, any_total>) {
#define TUNED(name, constant, op)                                                                  \
    if (signature.dtype == constant && signature.redop == op)                                      \
        return reduce_whole_apart<accumulator<constant, op>>(move), true;
        TUNED_REDUCTIONS(TUNED)
#undef TUNED
    } else if constexpr (!cuda::std::is_same_v<Total, no_total>) {
        return reduce_whole<Total>(move), true;
    }
    return false;
}

template <class Total> __device__ __noinline__ void move_rest(const bound_move move)
{
    if (move.move().sources == 1 && !has_wide_port(move))
        copy_any(move);
    else if constexpr (cuda::std::is_same_v<Total, any_total>)
        with_accumulator(move.work().signature,
                         [&](auto total) { reduce_any<decltype(total)>(move); });
    else if constexpr (!cuda::std::is_same_v<Total, no_total>)
        reduce_any<Total>(move);
}

/* The move's piece, in the round that is at `round_offset`. */
__device__ inline bound_move bind_move(uint32_t work_offset, uint32_t index, uint64_t round_offset)
{
    const collective_work &work = *argument_at<collective_work>(work_offset);
    bound_move move{work_offset, uint32_t(work.program.moves + index * sizeof(schedule_move))};
    move.offset = round_offset + move.move().part * work.piece_bytes;

    uint64_t segment_bytes = work.segment_bytes;
    if (work.extents)
        segment_bytes = move.extent(move.port(move.is_users(move.port(0)) ? 0 : 1)).bytes;
    move.end = piece_length(segment_bytes, move.offset, work.piece_bytes);
    return move;
}

template <class Total> __device__ inline void make_move(bound_move move)
{
    if (move.begin >= move.end)
        return;
    bound_move whole = move;
    whole.end = move.end / vector_bytes * vector_bytes;
    if (move.work().is_aligned && move_whole<Total>(whole))
        move.begin = whole.end;
    if (move.begin < move.end)
        move_rest<Total>(move);
}
