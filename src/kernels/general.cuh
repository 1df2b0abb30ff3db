/* The kernels that work in lanes. The general one runs any launch: a group's collectives, one after
 * another, beside its channels. The others run one kind of launch, in less and faster code. */
#pragma once

#include "kernels/channels.cuh"
#include "kernels/copy_engine.cuh"
#include "kernels/flat.cuh"
#include "kernels/lanes.cuh"
#include "kernels/short_collectives.cuh"
#include "kernels/tiles.cuh"

__device__ __noinline__ void run_any_tiles(uint32_t work_offset, uint32_t number)
{
    const collective_work &work = *argument_at<collective_work>(work_offset);
    exchange_tiles<true>({{header().context, work, number, header().collective_blocks}},
                         [](auto &...args) { return reduce_any_slice(args...); });
}

__device__ __noinline__ void run_any_short(uint32_t work_offset, uint32_t number)
{
    const collective_work &work = *argument_at<collective_work>(work_offset);
    auto reduce = [&](reduction rule, uint4 data) {
#define TUNED(name, constant, op)                                                                  \
    if (work.signature.dtype == constant && rule.redop == op)                                      \
        return reduce_among_threads<accumulator<constant, op>>(rule, data);
        TUNED_REDUCTIONS(TUNED)
#undef TUNED
        return data;
    };
    const packet_round round{header().context, work, number, header().collective_blocks};
    const short_share own = short_share::of(round.context, work, round.blocks);
    if (work.packets.mode == PACKETS_COPY)
        exchange_short(round, own, nullptr);
    else
        exchange_short(round, own, reduce);
}

__device__ __noinline__ void run_schedule_apart(uint32_t work_offset, uint32_t lane)
{
    run_schedule<any_total>(work_offset, lane);
}

__device__ __noinline__ void run_flat_apart(uint32_t work_offset, uint32_t lane)
{
    run_flat<any_total>(header().context, *argument_at<collective_work>(work_offset), lane);
}

/* A collective may read what the one before wrote, and must not start if that gave up. */
__device__ __noinline__ bool meet_other_blocks(uint32_t meeting)
{
    const kernel_context &context = header().context;
    __syncthreads();
    bool ok = true;
    if (threadIdx.x == 0) {
        auto arrivals = device_wide(context.state->cells[context.cell].arrivals);
        const uint32_t all = meeting * header().collective_blocks;
        arrivals.fetch_add(1, cuda::memory_order_release);
        ok = await(context, -1, [&] { return arrivals.load(cuda::memory_order_acquire) >= all; }) &&
             !is_halted(context, -1, 0);
    }
    return __syncthreads_and(ok);
}

__device__ inline void run_collectives()
{
    /* Few lanes spread over many blocks, and so over many SMs. */
    const uint32_t lane = lane_in_block() * header().collective_blocks + blockIdx.x;
    uint32_t rounds = 0;
    if (header().packet_rounds)
        rounds = device_wide(header().context.state->packet_round).load(relaxed);

#pragma unroll 1
    for (uint32_t i = 0; i < header().collective_count && (i == 0 || meet_other_blocks(i)); i++) {
        const uint32_t offset = header().collectives + i * sizeof(collective_work);
        const collective_work &work = *argument_at<collective_work>(offset);
        if (work.packets.mode != PACKETS_NONE) {
            work.packets.is_short ? run_any_short(offset, rounds + 1)
                                  : run_any_tiles(offset, rounds + 1);
            rounds += packet_rounds_of(&work);
        } else if (lane < work.lanes) {
            work.is_flat ? run_flat_apart(offset, lane) : run_schedule_apart(offset, lane);
        }
    }
}

__device__ inline void run_channels()
{
    const uint32_t skipped = header().collective_blocks;
    const uint32_t lane = lane_in_block() * (gridDim.x - skipped) + blockIdx.x - skipped;
    uint32_t own = 0;
#pragma unroll 1
    for (uint32_t i = 0; i < header().channel_count; i++) {
        const uint32_t offset = header().channels + i * sizeof(channel_work);
        const channel_work &channel = *argument_at<channel_work>(offset);
        if (lane - channel.first_lane < channel.lanes)
            own = offset;
    }
    if (own)
        run_channel(own, lane - argument_at<channel_work>(own)->first_lane);
}

__device__ inline void free_channels()
{
    const kernel_context &context = header().context;
    const channel_work *channels = argument_at<channel_work>(header().channels);
    if (header().collective_count)
        free_channel(context, COLLECTIVE_CHANNEL);
#pragma unroll 1
    for (uint32_t i = 0; i < header().channel_count; i++)
        free_channel(context, TRANSFER_CHANNEL(channels[i].peer, channels[i].is_send));
}

template <size_t Bytes> struct launch_arguments {
    launch_header header;
    char rest[Bytes - sizeof(launch_header)];
};

/* A barrier must follow. */
template <size_t Bytes> __device__ inline void copy_arguments(const launch_arguments<Bytes> &args)
{
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < args.header.bytes / sizeof(uint4); i += blockDim.x)
        shared_arguments[i] = reinterpret_cast<const uint4 *>(&args)[i];
}

template <class Work> __device__ inline void run_launch(const launch_header &given, Work work)
{
    launch_run run{given.context};
    if (run.begin(blockIdx.x < given.collective_blocks))
        work();
    run.end([&] { count_packet_rounds(given.context, given.packet_rounds); },
            [] { free_channels(); });
}

__device__ inline void run_general(const launch_header &given)
{
    if (given.lone.slot_bytes)
        return run_lone_step<any_total>();
    run_launch(given,
               [&] { blockIdx.x < given.collective_blocks ? run_collectives() : run_channels(); });
}

/* One collective, by its schedule. */
template <class Total> __device__ inline void run_single(const launch_header &given)
{
    if (given.lone.slot_bytes)
        return run_lone_step<Total>();
    run_launch(given, [&] {
        const uint32_t lane = lane_in_block() * gridDim.x + blockIdx.x;
        if (lane < argument_at<collective_work>(given.collectives)->lanes)
            run_schedule<Total>(given.collectives, lane);
    });
}
