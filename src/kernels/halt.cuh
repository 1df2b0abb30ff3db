/* How a kernel starts, waits and ends, so that a halt always gets it out.
 *
 * A kernel gives up only after it has seen the halt word, which the host sets after it has recorded
 * the failure. So a stream never passes a failed operation while belay_comm_failure is NULL.
 *
 * A small operation's time goes into fetching instructions, so all that is rare is out of line. */
#pragma once

#include <cuda/atomic>

#include "kernels/work.h"

/* A waiting thread looks for a halt this often, and starts to sleep between looks after a while. */
constexpr uint64_t halt_poll_nanos = 20000;
constexpr uint32_t eager_looks = 64;
constexpr uint32_t spins_per_look = 32;

constexpr auto relaxed = cuda::memory_order_relaxed;

template <class T> __device__ inline auto system_wide(const T &word)
{
    return cuda::atomic_ref<T, cuda::thread_scope_system>(const_cast<T &>(word));
}

template <class T> __device__ inline auto device_wide(T &word)
{
    return cuda::atomic_ref<T, cuda::thread_scope_device>(word);
}

__device__ inline uint64_t gpu_clock()
{
    uint64_t nanos;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos)::"memory");
    return nanos;
}

/* `now` was read before this call, so the lease never starts later than the look that earned it. */
__device__ inline bool read_halt_word(kernel_state *state, kernel_page *page, uint64_t now)
{
    if (system_wide(page->halt).load(relaxed)) {
        device_wide(state->gave_up).store(1, relaxed);
        return true;
    }
    device_wide(state->lease_start).store(now, relaxed);
    return false;
}

/* However many threads ask, one of them reads the host's memory every halt_poll_nanos. */
__device__ __noinline__ bool is_halted(const kernel_context &context, int peer, uint32_t looks)
{
    kernel_state *state = context.state;
    if (looks >= eager_looks)
        __nanosleep(halt_poll_nanos / 2);
    if (peer >= 0 && looks % eager_looks == eager_looks - 1)
        system_wide(context.page->cells[context.cell].waiting_for).store(peer, relaxed);

    uint64_t now = gpu_clock();
    uint64_t polled_at = device_wide(state->polled_at).load(relaxed);
    if (device_wide(state->gave_up).load(relaxed))
        return true;
    /* The difference wraps if another thread has just looked; twice the period absorbs that. */
    return now + halt_poll_nanos - polled_at >= 2 * halt_poll_nanos &&
           device_wide(state->polled_at).compare_exchange_strong(polled_at, now, relaxed) &&
           read_halt_word(state, context.page, now);
}

/* Spins until ready() is true; false if the communicator halts first. peer may be -1. */
template <class Ready>
__device__ inline bool await(const kernel_context &context, int peer, Ready ready)
{
#pragma unroll 1
    for (uint32_t spins = 1; !ready(); spins++)
        if (spins % spins_per_look == 0 && is_halted(context, peer, spins / spins_per_look))
            return false;
    return true;
}

/* A signature as two words, which is how it travels. */
struct signature_words {
    uint64_t count;
    uint64_t rest;

    __device__ static signature_words of(const op_signature &signature)
    {
        signature_words words;
        memcpy(&words, &signature, sizeof words);
        return words;
    }

    __device__ static signature_words of_transfer(uint64_t bytes)
    {
        op_signature wire = {};
        wire.count = bytes;
        wire.kind = OP_SEND;
        wire.dtype = BELAY_U8;
        wire.on_stream = 1;
        return of(wire);
    }

    __device__ static signature_words read(const op_signature &shared)
    {
        auto &words = reinterpret_cast<const signature_words &>(shared);
        return {system_wide(words.count).load(relaxed), system_wide(words.rest).load(relaxed)};
    }

    __device__ void write(op_signature &to) const
    {
        reinterpret_cast<signature_words &>(to) = *this;
    }
};

__device__ __noinline__ void await_halt(const kernel_context &context, int peer)
{
    await(context, peer, [] { return false; });
}

/* Shows the host both signatures, and stays until it has failed the communicator. */
__device__ __noinline__ void report_mismatch(const kernel_context &context, int peer,
                                             signature_words own, signature_words theirs)
{
    if (device_wide(context.state->mismatch_claimed).exchange(1, relaxed) == 0) {
        own.write(context.page->own);
        theirs.write(context.page->theirs);
        system_wide(context.page->mismatch).store(peer + 1, cuda::memory_order_release);
    }
    await_halt(context, peer);
}

__device__ inline bool check_signature(const kernel_context &context, int peer, signature_words own,
                                       signature_words theirs)
{
    if (own.count == theirs.count && own.rest == theirs.rest)
        return true;
    report_mismatch(context, peer, own, theirs);
    return false;
}

/* The host orders plain launches that share a channel. This keeps a replay from overlapping with
 * one on another stream. */
__device__ inline uint32_t bid_for_channel(const kernel_context &context, int channel)
{
    return atomicCAS(&context.state->owners[channel], 0, context.cell + 1);
}

