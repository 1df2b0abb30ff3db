/* The entry points: packets_<type> and lanes_<type>. The host finds them by name. */
#include "kernels/lanes.cuh"
#include "kernels/packets.cuh"

#define KERNELS(constant, name, bytes, accumulator, is_float)                                      \
    extern "C" __global__ __launch_bounds__(KERNEL_THREADS_MAX) void packets_##name(               \
        const __grid_constant__ packet_args args)                                                  \
    {                                                                                              \
        run_packets<element<constant, accumulator>>(args);                                         \
    }                                                                                              \
    extern "C" __global__ __launch_bounds__(KERNEL_THREADS_MAX) void lanes_##name(                 \
        const __grid_constant__ schedule_args args)                                                \
    {                                                                                              \
        run_lanes<element<constant, accumulator>>(args);                                           \
    }

DTYPE_TABLE(KERNELS)
