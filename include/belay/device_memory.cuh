/* Teams, ordered accesses and copying, for <belay_device.cuh>. */
#ifndef BELAY_DEVICE_MEMORY_CUH
#define BELAY_DEVICE_MEMORY_CUH

namespace belay
{
namespace detail
{

typedef unsigned long long word;

__device__ inline unsigned thread_in_block()
{
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

__device__ inline unsigned threads_in_block()
{
    return blockDim.x * blockDim.y * blockDim.z;
}

} // namespace detail

/* A team makes one call together: all its threads, with the same arguments. share() is a barrier
 * that gives every thread the value of the first. */

struct thread {
    __device__ unsigned index() const
    {
        return 0;
    }
    __device__ unsigned size() const
    {
        return 1;
    }
    __device__ void sync() const
    {
    }
    __device__ detail::word share(detail::word value) const
    {
        return value;
    }
};

/* A block's last warp may be short. */
struct warp {
    __device__ unsigned index() const
    {
        return detail::thread_in_block() % 32;
    }
    __device__ unsigned size() const
    {
        unsigned rest = detail::threads_in_block() - detail::thread_in_block() / 32 * 32;
        return rest < 32 ? rest : 32;
    }
    __device__ void sync() const
    {
        __syncwarp(0xffffffffu >> (32 - size()));
    }
    __device__ detail::word share(detail::word value) const
    {
        sync();
        return __shfl_sync(0xffffffffu >> (32 - size()), value, 0);
    }
};

struct block {
    __device__ unsigned index() const
    {
        return detail::thread_in_block();
    }
    __device__ unsigned size() const
    {
        return detail::threads_in_block();
    }
    __device__ void sync() const
    {
        __syncthreads();
    }
    __device__ detail::word share(detail::word value) const
    {
        __shared__ detail::word shared;
        if (index() == 0)
            shared = value;
        sync();
        value = shared;
        sync();
        return value;
    }
};

namespace detail
{

/* All at system scope: the other side is the host or another GPU. Naming the global space spares
 * an atomic the wait for the answer to whether its address was one. */

__device__ inline word load(const word *from)
{
    word value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

__device__ inline word load_acquire(const word *from)
{
    word value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

__device__ inline unsigned load(const unsigned *from)
{
    unsigned value;
    asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
    return value;
}

__device__ inline void store(word *to, word value)
{
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

__device__ inline void store(unsigned *to, unsigned value)
{
    asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(to), "r"(value) : "memory");
}

__device__ inline void add_one(word *to)
{
    asm volatile("red.relaxed.sys.global.add.u64 [%0], 1;" ::"l"(to) : "memory");
}

/* The compiler would put the add of an `if` behind a taken branch. */
__device__ inline void add_one_if(bool condition, word *to)
{
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0;"
                 "  @p red.relaxed.sys.global.add.u64 [%0], 1; }" ::"l"(to),
                 "r"((unsigned)condition)
                 : "memory");
}

/* The compiler shares a plain add among the warp, and so waits for its result on the spot. The
 * limit, which is never reached, keeps this from being one. */
__device__ inline unsigned fetch_and_increment(unsigned *count)
{
    unsigned before;
    asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], 0xfffffffe;"
                 : "=r"(before)
                 : "l"(count)
                 : "memory");
    return before;
}

__device__ inline word fetch_and_increment(word *count)
{
    word before;
    asm volatile("atom.relaxed.gpu.global.add.u64 %0, [%1], 1;"
                 : "=l"(before)
                 : "l"(count)
                 : "memory");
    return before;
}

__device__ inline void increment(unsigned *count)
{
    asm volatile("red.relaxed.gpu.global.inc.u32 [%0], 0xfffffffe;" ::"l"(count) : "memory");
}

__device__ inline void decrement(unsigned *count)
{
    asm volatile("red.relaxed.gpu.global.dec.u32 [%0], 0xffffffff;" ::"l"(count) : "memory");
}

/* Covers this thread's earlier writes, and those of threads that a barrier has ordered before it.
 */
__device__ inline void fence()
{
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}

__device__ inline word clock()
{
    word nanos;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos)::"memory");
    return nanos;
}

/* Plain loads: the read-only cache would not see what this kernel has just written. */
template <class Unit, class Team>
__device__ inline void copy_units(Team team, char *to, const char *from, word count)
{
    Unit *out = reinterpret_cast<Unit *>(to);
    const Unit *in = reinterpret_cast<const Unit *>(from);
    const word step = team.size();
    word at = team.index();
#pragma unroll 1
    for (; at + 3 * step < count; at += 4 * step) {
        Unit a = in[at], b = in[at + step], c = in[at + 2 * step], d = in[at + 3 * step];
        out[at] = a;
        out[at + step] = b;
        out[at + 2 * step] = c;
        out[at + 3 * step] = d;
    }
#pragma unroll 1
    for (; at < count; at += step)
        out[at] = in[at];
}

template <class Team>
__device__ inline void copy_bytes(Team team, char *to, const char *from, word first, word end)
{
#pragma unroll 1
    for (word at = first + team.index(); at < end; at += team.size())
        to[at] = from[at];
}

template <class Team> __device__ inline void copy(Team team, char *to, const char *from, word bytes)
{
    const word skew = reinterpret_cast<word>(to) ^ reinterpret_cast<word>(from);
    const word unit = skew % 16 == 0 ? 16 : skew % 4 == 0 ? 4 : 1;
    const word to_align = (0 - reinterpret_cast<word>(to)) & (unit - 1);
    const word head = to_align < bytes ? to_align : bytes;
    const word body = (bytes - head) & ~(unit - 1);
    copy_bytes(team, to, from, 0, head);
    if (unit == 16)
        copy_units<uint4>(team, to + head, from + head, body / 16);
    else if (unit == 4)
        copy_units<unsigned>(team, to + head, from + head, body / 4);
    else
        copy_units<char>(team, to, from, body);
    copy_bytes(team, to, from, head + body, bytes);
}

} // namespace detail
} // namespace belay

#endif
