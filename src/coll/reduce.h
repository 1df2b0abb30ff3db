/* Combines several buffers into several others in one pass, by the rule in util/dtype.h. Any
 * thread.
 *
 * The bits do not depend on the instruction set, on alignment, or on the thread's rounding and
 * flush-to-zero modes. A result that is NaN has a clear sign and every other bit set. A single
 * source is copied as it is. */
#pragma once

#include "util/dtype.h"

#define REDUCE_PORTS_MAX 64

/* Best last. */
typedef enum reduce_isa {
    REDUCE_PORTABLE,
    REDUCE_AVX2,
    REDUCE_AVX512,
    REDUCE_ISA_COUNT
} reduce_isa;

/* Buffers may have any alignment. A destination may equal a source, but not overlap it otherwise.
 */
typedef struct reduction {
    belay_dtype dtype;
    belay_redop redop; /* an average divides by source_count, and is for floating point only */
    size_t bytes;      /* of each buffer: a whole number of elements */
    const void *const *sources;
    void *const *destinations;
    unsigned source_count;      /* 1 to REDUCE_PORTS_MAX */
    unsigned destination_count; /* likewise */
    /* A hint that the first destination will not be read soon, and should bypass the cache. */
    bool streams;
} reduction;

bool reduce_isa_is_usable(reduce_isa isa);
reduce_isa reduce_best_isa(void);

void reduce(reduce_isa isa, const reduction *job);
