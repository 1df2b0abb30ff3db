/* The entry points. The host finds them by name. */
#include "kernels/general.cuh"

#define KERNEL extern "C" __global__ __launch_bounds__(BLOCK_THREADS_MAX, 1) void

using few_arguments = launch_arguments<ARGUMENTS_FEW>;

#define SINGLE_KERNELS(name, reduce, ...)                                                          \
    KERNEL tiles_##name(const __grid_constant__ single_arguments args)                             \
    {                                                                                              \
        run_packets(args, [](packet_round round) {                                                 \
            exchange_tiles<false>({round}, [](auto &...all) { return reduce; });                   \
        });                                                                                        \
    }                                                                                              \
    KERNEL lanes_##name(const __grid_constant__ few_arguments args)                                \
    {                                                                                              \
        copy_arguments(args);                                                                      \
        run_single<__VA_ARGS__>(args.header);                                                      \
    }

#define TUNED(name, constant, op)                                                                  \
    SINGLE_KERNELS(name, (reduce_slice<accumulator<constant, op>>(all...)),                        \
                   accumulator<constant, op>)
TUNED_REDUCTIONS(TUNED)
SINGLE_KERNELS(copy, false, no_total)

KERNEL channels(const __grid_constant__ few_arguments args)
{
    copy_arguments(args);
    run_launch(args.header, [] { run_channels(); });
}

KERNEL general(const __grid_constant__ launch_arguments<ARGUMENTS_MAX> args)
{
    copy_arguments(args);
    run_general(args.header);
}

KERNEL finish(const __grid_constant__ finish_arguments args)
{
    run_finish(args);
}
