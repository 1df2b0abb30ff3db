/* The inner loops of a reduction: one set for each instruction set, all from reduce_template.h. */
#pragma once

#include "coll/reduce.h"

#define REDUCE_BLOCK ((size_t)128)

/* An average's floats are multiplied by this before they are summed. */
static inline double average_scale(unsigned ranks)
{
    double scale = 1;

    for (unsigned power = 1; power < ranks; power *= 2)
        scale /= 2;
    return scale;
}

typedef struct reduce_kernels {
    /* Does the job's bytes from `begin` to `end`, which are a whole number of blocks apart. It
     * takes no wide buffer, scalar, 8-bit float or average of integers. If the job streams, its
     * first destination is aligned to a block at `begin`. */
    void (*combine)(const reduction *job, size_t begin, size_t end);
    /* From floats to their accumulators and back. The count is a multiple of REDUCE_BLOCK. */
    void (*widen)(belay_dtype dtype, const void *from, void *to, size_t count, double factor);
    void (*narrow)(belay_dtype dtype, const void *from, void *to, size_t count, double divisor);
} reduce_kernels;

extern const reduce_kernels reduce_portable_kernels;
#ifdef __x86_64__
extern const reduce_kernels reduce_avx2_kernels;
extern const reduce_kernels reduce_avx512_kernels;
#endif

/* For what `combine` does not take, but for a scalar. */
void reduce_in_stages(const reduce_kernels *kernels, const reduction *job);
