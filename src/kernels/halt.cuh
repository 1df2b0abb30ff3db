/* How a kernel starts, waits and ends, so that a halt always gets it out.
 *
 * A kernel gives up only after it has seen the halt word, which the host sets after it has recorded
 * the failure. So a stream never passes a failed operation while belay_comm_failure is NULL. */
#pragma once

#include <cuda/atomic>

#include "kernels/layout.h"

/* A waiting thread looks for a halt this often, and starts to sleep between looks after a while. */
constexpr uint64_t halt_poll_nanos = 20000;
constexpr uint64_t eager_wait_nanos = 2000000;

template <class T> __device__ inline auto system_wide(T &word)
{
    return cuda::atomic_ref<T, cuda::thread_scope_system>(word);
}

template <class T> __device__ inline auto device_wide(T &word)
{
    return cuda::atomic_ref<T, cuda::thread_scope_device>(word);
}

constexpr auto relaxed = cuda::memory_order_relaxed;

__device__ inline uint64_t gpu_clock()
{
    uint64_t nanos;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos)::"memory");
    return nanos;
}

/* `now` was read before this call, so the lease never starts later than the look that earned it. */
__device__ inline bool read_halt_word(const kernel_op &op, uint64_t now)
{
    if (system_wide(op.page->halt).load(relaxed)) {
        device_wide(op.state->gave_up).store(1, relaxed);
        return true;
    }
    device_wide(op.state->lease_start).store(now, relaxed);
    return false;
}

/* However many threads ask, one of them reads the host's memory every halt_poll_nanos. */
__device__ __noinline__ bool is_halted(const kernel_op &op, uint64_t now, int waiting_for)
{
    if (device_wide(op.state->gave_up).load(relaxed))
        return true;
    uint64_t polled_at = device_wide(op.state->polled_at).load(relaxed);
    /* The difference wraps if another thread has just looked; twice the period absorbs that. */
    if (now + halt_poll_nanos - polled_at < 2 * halt_poll_nanos ||
        !device_wide(op.state->polled_at).compare_exchange_strong(polled_at, now, relaxed))
        return false;
    system_wide(op.page->waiting_for).store(waiting_for, relaxed);
    return read_halt_word(op, now);
}

/* Spins until ready() is true; false if the communicator halts first. */
template <class Ready> __device__ inline bool await(const kernel_op &op, int peer, Ready ready)
{
    if (ready())
        return true;
    for (uint64_t since = gpu_clock(), looked_at = since; !ready();) {
        uint64_t now = gpu_clock();
        if (now - looked_at < halt_poll_nanos)
            continue;
        if (is_halted(op, now, peer))
            return false;
        if (now - since > eager_wait_nanos)
            __nanosleep(halt_poll_nanos);
        looked_at = now;
    }
    return true;
}

/* Shows the host both signatures, and stays until it has failed the communicator. */
__device__ __noinline__ void report_mismatch(const kernel_op &op, int peer, uint64_t count,
                                             uint64_t rest)
{
    if (device_wide(op.state->mismatch_claimed).exchange(1, relaxed) == 0) {
        uint64_t *theirs = reinterpret_cast<uint64_t *>(&op.page->theirs);
        op.page->own = op.signature;
        theirs[0] = count;
        theirs[1] = rest;
        system_wide(op.page->mismatch).store(peer + 1, cuda::memory_order_release);
    }
    await(op, peer, [] { return false; });
}

/* A signature as two words, which is how it travels. */
__device__ inline uint64_t signature_word(const op_signature &signature, int index)
{
    return reinterpret_cast<const uint64_t *>(&signature)[index];
}

__device__ inline bool check_signature(const kernel_op &op, int peer, uint64_t count, uint64_t rest)
{
    if (count == signature_word(op.signature, 0) && rest == signature_word(op.signature, 1))
        return true;
    report_mismatch(op, peer, count, rest);
    return false;
}

/* The whole block calls it, and it is a barrier. False: touch no buffer. See HALT_LEASE_NANOS. */
__device__ inline bool begin_operation(const kernel_op &op)
{
    bool may_run = true;
    if (threadIdx.x == 0) {
        system_wide(op.page->started).store(op.launch, relaxed);
        uint64_t lease_start = device_wide(op.state->lease_start).load(relaxed);
        may_run = !device_wide(op.state->gave_up).load(relaxed);
        uint64_t now = gpu_clock();
        /* If another block has renewed the lease since `now`, this wraps and reads once more. */
        if (may_run && now - lease_start > HALT_LEASE_NANOS)
            may_run = !read_halt_word(op, now);
    }
    return __syncthreads_and(may_run);
}

/* The whole block calls it. last_words() runs in one thread, once every block has finished. */
template <class LastWords>
__device__ inline void end_operation(const kernel_op &op, LastWords last_words)
{
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    if (gridDim.x > 1) {
        auto blocks_done = device_wide(op.state->blocks_done);
        if (blocks_done.fetch_add(1, cuda::memory_order_acq_rel) != gridDim.x - 1)
            return;
        blocks_done.store(0, relaxed);
    }
    last_words();

    /* The way out is abort or destroy, and the exit of the process does the latter. */
    if (op.holds && device_wide(op.state->gave_up).load(relaxed))
        while (!system_wide(op.page->release).load(relaxed))
            __nanosleep(halt_poll_nanos);
    /* Release: an ended token promises the output to any stream, and to the host. */
    system_wide(op.page->done).store(op.launch, cuda::memory_order_release);
}
