/* The reduction rule of util/dtype.h, on the 16-byte vector that one thread holds in registers. */
#pragma once

#include <cuda/std/type_traits>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "kernels/work.h"
#include "util/dtype.h"

template <belay_dtype Type> struct dtype_row;
#define ROW(constant, name, bytes, accumulator, average, is_float)                                 \
    template <> struct dtype_row<constant> {                                                       \
        using wide = accumulator;                                                                  \
        using wide_average = average;                                                              \
    };
DTYPE_TABLE(ROW)
#undef ROW

/* How a type is stored; by default, as it is accumulated. */
template <belay_dtype Type> struct storage {
    using type = typename dtype_row<Type>::wide;
};
#define STORED_AS(constant, stored)                                                                \
    template <> struct storage<constant> {                                                         \
        using type = stored;                                                                       \
    }
STORED_AS(BELAY_F16, __half);
STORED_AS(BELAY_BF16, __nv_bfloat16);
STORED_AS(BELAY_F8E4M3, __nv_fp8_e4m3);
STORED_AS(BELAY_F8E5M2, __nv_fp8_e5m2);
#undef STORED_AS

/* In place of an operator: whichever the signature names, but an integer average. */
constexpr int any_redop = -1;

template <belay_redop Op, class W> __device__ inline W combine(W a, W b)
{
    constexpr bool is_float = cuda::std::is_floating_point_v<W>;
    if constexpr (Op == BELAY_MAX || Op == BELAY_MIN) {
        if constexpr (!is_float)
            return (a > b) == (Op == BELAY_MAX) ? a : b;
        else /* The GPU's max and min order the zeros, but would drop a NaN. */
            return a != a || b != b ? a + b : Op == BELAY_MAX ? fmax(a, b) : fmin(a, b);
    } else if constexpr (is_float) {
        return Op == BELAY_SUM ? a + b : a * b;
    } else {
        using Wrapping = cuda::std::make_unsigned_t<W>;
        return W(Op == BELAY_SUM ? Wrapping(a) + Wrapping(b) : Wrapping(a) * Wrapping(b));
    }
}

template <class W> __device__ __noinline__ W divide(W sum, W divisor)
{
    return sum / divisor;
}

/* What a reduction needs to know beyond its types. */
struct reduction {
    int redop;
    int ranks;
    bool wraps;

    /* 2^-k in util/dtype.h. */
    __device__ float average_scale() const
    {
        return __int_as_float((127 - (32 - __clz(ranks - 1))) << 23);
    }
};

__device__ inline reduction reduction_of(const op_signature &signature, int ranks)
{
    return {int(signature.redop), ranks, signature.wraps != 0};
}

/* The running result for the elements of one vector. */
template <belay_dtype Type, int Op> struct accumulator {
    using stored = typename storage<Type>::type;
    using wide = cuda::std::conditional_t<Op == BELAY_AVG, typename dtype_row<Type>::wide_average,
                                          typename dtype_row<Type>::wide>;
    static constexpr bool is_float = cuda::std::is_floating_point_v<wide>;
    static constexpr int count = sizeof(uint4) / sizeof(stored);
    static constexpr int widening = sizeof(wide) / sizeof(stored);

    wide values[count];

    __device__ static int redop_of(reduction rule)
    {
        return Op == any_redop ? rule.redop : Op;
    }

    __device__ static accumulator widen(uint4 bits)
    {
        stored in[count];
        memcpy(in, &bits, sizeof bits);
        accumulator out;
#pragma unroll
        for (int i = 0; i < count; i++)
            out.values[i] = wide(in[i]);
        return out;
    }

    __device__ uint4 narrow() const
    {
        stored out[count];
#pragma unroll
        for (int i = 0; i < count; i++)
            out[i] = stored(cuda::std::is_same_v<wide, double> && values[i] != values[i]
                                ? wide(__longlong_as_double(INT64_MAX))
                                : values[i]);
        uint4 bits;
        memcpy(&bits, out, sizeof bits);
        return bits;
    }

    __device__ static accumulator of_input(reduction rule, uint4 bits)
    {
        accumulator out = widen(bits);
        if constexpr (is_float) {
            if (redop_of(rule) == BELAY_AVG) {
#pragma unroll
                for (int i = 0; i < count; i++)
                    out.values[i] *= rule.average_scale();
            }
        }
        return out;
    }

    template <belay_redop As> __device__ void add_as(const accumulator &other)
    {
#pragma unroll
        for (int i = 0; i < count; i++)
            values[i] = combine<As>(values[i], other.values[i]);
    }

    __device__ void add(reduction rule, const accumulator &other)
    {
        if (redop_of(rule) == BELAY_PROD)
            add_as<BELAY_PROD>(other);
        else if (redop_of(rule) == BELAY_MAX)
            add_as<BELAY_MAX>(other);
        else if (redop_of(rule) == BELAY_MIN)
            add_as<BELAY_MIN>(other);
        else
            add_as<BELAY_SUM>(other);
    }

    /* One rank's input after another. */
    __device__ void take(reduction rule, bool is_first, uint4 bits)
    {
        if (is_first)
            *this = of_input(rule, bits);
        else
            add(rule, of_input(rule, bits));
    }

    __device__ static wide dividend(reduction rule, wide sum)
    {
        if constexpr (is_float)
            return sum;
        else
            return rule.wraps ? wide(stored(sum)) : sum;
    }

    __device__ uint4 finish(reduction rule)
    {
        if constexpr (is_float || Op == BELAY_AVG) {
            wide divisor = is_float ? wide(rule.ranks * rule.average_scale()) : wide(rule.ranks);
            if (redop_of(rule) == BELAY_AVG && divisor != wide(1)) {
#pragma unroll
                for (int i = 0; i < count; i++)
                    values[i] = divide(dividend(rule, values[i]), divisor);
            }
        }
        return narrow();
    }
};

/* Calls run(accumulator<...>{}) with the types for this signature. */
template <class Run> __device__ inline auto with_accumulator(const op_signature &signature, Run run)
{
    const int redop = signature.redop;
    switch (signature.dtype) {
    default:
#define GENERAL(constant, name, bytes, wide, average, is_float)                                    \
    case constant:                                                                                 \
        if constexpr (!is_float)                                                                   \
            if (redop == BELAY_AVG)                                                                \
                return run(accumulator<constant, BELAY_AVG>{});                                    \
        return run(accumulator<constant, any_redop>{});
        DTYPE_TABLE(GENERAL)
#undef GENERAL
    }
}

template <belay_dtype Type> __device__ inline uint4 multiply(uint4 bits, const void *scalar)
{
    using total = accumulator<Type, any_redop>;
    typename total::wide factor(*static_cast<const typename total::stored *>(scalar));
    total product = total::widen(bits);
#pragma unroll
    for (int i = 0; i < total::count; i++)
        product.values[i] = combine<BELAY_PROD>(product.values[i], factor);
    return product.narrow();
}

/* What a pre-multiplied sum does to this rank's input. */
__device__ __noinline__ uint4 premultiply(const collective_work &work, uint4 bits)
{
    const void *scalar = work.device_scalar ? work.device_scalar : &work.scalar;
    switch (work.signature.dtype) {
    default:
#define CASE(constant, ...)                                                                        \
    case constant:                                                                                 \
        return multiply<constant>(bits, scalar);
        DTYPE_TABLE(CASE)
#undef CASE
    }
}
