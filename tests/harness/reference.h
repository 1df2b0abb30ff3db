/* Seeded inputs for an allreduce, and its result by the plainest means. It shares no code with the
 * library. Pure functions; an element is its bits, in the low end of a uint64_t. */
#pragma once

#include <belay.h>
#include <stdbool.h>

#define REFERENCE_DTYPES (BELAY_BF16 + 1)

typedef struct reduction {
    belay_dtype dtype;
    belay_redop op;
    size_t count;
    uint64_t seed;
} reduction;

size_t reference_bytes(belay_dtype dtype);
bool reference_is_float(belay_dtype dtype);
const char *reference_dtype_name(belay_dtype dtype);
const char *reference_op_name(belay_redop op);

/* Floats round and cancel, so that the order of ranks shows. A few are NaN, infinite, zero of
 * either sign, subnormal or huge. */
uint64_t reference_input(const reduction *what, int rank, size_t index);
uint64_t reference_result(const reduction *what, int ranks, size_t index);
/* The same bits, or both NaN. */
bool reference_matches(belay_dtype dtype, uint64_t a, uint64_t b);

/* The next number of a seeded sequence. */
uint64_t random_next(uint64_t *state);
