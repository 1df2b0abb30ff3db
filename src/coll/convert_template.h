/* Turns floats into their accumulators and back, in the compiler's generic vectors. It completes
 * reduce_template.h, and is included in the same way. */
#pragma once

#include <string.h>

#include "coll/reduce_template.h"

#define LANES (sizeof(vector) / sizeof(float))
#define F32_SIGN 0x80000000u
#define F32_INFINITY 0x7f800000u
#define F32_NAN 0x7fffffffu

/* One for each lane of a vector. */
typedef uint16_t half_lanes __attribute__((vector_size(LANES * 2)));
typedef uint8_t byte_lanes __attribute__((vector_size(LANES)));

INLINE vector load_halves(const void *from)
{
    half_lanes halves;

    memcpy(&halves, from, sizeof halves);
    return __builtin_convertvector(halves, vector);
}

INLINE void store_halves(void *to, vector lanes)
{
    half_lanes halves = __builtin_convertvector(lanes, half_lanes);

    memcpy(to, &halves, sizeof halves);
}

/* By way of halves: in one leap, gcc goes lane by lane. */
INLINE vector load_bytes(const void *from)
{
    byte_lanes bytes;

    memcpy(&bytes, from, sizeof bytes);
    return __builtin_convertvector(__builtin_convertvector(bytes, half_lanes), vector);
}

INLINE void store_bytes(void *to, vector lanes)
{
    byte_lanes bytes =
        __builtin_convertvector(__builtin_convertvector(lanes, half_lanes), byte_lanes);

    memcpy(to, &bytes, sizeof bytes);
}

/* ---- Floats with a smaller range than an f32's ---- */

typedef struct small_float {
    int bits;
    int fraction_bits;
    int bias;
    uint32_t largest; /* finite; past it comes an infinity, if any, and then NaNs */
} small_float;

#define F16_FORMAT ((small_float){16, 10, 15, 0x7bff})
#define E4M3_FORMAT ((small_float){8, 3, 7, 0x7e})
#define E5M2_FORMAT ((small_float){8, 2, 15, 0x7b})

/* As the bits of an f32. */
INLINE uint32_t power_of_two(int exponent)
{
    return (uint32_t)(127 + exponent) << 23;
}

/* For values without a sign, where a signed comparison is the cheaper one. */
INLINE vector is_below(vector magnitude, uint32_t limit)
{
    return (vector)((i32_lanes)magnitude < (int32_t)limit);
}

INLINE vector expand(small_float format, vector bits)
{
    vector magnitude = bits & ((1u << (format.bits - 1)) - 1);
    vector shifted = magnitude << (23 - format.fraction_bits);
    vector least_normal = (vector){0} + power_of_two(1 - format.bias);
    /* Lend it a leading one and subtract that again: the processor normalises what is left. */
    vector subnormal = (vector)((f32_lanes)(shifted + least_normal) - (f32_lanes)least_normal);
    vector normal = shifted + power_of_two(-format.bias);
    vector value = choose(is_below(magnitude, 1u << format.fraction_bits), subnormal, normal);

    /* With the exponent's bits all set, the fraction tells an infinity from a NaN. */
    value |= ~is_below(magnitude, format.largest + 1) & F32_INFINITY;
    return value | ((bits << (32 - format.bits)) & F32_SIGN);
}

/* Rounds a finite f32 that has no sign. What is too large comes out above format.largest. */
INLINE vector shrink(small_float format, vector magnitude)
{
    int dropped = 23 - format.fraction_bits;
    vector is_odd = (magnitude >> dropped) & 1u;
    vector normal =
        (magnitude - power_of_two(-format.bias) + ((1u << (dropped - 1)) - 1) + is_odd) >> dropped;
    /* Its last place is that of a subnormal, so the addition does the rounding. */
    vector anchor = (vector){0} + power_of_two(1 - format.bias + dropped);
    vector subnormal = (vector)((f32_lanes)magnitude + (f32_lanes)anchor) - anchor;

    return choose(is_below(magnitude, power_of_two(1 - format.bias)), subnormal, normal);
}

