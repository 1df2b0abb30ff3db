#include "coll/reduce.h"

#include <string.h>

#include "coll/reduce_kernel.h"

/* The application may have told its thread to flush subnormals, to round another way or to trap.
 * Any thread may make a pass, so a reduction runs in the default mode and then puts that back. */
#ifdef __x86_64__

#include <cpuid.h>
#include <xmmintrin.h>

typedef unsigned float_mode;

static bool is_default_mode(float_mode mode)
{
    return (mode & ~(unsigned)_MM_EXCEPT_MASK) == _MM_MASK_MASK;
}

/* Not by fenv.h, which also saves the x87 state and takes longer than a small reduction. */
static void enter_default_mode(float_mode *saved)
{
    *saved = _mm_getcsr();
    if (!is_default_mode(*saved))
        _mm_setcsr(_MM_MASK_MASK);
}

static void restore_mode(const float_mode *saved)
{
    if (!is_default_mode(*saved))
        _mm_setcsr(*saved);
}

static bool has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;

    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

bool reduce_isa_is_usable(reduce_isa isa)
{
    if (isa == REDUCE_AVX512)
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq");
    if (isa == REDUCE_AVX2)
        return __builtin_cpu_supports("avx2") && has_f16c();
    return isa == REDUCE_PORTABLE;
}

#else

#include <fenv.h>

typedef fenv_t float_mode;

static void enter_default_mode(float_mode *saved)
{
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
}

static void restore_mode(const float_mode *saved)
{
    fesetenv(saved);
}

bool reduce_isa_is_usable(reduce_isa isa)
{
    return isa == REDUCE_PORTABLE;
}

#endif

static const reduce_kernels *const kernels_for[REDUCE_ISA_COUNT] = {
    [REDUCE_PORTABLE] = &reduce_portable_kernels,
#ifdef __x86_64__
    [REDUCE_AVX2] = &reduce_avx2_kernels,
    [REDUCE_AVX512] = &reduce_avx512_kernels,
#endif
};

reduce_isa reduce_best_isa(void)
{
    reduce_isa isa = REDUCE_ISA_COUNT - 1;

    while (!reduce_isa_is_usable(isa))
        isa--;
    return isa;
}

/* Less than a block goes through padded copies, so that no kernel needs a scalar twin. */
static void reduce_fragment(const reduce_kernels *kernels, const reduction *job, size_t begin,
                            size_t end)
{
    if (begin == end)
        return;

    _Alignas(64) char padded[REDUCE_PORTS_MAX][REDUCE_BLOCK];
    const void *sources[REDUCE_PORTS_MAX];
    for (unsigned i = 0; i < job->source_count; i++) {
        /* A copy of a constant size is a few moves, where a memset becomes a slow string store. */
        static const char zeros[REDUCE_BLOCK];
        memcpy(padded[i], zeros, REDUCE_BLOCK);
        memcpy(padded[i], (const char *)job->sources[i] + begin, end - begin);
        sources[i] = padded[i];
    }

    void *result = padded[0];
    reduction block = *job;
    block.sources = sources;
    block.destinations = &result;
    block.destination_count = 1;
    block.streams = false;
    kernels->combine(&block, 0, REDUCE_BLOCK);

    for (unsigned i = 0; i < job->destination_count; i++)
        memcpy((char *)job->destinations[i] + begin, result, end - begin);
}

static void reduce_all(const reduce_kernels *kernels, reduction job)
{
    size_t begin = 0;

    if (job.streams) {
        size_t to_boundary = -(uintptr_t)job.destinations[0] % REDUCE_BLOCK;
        job.streams = to_boundary < job.bytes && to_boundary % dtype_bytes(job.dtype) == 0;
        begin = job.streams ? to_boundary : 0;
    }
    size_t end = job.bytes - (job.bytes - begin) % REDUCE_BLOCK;

    reduce_fragment(kernels, &job, 0, begin);
    if (begin < end)
        kernels->combine(&job, begin, end);
    reduce_fragment(kernels, &job, end, job.bytes);
}

static void copy(const reduce_kernels *kernels, const reduction *job)
{
    if (job->streams && job->destinations[0] != job->sources[0]) {
        reduction of_bytes = *job;
        of_bytes.dtype = BELAY_U8;
        of_bytes.redop = BELAY_SUM;
        reduce_all(kernels, of_bytes);
        return;
    }
    for (unsigned i = 0; i < job->destination_count; i++)
        if (job->destinations[i] != job->sources[0])
            memcpy(job->destinations[i], job->sources[0], job->bytes);
}

static bool has_wide_buffers(const reduction *job)
{
    return job->wide_sources || job->has_wide_destinations;
}

static bool is_copy(const reduction *job)
{
    return job->source_count == 1 && !has_wide_buffers(job);
}

static bool needs_stages(const reduction *job)
{
    if (job->dtype == BELAY_F8E4M3 || job->dtype == BELAY_F8E5M2)
        return true;
    if (job->redop == BELAY_AVG)
        return has_wide_buffers(job) || !dtype_is_float(job->dtype);
    return has_wide_buffers(job) && dtype_widening(job->dtype, job->redop) > 1;
}

static void reduce_unscaled(const reduce_kernels *kernels, const reduction *job)
{
    if (is_copy(job))
        copy(kernels, job);
    else if (needs_stages(job))
        reduce_in_stages(kernels, job);
    else
        reduce_all(kernels, *job);
}

/* A tile at a time, the scaled source is replaced by its product with the scalar. */
static void reduce_scaled(const reduce_kernels *kernels, const reduction *job)
{
    _Alignas(64) char scalars[2048];
    _Alignas(64) char products[sizeof scalars];
    const void *sources[REDUCE_PORTS_MAX];
    void *destinations[REDUCE_PORTS_MAX];
    size_t widening = dtype_widening(job->dtype, job->redop);
    size_t element = dtype_bytes(job->dtype);

    memcpy(scalars, job->scalar, element);
    for (size_t filled = element; filled < sizeof scalars && filled < job->bytes; filled *= 2)
        memcpy(scalars + filled, scalars, filled);

    reduction tile = *job;
    tile.sources = sources;
    tile.destinations = destinations;
    tile.streams = false;
    for (size_t done = 0; done < job->bytes; done += tile.bytes) {
        tile.bytes = job->bytes - done < sizeof scalars ? job->bytes - done : sizeof scalars;
        for (unsigned i = 0; i < tile.source_count; i++)
            sources[i] =
                (const char *)job->sources[i] + done * (job->wide_sources >> i & 1 ? widening : 1);
        for (unsigned i = 0; i < tile.destination_count; i++)
            destinations[i] =
                (char *)job->destinations[i] + done * (job->has_wide_destinations ? widening : 1);

        reduction product = {
            .dtype = job->dtype,
            .redop = BELAY_PROD,
            .bytes = tile.bytes,
            .sources = (const void *[]){sources[job->scaled_source], scalars},
            .destinations = (void *[]){products},
            .source_count = 2,
            .destination_count = 1,
        };
        reduce_unscaled(kernels, &product);
        sources[job->scaled_source] = products;
        reduce_unscaled(kernels, &tile);
    }
}

void reduce(reduce_isa isa, const reduction *job)
{
    if (job->bytes == 0)
        return;
    if (is_copy(job) && !job->scalar) {
        copy(kernels_for[isa], job);
        return;
    }

    float_mode saved;
    enter_default_mode(&saved);
    if (job->scalar)
        reduce_scaled(kernels_for[isa], job);
    else
        reduce_unscaled(kernels_for[isa], job);
    restore_mode(&saved);
}
