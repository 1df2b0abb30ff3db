/* The kernels of puts and waits on a stream. They make the calls that a user's kernel would; the
 * host keeps their deadlines. The host finds them by name. */
#include <belay_device.cuh>

#include "kernels/halt.cuh"

using belay::detail::word;

struct one_sided_arguments {
    launch_header header;
    one_sided_work works[ONE_SIDED_PER_LAUNCH];
};

/* A kernel gives up only after the halt. If it is just the window that is gone, as in a replay, the
 * host must be made to fail the communicator. */
__device__ __noinline__ void give_up(const kernel_context &context, belay_status status)
{
    if (status == BELAY_ERR_STALE)
        system_wide(context.page->has_stale_window).store(1, relaxed);
    await_halt(context, -1);
}

__device__ inline word take_piece(const kernel_context &context)
{
    return atomicAdd(&context.state->cells[context.cell].arrivals, 1);
}

/* In place of launch_run::begin, since the bus serves a grid's accesses to one word of the host's
 * one by one. Only the first block says that the launch has started, and none reads the halt word:
 * each put has the window's lease. Gives the block its first piece, or one past any. */
__device__ inline word begin_puts(launch_run &run)
{
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
    const kernel_context &context = run.context;
    word piece = 0;
    if (threadIdx.x == 0) {
        run.number = device_wide(context.state->cells[context.cell].runs).load(relaxed) + 1;
        const bool gave_up = device_wide(context.state->gave_up).load(relaxed);
        piece = take_piece(context);
        if (piece == 0)
            system_wide(context.page->cells[context.cell].started).store(run.number, relaxed);
        piece = gave_up ? UINT64_MAX : piece;
    }
    return belay::block().share(piece);
}

/* Blocks take the pieces as they come, since SMs differ in speed. */
__device__ inline void put_pieces(const one_sided_arguments &args, word piece)
{
    const kernel_context &context = args.header.context;
    const belay::block team;
    const word piece_bytes = args.header.one_sided.piece_bytes;
    word first = 0;
#pragma unroll 1
    for (uint32_t i = 0; i < args.header.one_sided.count; i++) {
        const one_sided_work &put = args.works[i];
        const word end = first + (put.count + piece_bytes - 1) / piece_bytes;
        while (piece < end) {
            word next = 0;
            if (threadIdx.x == 0)
                next = take_piece(context);
            const word at = (piece - first) * piece_bytes;
            const belay_status status =
                belay::put(team, put.window, put.send + at, min(put.count - at, piece_bytes),
                           put.peer, put.offset + at);
            if (status != BELAY_OK)
                return threadIdx.x == 0 ? give_up(context, status) : void();
            piece = team.share(next);
        }
        first = end;
    }
}

/* Every block has finished, and none gave up. */
__device__ inline void raise_signals(const one_sided_arguments &args)
{
#pragma unroll 1
    for (uint32_t i = 0; i < args.header.one_sided.count; i++) {
        const one_sided_work &put = args.works[i];
        if (put.signal < 0)
            continue;
        const belay_status status =
            belay::signal(belay::thread(), put.window, put.peer, put.signal);
        if (status != BELAY_OK)
            return give_up(args.header.context, status);
    }
}

extern "C" __global__ __launch_bounds__(BLOCK_THREADS_MAX, PUT_BLOCKS_PER_SM) void put_works(
    const __grid_constant__ one_sided_arguments args)
{
    launch_run run{args.header.context};
    put_pieces(args, begin_puts(run));
    run.end(0, [&] { raise_signals(args); });
}

__device__ inline belay_status await_work(const kernel_context &context, const one_sided_work &wait)
{
    using namespace belay::detail;
    const belay_device_window &window = wait.window;
    word at_least = wait.count;
    if (wait.is_next) /* the sums lie behind the counters */
        at_least += atomicAdd(counter_of(window, window.size + wait.peer, wait.signal), wait.count);

    host_cell &cell = context.page->cells[context.cell];
    uint32_t looks = 0;
    const belay_status status =
        await_signal(window, wait.peer, wait.signal, at_least, [&](word count) {
            if (++looks % ::eager_looks)
                return;
            system_wide(cell.place).store(wait.place, relaxed);
            system_wide(cell.wanted).store(at_least, relaxed);
            system_wide(cell.count).store(count, relaxed);
            system_wide(cell.waiting_for).store(wait.peer, cuda::memory_order_release);
        });
    if (looks >= ::eager_looks)
        system_wide(cell.waiting_for).store(-1, relaxed);
    return status;
}

extern "C" __global__ void wait_works(const __grid_constant__ one_sided_arguments args)
{
    const kernel_context &context = args.header.context;
    launch_run run{context};
    bool ok = run.begin(false);
#pragma unroll 1
    for (uint32_t i = 0; i < args.header.one_sided.count && ok; i++) {
        const one_sided_work &wait = args.works[i];
        const belay_status status = belay::detail::on_leader(
            belay::thread(), wait.window, [&] { return await_work(context, wait); });
        ok = status == BELAY_OK;
        if (!ok)
            give_up(context, status);
    }
    run.end(0, [] {});
}
