#include "gpu/window_kernels.h"

#include <belay_device.cuh>
#include <cuda/std/chrono>

namespace
{

constexpr int BLOCK_THREADS = 128;

template <team_kind kind> __device__ auto make_team()
{
    if constexpr (kind == TEAM_THREAD)
        return belay::thread();
    else if constexpr (kind == TEAM_WARP)
        return belay::warp();
    else
        return belay::block();
}

template <team_kind kind>
constexpr int team_threads = kind == TEAM_THREAD ? 1 : (kind == TEAM_WARP ? 32 : BLOCK_THREADS);

#define FOR_EACH_TEAM(kernel)                                                                      \
    {                                                                                              \
        kernel<TEAM_THREAD>, kernel<TEAM_WARP>, kernel<TEAM_BLOCK>                                 \
    }

__device__ void record(verdict *result, belay_status status)
{
    if (status != BELAY_OK)
        result->status = status;
}

/* ---- Scripts ---- */

__device__ belay_status hold(const step *s, bool is_first)
{
    using clock = cuda::std::chrono::system_clock;
    auto give_up = clock::now() + cuda::std::chrono::minutes(1);
    while (is_first && !s->at_least && clock::now() < give_up)
        __nanosleep(1000);
    __syncthreads();
    return BELAY_OK;
}

template <typename Team>
__device__ belay_status make_call(Team team, const belay_device_window &w, const step *s,
                                  bool is_first)
{
    switch (s->call) {
    case CALL_PUT:
        return belay::put(team, w, s->source, s->bytes, s->peer, s->offset);
    case CALL_PUT_SIGNAL:
        return belay::put_signal(team, w, s->source, s->bytes, s->peer, s->offset, s->signal);
    case CALL_SIGNAL:
        return belay::signal(team, w, s->peer, s->signal);
    case CALL_WAIT:
        return belay::wait(team, w, s->peer, s->signal, s->at_least);
    case CALL_FLUSH:
        return belay::flush(team, w);
    case CALL_BARRIER:
        return belay::barrier(team, w, s->signal);
    case CALL_CHECK:
        return belay::check(team, w);
    default:
        return hold(s, is_first);
    }
}

/* The block is the team, of whichever kind. */
template <team_kind kind> __global__ void run_script(belay_device_window w, step *steps, int count)
{
    __shared__ belay_status first_threads;
    bool is_first = threadIdx.x + threadIdx.y + threadIdx.z == 0;
    for (step *s = steps; s < steps + count; s++) {
        int repeats = s->repeats;
        for (int time = 0; time <= repeats; time++) {
            if (is_first)
                s->begun = time + 1;
            belay_status status = make_call(make_team<kind>(), w, s, is_first);
            __syncthreads();
            if (is_first)
                s->status = first_threads = status;
            __syncthreads();
            if (status != first_threads)
                s->is_divided = 1;
            if (first_threads != BELAY_OK)
                break;
        }
    }
}

/* ---- Many teams ---- */

template <team_kind kind>
__global__ void crowd(belay_device_window w, const char *source, size_t bytes, int peer,
                      verdict *result)
{
    size_t share = bytes / CROWD_THREADS * team_threads<kind>;
    size_t offset = (blockIdx.x * BLOCK_THREADS + threadIdx.x) / team_threads<kind> * share;
    record(result,
           belay::put_signal(make_team<kind>(), w, source + offset, share, peer, offset, 0));
}

/* ---- Sums ---- */

template <team_kind kind>
__global__ void add_and_put(belay_device_window w, int *sums, int peer, verdict *result)
{
    for (int first = 0; first < SUMS_COUNT; first += SUMS_PIECE) {
        for (int i = first + threadIdx.x; i < first + SUMS_PIECE; i += BLOCK_THREADS)
            sums[i] += i + 1;
        __syncthreads();
        if (threadIdx.x < team_threads<kind>)
            record(result,
                   belay::put_signal(make_team<kind>(), w, sums + first, SUMS_PIECE * sizeof(int),
                                     peer, first * sizeof(int), 0));
    }
}

/* A load that the compiler must make here, and that the SM's cache may answer. */
__device__ int load_through_the_cache(const int *address)
{
    int value;
    asm volatile("ld.global.ca.s32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
    return value;
}

/* Reading a piece before its signal leaves old values in the cache, which the wait must get rid of.
 */
template <team_kind kind>
__global__ void wait_and_compare(belay_device_window w, int peer, int round, verdict *result)
{
    __shared__ volatile int early[BLOCK_THREADS];
    for (int piece = 0; piece < SUMS_PIECES; piece++) {
        const int *sums = static_cast<const int *>(w.base);
        int last = (piece + 1) * SUMS_PIECE - 1 - threadIdx.x;
        early[threadIdx.x] = load_through_the_cache(sums + last);
        __syncthreads();
        if (threadIdx.x < team_threads<kind>)
            record(result, belay::wait(make_team<kind>(), w, peer, 0,
                                       (round - 1) * SUMS_PIECES + piece + 1));
        if (kind != TEAM_BLOCK)
            __syncthreads();
        int wrong = 0;
        for (int i = last; i >= piece * SUMS_PIECE; i -= BLOCK_THREADS)
            wrong += load_through_the_cache(sums + i) != round * (i + 1);
        if (wrong)
            atomicAdd(&result->wrong, wrong);
    }
    (void)early;
}

/* ---- Words ---- */

__device__ uint32_t word_at(size_t index, uint32_t seed)
{
    return static_cast<uint32_t>(index) * 2654435761U + seed;
}

__global__ void fill(uint32_t *words, size_t count, uint32_t seed)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        words[i] = word_at(i, seed);
}

/* From the end, which is the likeliest to be still on its way. */
__device__ void count_wrong(const uint32_t *words, size_t count, uint32_t seed, verdict *result)
{
    unsigned long long wrong = 0;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        wrong += words[count - 1 - i] != word_at(count - 1 - i, seed);
    if (wrong)
        atomicAdd(&result->wrong, wrong);
}

__global__ void compare(const uint32_t *words, size_t count, uint32_t seed, verdict *result)
{
    count_wrong(words, count, seed, result);
}

/* All warps but the first fall behind whenever they ask for their place, as they do to copy. */
struct straggling_block : belay::block {
    __device__ unsigned index() const
    {
        using clock = cuda::std::chrono::system_clock;
        auto go_on = clock::now() + cuda::std::chrono::milliseconds(2);
        while (threadIdx.x >= 32 && clock::now() < go_on)
            __nanosleep(10000);
        return threadIdx.x;
    }
};

__global__ __launch_bounds__(1024) void put_words(belay_device_window w, const void *words,
                                                  int peer, verdict *result)
{
    record(result, belay::put_signal(straggling_block(), w, words, w.bytes, peer, 0, 0));
}

__global__ __launch_bounds__(1024) void wait_for_words(belay_device_window w, int peer,
                                                       uint32_t round, verdict *result)
{
    record(result, belay::wait(belay::block(), w, peer, 0, round));
    count_wrong(static_cast<const uint32_t *>(w.base), w.bytes / 4, round, result);
}

unsigned blocks_for(size_t bytes)
{
    return bytes < (1 << 20) ? 1 : 64;
}

decltype(&run_script<TEAM_BLOCK>) const scripts[] = FOR_EACH_TEAM(run_script);
decltype(&crowd<TEAM_BLOCK>) const crowds[] = FOR_EACH_TEAM(crowd);
decltype(&add_and_put<TEAM_BLOCK>) const adders[] = FOR_EACH_TEAM(add_and_put);
decltype(&wait_and_compare<TEAM_BLOCK>) const comparers[] = FOR_EACH_TEAM(wait_and_compare);

template <typename Kernel> void load(Kernel kernel)
{
    cudaFuncAttributes attributes;
    cudaFuncGetAttributes(&attributes, kernel);
}

cudaStream_t as_stream(void *stream)
{
    return static_cast<cudaStream_t>(stream);
}

} // namespace

