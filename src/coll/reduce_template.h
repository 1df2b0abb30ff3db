/* The reduction loop for every type and operator, in the compiler's generic vectors. A file for
 * each instruction set includes it once, through convert_template.h, having defined VECTOR_BYTES,
 * TARGET (a function attribute) and KERNELS (the table's name), and then supplies the four
 * functions declared below. */
#pragma once

#include "coll/reduce_kernel.h"

/* The type and the operator are constants wherever these land, so their switches fold away. */
#define INLINE static inline __attribute__((always_inline)) TARGET
#define VECTOR_OF(type) __typeof__(type) __attribute__((vector_size(VECTOR_BYTES)))

typedef VECTOR_OF(uint8_t) unsigned_1;
typedef VECTOR_OF(uint16_t) unsigned_2;
typedef VECTOR_OF(uint32_t) unsigned_4;
typedef VECTOR_OF(uint64_t) unsigned_8;

/* Raw bits. Casts between vectors keep the bits, and a comparison sets all of a lane or none. */
typedef unsigned_4 vector;

/* The accumulators: two vectors of elements, or one vector of 16-bit floats once widened. */
typedef struct vector_pair {
    vector first;
    vector second;
} vector_pair;

/* The lanes keep their order. The only NaN that is narrowed is the canonical one. */
INLINE vector_pair widen_f16(vector halves);
INLINE vector narrow_f16(vector_pair floats);
INLINE void stream(void *aligned, vector bits);
/* Orders streamed stores before all later ones. */
INLINE void end_streaming(void);

INLINE vector choose(vector mask, vector if_set, vector if_clear)
{
    return (mask & if_set) | (~mask & if_clear);
}

/* Integers add and multiply unsigned, to wrap. Max and min blank out the loser and merge the bits:
 * with a tie that orders the zeros, and a NaN survives min's OR though not max's AND. */
#define DEFINE_ARITHMETIC(constant, name, bytes, accumulator, average, is_float)                   \
    typedef VECTOR_OF(accumulator) name##_lanes;                                                   \
                                                                                                   \
    INLINE vector combine_##name(belay_redop redop, vector x, vector y)                            \
    {                                                                                              \
        name##_lanes a = (name##_lanes)x;                                                          \
        name##_lanes b = (name##_lanes)y;                                                          \
        unsigned_##bytes u = (unsigned_##bytes)x;                                                  \
        unsigned_##bytes v = (unsigned_##bytes)y;                                                  \
                                                                                                   \
        if (redop == BELAY_MIN)                                                                    \
            return (x & ~(vector)(b < a)) | (y & ~(vector)(a < b));                                \
        if (redop == BELAY_MAX)                                                                    \
            return ((x | (vector)(a < b)) & (y | (vector)(b < a))) |                               \
                   ((is_float) ? ~(vector)((a <= b) | (b < a)) : (vector){0});                     \
        if (redop == BELAY_PROD)                                                                   \
            return (is_float) ? (vector)(a * b) : (vector)(u * v);                                 \
        return (is_float) ? (vector)(a + b) : (vector)(u + v);                                     \
    }
DTYPE_TABLE(DEFINE_ARITHMETIC)

INLINE vector combine(belay_dtype dtype, belay_redop redop, vector x, vector y)
{
#define COMBINE_CASE(constant, name, ...)                                                          \
    case constant:                                                                                 \
        return combine_##name(redop, x, y);

    switch (dtype) {
        DTYPE_TABLE(COMBINE_CASE)
    default:
        return x;
    }
}

/* Gives `result`, but the canonical NaN wherever `total` is a NaN. Which NaN comes out of an
 * instruction depends on the processor and on the order of operands, which the compiler may swap.
 */
