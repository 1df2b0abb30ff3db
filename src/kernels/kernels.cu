/* The entry points. The host finds them by name. */
#include "kernels/copy_engine.cuh"
#include "kernels/general.cuh"

#define KERNEL extern "C" __global__ __launch_bounds__(BLOCK_THREADS_MAX, 1) void

#define PACKET_KERNEL(name, constant, op)                                                          \
    KERNEL packets_##name(const __grid_constant__ packet_arguments args)                           \
    {                                                                                              \
        run_packets(args,                                                                          \
                    [](auto &...all) { return reduce_slice<accumulator<constant, op>>(all...); }); \
    }
TUNED_REDUCTIONS(PACKET_KERNEL)

KERNEL packets_copy(const __grid_constant__ packet_arguments args)
{
    run_packets(args, [](auto &...) { return false; });
}

KERNEL general(const __grid_constant__ launch_arguments args)
{
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < args.header.bytes / sizeof(uint4); i += blockDim.x)
        shared_arguments[i] = reinterpret_cast<const uint4 *>(&args)[i];

    if (args.header.lone.slot_bytes) {
        __syncthreads();
        run_lone_step();
    } else {
        run_launch(args);
    }
}

KERNEL finish(const __grid_constant__ finish_arguments args)
{
    run_finish(args);
}
