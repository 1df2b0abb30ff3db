/* The kernels for one flat collective. The host finds them by name. */
#include "kernels/flat.cuh"

#define FLAT_KERNEL(name, ...)                                                                     \
    extern "C" __global__ __launch_bounds__(BLOCK_THREADS_MAX, 1) void flat_##name(                \
        const __grid_constant__ single_arguments args)                                             \
    {                                                                                              \
        launch_run run{args.context};                                                              \
        const uint32_t lane = lane_in_block() * gridDim.x + blockIdx.x;                            \
        if (run.begin(true) && lane < args.work.lanes)                                             \
            run_flat<__VA_ARGS__>(args.context, args.work, lane);                                  \
        run.end([] {}, [&] { free_channel(args.context, COLLECTIVE_CHANNEL); });                   \
    }

#define TUNED(name, constant, op) FLAT_KERNEL(name, accumulator<constant, op>)
TUNED_REDUCTIONS(TUNED)
FLAT_KERNEL(copy, no_total)