cudaError_t window_kernels_load(void)
{
    for (int team = 0; team < TEAM_KINDS; team++) {
        load(scripts[team]);
        load(crowds[team]);
        load(adders[team]);
        load(comparers[team]);
    }
    load(fill);
    load(compare);
    load(put_words);
    load(wait_for_words);
    return cudaGetLastError();
}

cudaError_t launch_script(team_kind team, belay_device_window w, step *steps, int count,
                          void *stream)
{
    /* The block has three dimensions, and ends in part of a warp. */
    const dim3 shapes[] = {dim3(1), dim3(16, 2), dim3(25, 3, 2)};
    scripts[team]<<<1, shapes[team], 0, as_stream(stream)>>>(w, steps, count);
    return cudaGetLastError();
}

cudaError_t launch_crowd(team_kind team, belay_device_window w, const void *source, size_t bytes,
                         int peer, verdict *result, void *stream)
{
    crowds[team]<<<CROWD_THREADS / BLOCK_THREADS, BLOCK_THREADS, 0, as_stream(stream)>>>(
        w, static_cast<const char *>(source), bytes, peer, result);
    return cudaGetLastError();
}

cudaError_t launch_add_and_put(team_kind team, belay_device_window w, int *sums, int peer,
                               verdict *result, void *stream)
{
    adders[team]<<<1, BLOCK_THREADS, 0, as_stream(stream)>>>(w, sums, peer, result);
    return cudaGetLastError();
}

cudaError_t launch_wait_and_compare(team_kind team, belay_device_window w, int peer, int round,
                                    verdict *result, void *stream)
{
    comparers[team]<<<1, BLOCK_THREADS, 0, as_stream(stream)>>>(w, peer, round, result);
    return cudaGetLastError();
}

cudaError_t launch_fill(void *words, size_t bytes, uint32_t seed, void *stream)
{
    fill<<<blocks_for(bytes), 1024, 0, as_stream(stream)>>>(static_cast<uint32_t *>(words),
                                                            bytes / 4, seed);
    return cudaGetLastError();
}

cudaError_t launch_compare(const void *words, size_t bytes, uint32_t seed, verdict *result,
                           void *stream)
{
    compare<<<blocks_for(bytes), 1024, 0, as_stream(stream)>>>(static_cast<const uint32_t *>(words),
                                                               bytes / 4, seed, result);
    return cudaGetLastError();
}

cudaError_t launch_put_words(belay_device_window w, const void *words, int peer, verdict *result,
                             void *stream)
{
    put_words<<<1, 1024, 0, as_stream(stream)>>>(w, words, peer, result);
    return cudaGetLastError();
}

cudaError_t launch_wait_for_words(belay_device_window w, int peer, uint32_t round, verdict *result,
                                  void *stream)
{
    wait_for_words<<<1, 1024, 0, as_stream(stream)>>>(w, peer, round, result);
    return cudaGetLastError();
}
