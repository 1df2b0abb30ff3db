/* The kernels for one short collective, and for a few short transfers. The host finds them by name.
 */
#include "kernels/envelopes.cuh"
#include "kernels/short_collectives.cuh"

#define KERNEL extern "C" __global__ __launch_bounds__(SHORT_THREADS_MAX, 1) void

#define SHORT_KERNEL(name, ...)                                                                    \
    KERNEL short_##name(const __grid_constant__ single_arguments args)                             \
    {                                                                                              \
        const short_share own = short_share::of(args.context, args.work, gridDim.x);               \
        run_packets(args, [&](packet_round round) { exchange_short(round, own, __VA_ARGS__); });   \
    }

#define TUNED(name, constant, op)                                                                  \
    SHORT_KERNEL(                                                                                  \
        name, [](auto... all) { return reduce_among_threads<accumulator<constant, op>>(all...); })
TUNED_REDUCTIONS(TUNED)
SHORT_KERNEL(copy, nullptr)

/* Each block has the same number of warps for each transfer. A transfer's last thread sees to the
 * envelope, and if the data is very short its warp has none. */
KERNEL short_transfers(const __grid_constant__ short_arguments args)
{
    __shared__ letter letters[SHORT_TRANSFERS_MAX];
    const kernel_context &context = args.context;
    const uint32_t which = threadIdx.x / args.threads;
    const bool leads = threadIdx.x == which * args.threads;
    uint32_t index = blockIdx.x * args.threads + threadIdx.x - which * args.threads;
    uint32_t step = gridDim.x * args.threads;
    short_transfer transfer = args.transfers[which];
    letter own = letter::of(context, args.envelopes, transfer.peer, transfer.is_send);
    work_out_now(index, step, transfer.buffer, transfer.bytes, own.counter, own.receipt, own.slots);

    launch_run run{context, bool(context.is_captured)};
    const bool ok = run.begin_on(leads ? own.channel() : -1);
    if (ok)
        own.number = device_wide(*own.counter).load(relaxed) + 1;
    if (ok && (index != step - 1 || own.pass_envelope(context, transfer.bytes, true)))
        own.pass_data<1>(context, transfer.buffer, transfer.bytes, index, step);
    if (leads)
        letters[which] = own;

    auto count = [&] {
#pragma unroll 1
        for (uint32_t i = 0; ok && i < args.count; i++) {
            device_wide(*letters[i].counter).store(letters[i].number, relaxed);
            letters[i].give_receipt();
        }
    };
    run.end(count, [&] {
#pragma unroll 1
        for (uint32_t i = 0; i < args.count; i++)
            free_channel(context, letters[i].channel());
    });
}