__device__ inline bool has_won(const kernel_context &context, uint32_t owner)
{
    return owner == 0 || owner == context.cell + 1;
}

__device__ inline bool try_channel(const kernel_context &context, int channel)
{
    return has_won(context, bid_for_channel(context, channel));
}

__device__ inline void free_channel(const kernel_context &context, int channel)
{
    device_wide(context.state->owners[channel]).store(0, relaxed);
}

/* Reads of the host's memory take turns, at a microsecond each, so the first block reads for all.
 */
__device__ __noinline__ bool renew_lease(const kernel_context &context)
{
    if (blockIdx.x == 0)
        return !read_halt_word(context.state, context.page, gpu_clock());
    return await(context, -1, [&] {
        const uint64_t lease_start = device_wide(context.state->lease_start).load(relaxed);
        return gpu_clock() - lease_start <= HALT_LEASE_NANOS;
    });
}

/* One thread of the block calls it, once `started` is on its way. See HALT_LEASE_NANOS. */
__device__ inline bool may_run(const kernel_context &context, uint64_t lease_start, bool gave_up)
{
    return !gave_up && (gpu_clock() - lease_start <= HALT_LEASE_NANOS || renew_lease(context));
}

__device__ __noinline__ bool await_channel(const kernel_context &context, int channel)
{
    return await(context, -1, [&] { return try_channel(context, channel); });
}

/* A kernel may be started while the one before it on the stream winds up. */
__device__ inline void await_kernel_before()
{
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
}

/* Keeps the compiler from putting off these values until after launch_run::begin. Work ahead of it
 * overlaps with the end of the kernel before. */
template <class... T> __device__ inline void work_out_now(T &...values)
{
    auto pin = [](auto &value) {
        if constexpr (sizeof value == sizeof(uint64_t))
            asm volatile("" : "+l"(value));
        else
            asm volatile("" : "+r"(value));
    };
    (pin(values), ...);
}

/* A block's run of a launch. All of its threads make it, and call begin and end. */
struct launch_run {
    const kernel_context &context;
    /* A replay that has no proxy: only its stream promises the output. */
    bool leaves_host_nothing;
    uint32_t number; /* in thread 0 */

    /* A barrier. False: touch no buffer. */
    __device__ bool begin(bool takes_collective_channel)
    {
        return begin_on(takes_collective_channel && threadIdx.x == 0 ? COLLECTIVE_CHANNEL : -1);
    }

    /* Each thread names a channel to take, or -1. */
    __device__ bool begin_on(int channel)
    {
        uint32_t owner = 0;
        /* In a branch, or the assembler moves the wait ahead of all that could overlap with it. */
        if (channel >= 0) {
            await_kernel_before();
            owner = bid_for_channel(context, channel);
        }
        await_kernel_before();
        bool ok = true;
        if (threadIdx.x == 0) {
            kernel_state *state = context.state;
            number = device_wide(state->cells[context.cell].runs).load(relaxed) + 1;
            uint64_t lease_start = device_wide(state->lease_start).load(relaxed);
            bool gave_up = device_wide(state->gave_up).load(relaxed);
            system_wide(context.page->cells[context.cell].started).store(number, relaxed);
            ok = may_run(context, lease_start, gave_up);
        }
        return __syncthreads_and(ok &&
                                 (has_won(context, owner) || await_channel(context, channel)));
    }

    /* Once every block has finished, one thread runs count(), which moves the channels' counters
     * on, and then unlock(). */
    template <class Count, class Unlock> __device__ void end(Count count, Unlock unlock) const
    {
        __syncthreads();
#if __CUDA_ARCH__ >= 900
        /* No sooner: kernels that were let in early would fill the SMs that a peer needs. */
        cudaTriggerProgrammaticLaunchCompletion();
#endif
        if (threadIdx.x != 0)
            return;
        device_cell &cell = context.state->cells[context.cell];
        if (gridDim.x > 1 &&
            device_wide(cell.blocks_done).fetch_add(1, cuda::memory_order_acq_rel) != gridDim.x - 1)
            return;
        cell = {number, 0, 0};
        bool gave_up = device_wide(context.state->gave_up).load(relaxed);
        count();
        /* An ended token promises the output to any stream, and to the host. The proxy looks for a
         * kernel's last messages once it has seen `done`. */
        if (leaves_host_nothing)
            cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_device);
        if (!leaves_host_nothing || gave_up)
            cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_system);
        /* After giving up, the channels' counters are out of step: nothing may use them again. */
        if (!gave_up)
            unlock();
        else if (context.holds)
            hold(context.page);
        system_wide(context.page->cells[context.cell].done).store(number, relaxed);
    }

    /* The way out is abort or destroy; or a trap, for a program that only ever synchronises. */
    __device__ __noinline__ static void hold(const kernel_page *page)
    {
        const uint64_t since = gpu_clock();
        while (!system_wide(page->release).load(relaxed)) {
            if (gpu_clock() - since >= page->hold_nanos)
                __trap();
            __nanosleep(halt_poll_nanos);
        }
    }
};
