/* Combines several buffers into several others in one pass, by the rule in util/dtype.h. Any
 * thread.
 *
 * The bits do not depend on the instruction set, on alignment, or on the thread's rounding and
 * flush-to-zero modes. A result that is NaN has a clear sign and every other bit set. A single
 * narrow source that is not scaled is copied to narrow destinations as it is. */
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
    belay_redop redop;
    size_t bytes; /* of each narrow buffer: a whole number of elements */
    const void *const *sources;
    void *const *destinations;
    unsigned source_count;      /* 1 to REDUCE_PORTS_MAX */
    unsigned destination_count; /* likewise */
    unsigned ranks;             /* what an average divides by */
    bool wraps;                 /* an average of integers cuts its sum to the element first */
    /* Wide buffers hold accumulators, as in schedule.h. */
    uint64_t wide_sources; /* a bit for each */
    bool has_wide_destinations;
    /* Unless NULL: one element, by which `scaled_source` is multiplied first. */
    const void *scalar;
    unsigned scaled_source;
    /* A hint that the first destination will not be read soon, and should bypass the cache. */
    bool streams;
} reduction;

bool reduce_isa_is_usable(reduce_isa isa);
reduce_isa reduce_best_isa(void);

void reduce(reduce_isa isa, const reduction *job);