INLINE vector saturate_to_byte(small_float format, vector bits)
{
    vector magnitude = bits & ~F32_SIGN;
    vector rounded = shrink(format, magnitude);
    vector finite =
        choose(is_below(rounded, format.largest), rounded, (vector){0} + format.largest);

    return choose(is_below(magnitude, F32_INFINITY + 1), finite | ((bits & F32_SIGN) >> 24),
                  (vector){0} + 0x7fu);
}

/* ---- The loops ---- */

INLINE size_t bytes_per_pair(belay_dtype dtype)
{
    if (dtype == BELAY_F8E4M3 || dtype == BELAY_F8E5M2)
        return 2 * LANES;
    return is_widened(dtype) ? sizeof(vector) : sizeof(vector_pair);
}

INLINE small_float byte_format(belay_dtype dtype)
{
    return dtype == BELAY_F8E4M3 ? E4M3_FORMAT : E5M2_FORMAT;
}

/* Unlike load and store, these two keep the lanes in order: other processors will read them. */
INLINE vector_pair read_in_order(belay_dtype dtype, const char *from)
{
    if (dtype == BELAY_BF16)
        return (vector_pair){load_halves(from) << 16, load_halves(from + 2 * LANES) << 16};
    if (dtype == BELAY_F8E4M3 || dtype == BELAY_F8E5M2)
        return (vector_pair){expand(byte_format(dtype), load_bytes(from)),
                             expand(byte_format(dtype), load_bytes(from + LANES))};
    return load(dtype, from, 0);
}

INLINE void write_in_order(belay_dtype dtype, char *to, vector_pair total)
{
    if (dtype == BELAY_BF16) {
        store_halves(to, round_to_bf16(total.first) >> 16);
        store_halves(to + 2 * LANES, round_to_bf16(total.second) >> 16);
    } else if (dtype == BELAY_F8E4M3 || dtype == BELAY_F8E5M2) {
        store_bytes(to, saturate_to_byte(byte_format(dtype), total.first));
        store_bytes(to + LANES, saturate_to_byte(byte_format(dtype), total.second));
    } else {
        store(dtype, to, 0, finish(dtype, BELAY_SUM, total, 1), false);
    }
}

INLINE size_t pairs_in(belay_dtype dtype, size_t count)
{
    return count / (dtype == BELAY_F64 ? LANES : 2 * LANES);
}

INLINE void widen_as(belay_dtype dtype, const char *from, char *to, size_t count, double factor)
{
    for (size_t i = 0; i < pairs_in(dtype, count); i++) {
        vector_pair value = read_in_order(dtype, from + i * bytes_per_pair(dtype));
        if (factor != 1)
            value = (vector_pair){multiply(dtype, value.first, factor),
                                  multiply(dtype, value.second, factor)};
        store(BELAY_F32, to, i * sizeof value, value, false);
    }
}

INLINE void narrow_as(belay_dtype dtype, const char *from, char *to, size_t count, double divisor)
{
    for (size_t i = 0; i < pairs_in(dtype, count); i++) {
        vector_pair total = load(BELAY_F32, from, i * sizeof total);
        if (divisor != 1)
            total = (vector_pair){divide(dtype, total.first, divisor),
                                  divide(dtype, total.second, divisor)};
        write_in_order(dtype, to + i * bytes_per_pair(dtype), total);
    }
}

static TARGET void widen(belay_dtype dtype, const void *from, void *to, size_t count, double factor)
{
#define WIDEN_CASE(constant, name, bytes, accumulator, average, is_float)                          \
    if ((is_float) && dtype == (constant))                                                         \
        widen_as(constant, from, to, count, factor);
    DTYPE_TABLE(WIDEN_CASE)
}

static TARGET void narrow(belay_dtype dtype, const void *from, void *to, size_t count,
                          double divisor)
{
#define NARROW_CASE(constant, name, bytes, accumulator, average, is_float)                         \
    if ((is_float) && dtype == (constant))                                                         \
        narrow_as(constant, from, to, count, divisor);
    DTYPE_TABLE(NARROW_CASE)
}

const reduce_kernels KERNELS = {combine_blocks, widen, narrow};
