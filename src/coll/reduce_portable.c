/* Reductions for any processor: 16-byte vectors, and f16 converted by hand. */

#define VECTOR_BYTES 16
#define TARGET
#define KERNELS reduce_portable_kernels
#include "coll/reduce_template.h"

/* As the bits of an f32. */
#define F16_REBIAS ((127u - 15) << 23)
#define F16_LEAST_NORMAL ((127u - 14) << 23)
#define F16_OVERFLOW ((127u + 16) << 23)
#define CANONICAL_NAN 0x7fffffffu
#define ONE_HALF ((127u - 1) << 23)

#define F16_INFINITY 0x7c00u
#define F16_NAN 0x7fffu
#define DROPPED_BITS 13

/* For values without a sign, where a signed comparison is the cheaper one. */
INLINE vector is_below(vector magnitude, uint32_t limit)
{
    return (vector)((i32_lanes)magnitude < (int32_t)limit);
}

/* Reads each lane's lower half. */
static inline vector f16_to_f32(vector half)
{
    vector magnitude = half & 0x7fffu;
    vector shifted = magnitude << DROPPED_BITS;
    vector normal = shifted + F16_REBIAS + (~is_below(magnitude, F16_INFINITY) & F16_REBIAS);
    /* Lend it a leading one and subtract that again: the processor normalises what is left. */
    vector subnormal = (vector)((f32_lanes)(shifted + F16_LEAST_NORMAL) - 0x1p-14f);

    return choose(is_below(magnitude, 0x400u), subnormal, normal) | ((half & 0x8000u) << 16);
}

static inline vector f32_to_f16(vector bits)
{
    vector magnitude = bits & 0x7fffffffu;
    vector is_odd = (magnitude >> DROPPED_BITS) & 1u;
    vector normal = (magnitude - F16_REBIAS + 0xfffu + is_odd) >> DROPPED_BITS;
    /* The last place of 0.5 is that of a subnormal f16, so the addition does the rounding. */
    vector subnormal = (vector)((f32_lanes)magnitude + 0.5f) - ONE_HALF;
    vector finite = choose(is_below(magnitude, F16_LEAST_NORMAL), subnormal, normal);
    vector beyond = ((vector)(bits == CANONICAL_NAN) & F16_NAN) | F16_INFINITY;

    return choose(is_below(magnitude, F16_OVERFLOW), finite, beyond) | ((bits >> 16) & 0x8000u);
}

INLINE vector_pair widen_f16(vector halves)
{
    return (vector_pair){f16_to_f32(halves), f16_to_f32(halves >> 16)};
}

INLINE vector narrow_f16(vector_pair floats)
{
    return f32_to_f16(floats.first) | (f32_to_f16(floats.second) << 16);
}

INLINE void stream(void *aligned, vector bits)
{
    *(loose_vector *)aligned = bits;
}

INLINE void end_streaming(void)
{
}