#define DEFINE_SETTLE(name, accumulator, integer)                                                  \
    INLINE vector settle_##name(vector total, vector result)                                       \
    {                                                                                              \
        vector is_number = (vector)((name##_lanes)total <= (accumulator)__builtin_inf());          \
        return choose(is_number, result, (vector)(~(integer){0} >> 1));                            \
    }
DEFINE_SETTLE(f32, float, unsigned_4)
DEFINE_SETTLE(f64, double, unsigned_8)

INLINE vector_pair widen_bf16(vector halves)
{
    return (vector_pair){halves << 16, halves & 0xffff0000u};
}

/* Leaves the result in each lane's upper half. */
INLINE vector round_to_bf16(vector bits)
{
    return settle_f32(bits, bits + 0x7fffu + ((bits >> 16) & 1u));
}

INLINE vector narrow_bf16(vector_pair floats)
{
    return (round_to_bf16(floats.first) >> 16) | (round_to_bf16(floats.second) & 0xffff0000u);
}

INLINE bool is_widened(belay_dtype dtype)
{
    return dtype == BELAY_F16 || dtype == BELAY_BF16;
}

INLINE vector multiply(belay_dtype dtype, vector x, double factor)
{
    if (dtype == BELAY_F64)
        return (vector)((f64_lanes)x * factor);
    return (vector)((f32_lanes)x * (float)factor);
}

INLINE vector divide(belay_dtype dtype, vector x, double divisor)
{
    if (dtype == BELAY_F64)
        return (vector)((f64_lanes)x / divisor);
    return (vector)((f32_lanes)x / (float)divisor);
}

INLINE vector settle(belay_dtype dtype, vector x)
{
    if (dtype == BELAY_F64)
        return settle_f64(x, x);
    return dtype == BELAY_F32 || dtype == BELAY_F16 ? settle_f32(x, x) : x;
}

/* From accumulators to elements. Those of 16 bits fill only the first vector. */
INLINE vector_pair finish(belay_dtype dtype, belay_redop redop, vector_pair total, double divisor)
{
    if (redop == BELAY_AVG)
        total = (vector_pair){divide(dtype, total.first, divisor),
                              divide(dtype, total.second, divisor)};
    if (dtype == BELAY_BF16)
        return (vector_pair){.first = narrow_bf16(total)};

    total = (vector_pair){settle(dtype, total.first), settle(dtype, total.second)};
    return dtype == BELAY_F16 ? (vector_pair){.first = narrow_f16(total)} : total;
}

typedef vector loose_vector __attribute__((aligned(1), may_alias));

INLINE vector_pair load(belay_dtype dtype, const void *buffer, size_t offset)
{
    const loose_vector *from = (const loose_vector *)((const char *)buffer + offset);

    if (dtype == BELAY_F16)
        return widen_f16(from[0]);
    if (dtype == BELAY_BF16)
        return widen_bf16(from[0]);
    return (vector_pair){from[0], from[1]};
}

INLINE vector_pair load_term(belay_dtype dtype, belay_redop redop, const void *buffer,
                             size_t offset, double scale)
{
    vector_pair term = load(dtype, buffer, offset);

    if (redop != BELAY_AVG)
        return term;
    return (vector_pair){multiply(dtype, term.first, scale), multiply(dtype, term.second, scale)};
}

INLINE void store(belay_dtype dtype, void *buffer, size_t offset, vector_pair bits, bool streams)
{
    loose_vector *to = (loose_vector *)((char *)buffer + offset);

    if (streams) {
        stream(to, bits.first);
        if (!is_widened(dtype))
            stream(to + 1, bits.second);
        return;
    }
    to[0] = bits.first;
    if (!is_widened(dtype))
        to[1] = bits.second;
}

#define PREFETCH_BYTES 4096

/* Every source is read at an offset before any destination is written there, which makes it safe in
 * place. */
INLINE void run(belay_dtype dtype, belay_redop redop, const reduction *shared, size_t begin,
                size_t end)
{
    const reduction job = *shared; /* a copy, which the stores cannot alias */
    const size_t stride = is_widened(dtype) ? sizeof(vector) : sizeof(vector_pair);
    const double scale = redop == BELAY_AVG ? average_scale(job.ranks) : 1;

    for (size_t offset = begin; offset < end; offset += stride) {
        /* A page ahead, where the processor's own prefetcher does not go. */
        for (unsigned i = 0; i < job.source_count && offset + PREFETCH_BYTES < end; i++)
            for (size_t line = 0; line < stride; line += 64)
                __builtin_prefetch((const char *)job.sources[i] + offset + PREFETCH_BYTES + line, 0,
                                   2);

        vector_pair total = load_term(dtype, redop, job.sources[0], offset, scale);
        for (unsigned i = 1; i < job.source_count; i++) {
            vector_pair next = load_term(dtype, redop, job.sources[i], offset, scale);
            total.first = combine(dtype, redop, total.first, next.first);
            total.second = combine(dtype, redop, total.second, next.second);
        }

        total = finish(dtype, redop, total, job.ranks * scale);
        store(dtype, job.destinations[0], offset, total, job.streams);
        for (unsigned i = 1; i < job.destination_count; i++)
            store(dtype, job.destinations[i], offset, total, false);
    }
    if (job.streams)
        end_streaming();
}

#define REDOP_CASE(constant, name)                                                                 \
    case constant:                                                                                 \
        if ((constant) != BELAY_PREMUL_SUM && ((constant) != BELAY_AVG || can_average))            \
            run(dtype, constant, job, begin, end);                                                 \
        return;

#define DEFINE_KERNEL(constant, name, bytes, accumulator, average, is_float)                       \
    static TARGET void reduce_##name(const reduction *job, size_t begin, size_t end)               \
    {                                                                                              \
        const belay_dtype dtype = constant;                                                        \
        const bool can_average = is_float;                                                         \
                                                                                                   \
        if (dtype == BELAY_F8E4M3 || dtype == BELAY_F8E5M2)                                        \
            return;                                                                                \
        switch (job->redop == BELAY_PREMUL_SUM ? BELAY_SUM : job->redop) {                         \
            REDOP_TABLE(REDOP_CASE)                                                                \
        default:                                                                                   \
            return;                                                                                \
        }                                                                                          \
    }
DTYPE_TABLE(DEFINE_KERNEL)

static void combine_blocks(const reduction *job, size_t begin, size_t end)
{
#define KERNEL_ENTRY(constant, name, ...) [constant] = reduce_##name,
    static __typeof__(combine_blocks) *const by_type[DTYPE_COUNT] = {DTYPE_TABLE(KERNEL_ENTRY)};

    by_type[job->dtype](job, begin, end);
}
