#include "window_kernels.h"

#include <belay_device.cuh>

namespace
{

typedef unsigned long long word;

/* A bare flag has no way out, and under MPS a kernel that is stuck cannot be killed safely.
 * Counting the polls costs nothing beside the load that each waits for. */
constexpr unsigned MOST_POLLS = 10000000;

__device__ word now()
{
    word nanos;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos)::"memory");
    return nanos;
}

template <typename Send, typename Await> __device__ void play(rally plan, Send send, Await await)
{
    word start = 0;
    *plan.nanos = 0;
    for (unsigned trip = 0; trip < plan.trips; trip++) {
        word count = plan.trips_so_far + trip + 1;
        if (trip == UNTIMED_TRIPS)
            start = now();
        if (!(plan.rank == 0 ? send(count) && await(count) : await(count) && send(count)))
            return;
    }
    *plan.nanos = now() - start;
}

template <bool has_fences> __global__ void exchange_flags(rally plan, word *own, word *peers)
{
    auto send = [=](word count) {
        if (has_fences)
            asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(peers), "l"(count) : "memory");
        else
            asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(peers), "l"(count) : "memory");
        return true;
    };
    auto await = [=](word count) {
        word seen = 0;
#pragma unroll 1
        for (unsigned polls = 0; seen < count && polls < MOST_POLLS; polls++) {
            if (has_fences)
                asm volatile("ld.acquire.sys.global.u64 %0, [%1];"
                             : "=l"(seen)
                             : "l"(own)
                             : "memory");
            else
                asm volatile("ld.relaxed.sys.global.u64 %0, [%1];"
                             : "=l"(seen)
                             : "l"(own)
                             : "memory");
        }
        return seen >= count;
    };
    play(plan, send, await);
}

__global__ void exchange_signals(rally plan, belay_device_window window)
{
    int peer = !plan.rank;
    play(
        plan, [&](word) { return belay::signal(belay::thread(), window, peer, 0) == BELAY_OK; },
        [&](word count) {
            return belay::wait(belay::thread(), window, peer, 0, count) == BELAY_OK;
        });
}

} // namespace

cudaError_t launch_flags(rally plan, word *own, word *peers, int has_fences)
{
    (has_fences ? exchange_flags<true> : exchange_flags<false>)<<<1, 1>>>(plan, own, peers);
    return cudaGetLastError();
}

cudaError_t launch_signals(rally plan, belay_device_window window)
{
    exchange_signals<<<1, 1>>>(plan, window);
    return cudaGetLastError();
}
