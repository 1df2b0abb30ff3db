/* Seeded inputs for a reduction, and its result by the plainest means. It shares no code with the
 * library. Pure functions; an element is its bits, in the low end of a uint64_t. */
#pragma once

#include <belay.h>
#include <stdbool.h>

#define REFERENCE_DTYPES (BELAY_F8E5M2 + 1)
#define REFERENCE_OPS (BELAY_PREMUL_SUM + 1)

typedef struct reduction {
    belay_dtype dtype;
    belay_redop op;
    size_t count;
    uint64_t seed;
} reduction;

/* Among floats, a few are always NaN, infinite, zero of either sign, subnormal or huge. */
typedef enum input_style {
    INPUT_ANY_BITS,
    INPUT_ROUNDING, /* floats round and cancel, so that the order of ranks shows */
    INPUT_EXACT     /* the accumulator holds every partial result, so that it does not */
} input_style;

size_t reference_bytes(belay_dtype dtype);
const char *reference_dtype_name(belay_dtype dtype);
const char *reference_op_name(belay_redop op);

uint64_t reference_input(const reduction *what, input_style style, int rank, size_t index);
/* The rank's factor in a pre-multiplied sum. */
uint64_t reference_scalar(belay_dtype dtype, int rank);
/* Combined in rank order. */
uint64_t reference_result(const reduction *what, input_style style, int ranks, size_t index);
/* The same bits, or both NaN. */
bool reference_matches(belay_dtype dtype, uint64_t a, uint64_t b);

/* The next number of a seeded sequence. */
uint64_t random_next(uint64_t *state);
