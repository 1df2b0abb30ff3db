/* Reductions for x86 processors with AVX2 and F16C. */

#include "coll/reduce_kernel.h"

#ifdef __x86_64__

#include <immintrin.h>

#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,f16c")))
#define KERNELS reduce_avx2_kernels
#include "coll/convert_template.h"

INLINE vector_pair widen_f16(vector halves)
{
    __m128i low = _mm256_castsi256_si128((__m256i)halves);
    __m128i high = _mm256_extracti128_si256((__m256i)halves, 1);

    return (vector_pair){(vector)_mm256_cvtph_ps(low), (vector)_mm256_cvtph_ps(high)};
}

INLINE vector narrow_f16(vector_pair floats)
{
    __m128i low = _mm256_cvtps_ph((__m256)floats.first, _MM_FROUND_TO_NEAREST_INT);
    __m128i high = _mm256_cvtps_ph((__m256)floats.second, _MM_FROUND_TO_NEAREST_INT);

    return (vector)_mm256_inserti128_si256(_mm256_castsi128_si256(low), high, 1);
}

INLINE void stream(void *aligned, vector bits)
{
    _mm256_stream_si256(aligned, (__m256i)bits);
}

INLINE void end_streaming(void)
{
    _mm_sfence();
}

#endif
