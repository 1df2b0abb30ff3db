/* The inner loops of a reduction: one set for each instruction set, all from reduce_template.h. */
#pragma once

#include "coll/reduce.h"

#define REDUCE_BLOCK ((size_t)128)

/* Does the job's bytes from `begin` to `end`, which are a whole number of blocks apart. If the job
 * streams, its first destination is aligned to a block at `begin`. */
typedef void reduce_kernel(const reduction *job, size_t begin, size_t end);

extern reduce_kernel *const reduce_portable_kernels[DTYPE_COUNT];
#ifdef __x86_64__
extern reduce_kernel *const reduce_avx2_kernels[DTYPE_COUNT];
extern reduce_kernel *const reduce_avx512_kernels[DTYPE_COUNT];
#endif
