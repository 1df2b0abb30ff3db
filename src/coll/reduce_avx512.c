/* Reductions for x86 processors with AVX-512 F, BW and DQ. */

#include "coll/reduce_kernel.h"

#ifdef __x86_64__

#include <immintrin.h>

#define VECTOR_BYTES 64
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq")))
#define KERNELS reduce_avx512_kernels
#include "coll/convert_template.h"

INLINE vector_pair widen_f16(vector halves)
{
    __m256i low = _mm512_castsi512_si256((__m512i)halves);
    __m256i high = _mm512_extracti64x4_epi64((__m512i)halves, 1);

    return (vector_pair){(vector)_mm512_cvtph_ps(low), (vector)_mm512_cvtph_ps(high)};
}

INLINE vector narrow_f16(vector_pair floats)
{
    __m256i low = _mm512_cvtps_ph((__m512)floats.first, _MM_FROUND_TO_NEAREST_INT);
    __m256i high = _mm512_cvtps_ph((__m512)floats.second, _MM_FROUND_TO_NEAREST_INT);

    return (vector)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

INLINE void stream(void *aligned, vector bits)
{
    _mm512_stream_si512(aligned, (__m512i)bits);
}

INLINE void end_streaming(void)
{
    _mm_sfence();
}

#endif
