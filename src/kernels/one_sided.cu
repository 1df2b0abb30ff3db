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

/* For puts that are not tried. A signal behind them on the stream must fail too, although the
 * windows' leases may still run. */
__device__ __noinline__ void skip_puts(const one_sided_arguments &args)
{
    using namespace belay::detail;
    await_halt(args.header.context, -1);
    for (uint32_t i = 0; i < args.header.one_sided.count; i++) {
        const belay_device_window &window = args.works[i].window;
        while (!load(&queue_of(window)->failure) && look(guard_of(window), gpu_clock()) == BELAY_OK)
            continue;
    }
}

/* In place of launch_run::begin, since the bus serves a grid's accesses to one word of the host's
 * one by one. Only the first block says that the launch has started, and none reads the halt word:
 * each put has the window's lease. Gives the block its first piece, or one past any. */
__device__ inline word begin_puts(launch_run &run, const one_sided_arguments &args)
{
    await_kernel_before();
    const kernel_context &context = run.context;
    word piece = 0;
    if (threadIdx.x == 0) {
        run.number = device_wide(context.state->cells[context.cell].runs).load(relaxed) + 1;
        bool skips = device_wide(context.state->gave_up).load(relaxed);
        piece = take_piece(context);
        if (piece == 0)
            system_wide(context.page->cells[context.cell].started).store(run.number, relaxed);
#pragma unroll 1
        for (uint32_t i = 0; args.header.one_sided.uses_stream && i < args.header.one_sided.count;
             i++)
            skips |= args.works[i].count != 0;
        if (skips) {
            skip_puts(args);
            piece = UINT64_MAX;
        }
    }
    return belay::block().share(piece);
}

/* A put's pieces, by their numbers in the launch. */
struct piece_range {
    word first;
    word end;
    word bytes;
};

/* These two give the block's next piece beyond the range, or a negative status. */

__device__ inline long long put_through_the_ring(const kernel_context &context,
                                                 const one_sided_work &put, piece_range range,
                                                 word piece)
{
    const belay::block team;
    while (piece < range.end) {
        const word next = threadIdx.x == 0 ? take_piece(context) : 0;
        const word at = (piece - range.first) * range.bytes;
        const belay_status status =
            belay::put(team, put.window, put.send + at, min(put.count - at, range.bytes), put.peer,
                       put.offset + at);
        if (status != BELAY_OK)
            return status;
        piece = team.share(next);
    }
    return (long long)piece;
}

/* The host has checked the put. The block stays in the window, and what it must know for the next
 * piece is fetched during the copy: between two copies it asks nothing of the memory. */
__device__ inline long long put_directly(const kernel_context &context, const one_sided_work &put,
                                         piece_range range, word piece)
{
    using namespace belay::detail;
    const belay::block team;
    belay_device_guard *guard = guard_of(put.window);
    const bool leads = threadIdx.x == 0;
    belay_status status = leads ? enter(put.window) : BELAY_OK;
    /* A negative status is past any range. */
    while ((piece = team.share(status == BELAY_OK ? piece : (word)status)) < range.end) {
        const word at = (piece - range.first) * range.bytes;
        word lease_start = 0;
        if (leads) {
            piece = take_piece(context);
            lease_start = load(lease_of(guard));
        }
        copy(team, put.destination + at, put.send + at, min(put.count - at, range.bytes));
        if (leads && piece < range.end)
            status = renew(guard, lease_start);
    }
    if (leads)
        leave(guard);
    return (long long)piece;
}

/* Blocks take the pieces as they come, since SMs differ in speed. */
__device__ inline void put_pieces(const one_sided_arguments &args, word piece)
{
    const kernel_context &context = args.header.context;
    piece_range range = {0, 0, args.header.one_sided.piece_bytes};
#pragma unroll 1
    for (uint32_t i = 0; i < args.header.one_sided.count; i++) {
        const one_sided_work &put = args.works[i];
        range.first = range.end;
        range.end += (put.count + range.bytes - 1) / range.bytes;
        if (piece >= range.end)
            continue;
        const long long next = put.destination ? put_directly(context, put, range, piece)
                                               : put_through_the_ring(context, put, range, piece);
        if (next < 0)
            return threadIdx.x == 0 ? give_up(context, (belay_status)next) : void();
        piece = (word)next;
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
        if (status == BELAY_OK)
            continue;
        give_up(args.header.context, status);
        if (args.header.context.holds)
            launch_run::hold(args.header.context.page);
        return;
    }
}

extern "C" __global__ __launch_bounds__(BLOCK_THREADS_MAX, PUT_BLOCKS_PER_SM) void put_works(
    const __grid_constant__ one_sided_arguments args)
{
    launch_run run{args.header.context};
    put_pieces(args, begin_puts(run, args));
    run.end([] {}, [&] { raise_signals(args); });
}

/* Plain calls count in the order in which they were posted, whichever stream runs first; only the
 * GPU knows of replays. */
__device__ inline word count_next(const one_sided_work &wait)
{
    using namespace belay::detail;
    const belay_device_window &window = wait.window;
    word *plain = counter_of(window, window.size + wait.peer, wait.signal);
    word *replayed = counter_of(window, 2 * window.size + wait.peer, wait.signal);
    if (!wait.offset)
        return load(plain) + atomicAdd(replayed, wait.count) + wait.count;
    atomicAdd(plain, wait.count);
    return wait.offset + load(replayed);
}

__device__ inline belay_status await_work(const kernel_context &context, const one_sided_work &wait)
{
    using namespace belay::detail;
    const belay_device_window &window = wait.window;
    const word at_least = wait.is_next ? count_next(wait) : wait.count;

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
    run.end([] {}, [] {});
}
