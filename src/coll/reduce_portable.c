/* Reductions for any processor: 16-byte vectors, and f16 converted by hand. */

#define VECTOR_BYTES 16
#define TARGET
#define KERNELS reduce_portable_kernels
#include "coll/convert_template.h"

#define F16_INFINITY 0x7c00u
#define F16_NAN 0x7fffu

static inline vector f32_to_f16(vector bits)
{
    vector magnitude = bits & ~F32_SIGN;
    vector beyond = ((vector)(bits == F32_NAN) & F16_NAN) | F16_INFINITY;

    return choose(is_below(magnitude, power_of_two(16)), shrink(F16_FORMAT, magnitude), beyond) |
           ((bits & F32_SIGN) >> 16);
}

INLINE vector_pair widen_f16(vector halves)
{
    const char *from = (const char *)&halves;

    return (vector_pair){expand(F16_FORMAT, load_halves(from)),
                         expand(F16_FORMAT, load_halves(from + sizeof halves / 2))};
}

INLINE vector narrow_f16(vector_pair floats)
{
    vector halves;

    store_halves(&halves, f32_to_f16(floats.first));
    store_halves((char *)&halves + sizeof halves / 2, f32_to_f16(floats.second));
    return halves;
}

INLINE void stream(void *aligned, vector bits)
{
    *(loose_vector *)aligned = bits;
}

INLINE void end_streaming(void)
{
}
