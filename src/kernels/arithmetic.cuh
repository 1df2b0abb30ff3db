/* The reduction rule of util/dtype.h, on a few elements that one thread holds in registers. */
#pragma once

#include <cuda/std/type_traits>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "util/dtype.h"

/* How a type is stored; by default, as it is accumulated. */
template <belay_dtype Type, class Accumulator> struct storage {
    using type = Accumulator;
};
template <> struct storage<BELAY_F16, float> {
    using type = __half;
};
template <> struct storage<BELAY_BF16, float> {
    using type = __nv_bfloat16;
};

template <belay_dtype Type, class Accumulator> struct element {
    using stored = typename storage<Type, Accumulator>::type;
    using wide = Accumulator;
};

template <belay_redop Op, class W> __device__ inline W combine(W a, W b)
{
    constexpr bool is_extreme = Op == BELAY_MAX || Op == BELAY_MIN;
    if constexpr (cuda::std::is_integral_v<W> && is_extreme) {
        return (a > b) == (Op == BELAY_MAX) ? a : b;
    } else if constexpr (cuda::std::is_integral_v<W>) {
        using Wrapping = cuda::std::make_unsigned_t<W>;
        return W(Op == BELAY_SUM ? Wrapping(a) + Wrapping(b) : Wrapping(a) * Wrapping(b));
    } else if constexpr (is_extreme) {
        /* The GPU's max and min order the zeros, but would drop a NaN. */
        if (a != a || b != b)
            return a + b;
        return Op == BELAY_MAX ? fmax(a, b) : fmin(a, b);
    } else {
        return Op == BELAY_SUM ? a + b : a * b;
    }
}

/* The running result for the elements in one `Bits`, which is any type that a load can fill. */
template <class Element, class Bits> struct accumulator {
    using stored = typename Element::stored;
    using wide = typename Element::wide;
    static constexpr int count = sizeof(Bits) / sizeof(stored);

    wide values[count];

    __device__ void start(const Bits &bits)
    {
        stored in[count];
        memcpy(in, &bits, sizeof bits);
#pragma unroll
        for (int i = 0; i < count; i++)
            values[i] = wide(in[i]);
    }

    template <belay_redop Op> __device__ void add_as(const accumulator &other)
    {
#pragma unroll
        for (int i = 0; i < count; i++)
            values[i] = combine<Op>(values[i], other.values[i]);
    }

    __device__ void add(int redop, const Bits &bits)
    {
        accumulator other;
        other.start(bits);
        if (redop == BELAY_SUM || redop == BELAY_AVG)
            add_as<BELAY_SUM>(other);
        else if (redop == BELAY_PROD)
            add_as<BELAY_PROD>(other);
        else if (redop == BELAY_MAX)
            add_as<BELAY_MAX>(other);
        else
            add_as<BELAY_MIN>(other);
    }

    __device__ Bits finish(int redop, int ranks)
    {
        if constexpr (!cuda::std::is_integral_v<wide>) {
            if (redop == BELAY_AVG) {
#pragma unroll
                for (int i = 0; i < count; i++)
                    values[i] /= wide(ranks);
            }
        }
        stored out[count];
#pragma unroll
        for (int i = 0; i < count; i++)
            out[i] = stored(values[i]);
        Bits bits;
        memcpy(&bits, out, sizeof bits);
        return bits;
    }
};

/* The unsigned integer as wide as one element. */
template <class Element, size_t Bytes = sizeof(typename Element::stored)>
using element_bits = cuda::std::conditional_t<
    Bytes == 1, uint8_t,
    cuda::std::conditional_t<Bytes == 2, uint16_t,
                             cuda::std::conditional_t<Bytes == 4, uint32_t, uint64_t>>>;
