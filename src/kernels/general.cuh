/* The kernel for any launch: a group's collectives, one after another, beside its channels. */
#pragma once

#include "kernels/lanes.cuh"
#include "kernels/packets.cuh"

__device__ __noinline__ void run_any_packets(uint32_t work_offset, uint32_t number)
{
    const collective_work &work = *argument_at<collective_work>(work_offset);
    exchange_packets<true>({header().context, work, number, header().collective_blocks},
                           [](auto &...args) { return reduce_any_slice(args...); });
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
            run_any_packets(offset, rounds + 1);
            rounds += packet_rounds_of(&work);
        } else if (lane < work.lanes) {
            run_schedule(offset, lane);
        }
    }
}

__device__ inline void run_channels()
{
    const uint32_t skipped = header().collective_blocks;
    const uint32_t lane = lane_in_block() * (gridDim.x - skipped) + blockIdx.x - skipped;
#pragma unroll 1
    for (uint32_t i = 0; i < header().channel_count; i++) {
        const uint32_t offset = header().channels + i * sizeof(channel_work);
        const channel_work &channel = *argument_at<channel_work>(offset);
        if (lane - channel.first_lane < channel.lanes)
            return run_channel(offset, lane - channel.first_lane);
    }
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

struct launch_arguments {
    launch_header header;
    char rest[ARGUMENTS_MAX - sizeof(launch_header)];
};

__device__ inline void run_launch(const launch_arguments &args)
{
    const bool has_collectives = blockIdx.x < args.header.collective_blocks;
    launch_run run{args.header.context};
    if (run.begin(has_collectives))
        has_collectives ? run_collectives() : run_channels();

    auto count_rounds = [&] {
        if (args.header.packet_rounds)
            atomicAdd(&args.header.context.state->packet_round, args.header.packet_rounds);
    };
    run.end(count_rounds, [] { free_channels(); });
}
