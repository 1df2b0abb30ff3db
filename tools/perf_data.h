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
    bool is_float;
} perf_type;

typedef struct perf_redop {
    belay_redop redop;
    const char *name;
} perf_redop;

#define PERF_TYPE_COUNT 10
#define PERF_REDOP_COUNT 5
/* Indexed by belay_dtype and belay_redop. */
extern const perf_type perf_types[PERF_TYPE_COUNT];
extern const perf_redop perf_redops[PERF_REDOP_COUNT];

/* One line of the table. */
typedef struct perf_case {
    const perf_type *type;
    const perf_redop *redop;
    size_t count;
    int ranks;
    unsigned seed; /* another seed gives other data, so that a stale result is wrong */
} perf_case;

void perf_fill_input(const perf_case *test, int rank, void *elements);
/* How many elements differ, in any bit, from the reduction of all ranks' inputs. */
uint64_t perf_count_wrong_reductions(const perf_case *test, const void *elements);
