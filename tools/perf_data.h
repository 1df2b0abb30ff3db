/* The types and operators of belay perf, its inputs, and the results that they must give. The
 * reference shares no code with the library. Pure functions. */
#pragma once

#include <belay.h>
#include <stdbool.h>

typedef struct perf_type {
    belay_dtype dtype;
    const char *name; /* as nccl-tests spells it */
    const char *short_name;
    const char *long_name;
    size_t bytes;
} perf_type;

typedef struct perf_redop {
    belay_redop redop;
    const char *name; /* as nccl-tests spells it */
    const char *long_name;
} perf_redop;

#define PERF_TYPE_COUNT 12
#define PERF_REDOP_COUNT 6
/* Indexed by belay_dtype and belay_redop. */
extern const perf_type perf_types[PERF_TYPE_COUNT];
extern const perf_redop perf_redops[PERF_REDOP_COUNT];

/* The inputs of all ranks. Each has segments of `count` elements, and no two segments are alike. */
typedef struct perf_data {
    const perf_type *type;
    const perf_redop *redop;
    size_t count;
    int ranks;
    unsigned seed; /* another seed gives other data, so that a stale result is wrong */
} perf_data;

/* Stands for the reduction over all ranks. */
#define PERF_ALL_RANKS (-1)

typedef struct perf_segment {
    int rank;
    int index;
} perf_segment;

void perf_fill(const perf_data *data, perf_segment segment, void *elements);
/* How many elements differ, in any bit, from that segment. */
uint64_t perf_count_wrong(const perf_data *data, perf_segment segment, const void *elements);
/* A rank's factor in a pre-multiplied sum: one element, at the start of the result. */
uint64_t perf_scalar(const perf_data *data, int rank);
