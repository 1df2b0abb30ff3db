/* The element types and operators: one table each, for the host and the device code.
 *
 * Ranks are combined in the accumulator type, in an order that the schedule fixes, with one
 * rounding (to nearest even) at the end; 8-bit floats then saturate to their largest finite value.
 * Integers wrap. Max and min give NaN if any input is NaN, and order -0 below +0.
 *
 * An average cannot overflow on the way. Integers are summed in a wider type, and the division
 * truncates. Each float is first multiplied by 2^-k, where 2^k is the least power of two that is no
 * less than the number of ranks n, and the sum is divided by n * 2^-k.
 *
 * A pre-multiplied sum multiplies each input by its rank's scalar, in the accumulator type, rounds
 * that to the element type, and goes on as a sum. */
#pragma once

#include <belay.h>
#include <stdbool.h>

/* X(constant, name, bytes, accumulator, accumulator of an average, is floating point) */
#define DTYPE_TABLE(X)                                                                             \
    X(BELAY_I8, i8, 1, int8_t, int32_t, false)                                                     \
    X(BELAY_U8, u8, 1, uint8_t, uint32_t, false)                                                   \
    X(BELAY_I32, i32, 4, int32_t, int64_t, false)                                                  \
    X(BELAY_U32, u32, 4, uint32_t, uint64_t, false)                                                \
    X(BELAY_I64, i64, 8, int64_t, __int128_t, false)                                               \
    X(BELAY_U64, u64, 8, uint64_t, __uint128_t, false)                                             \
    X(BELAY_F16, f16, 2, float, float, true)                                                       \
    X(BELAY_F32, f32, 4, float, float, true)                                                       \
    X(BELAY_F64, f64, 8, double, double, true)                                                     \
    X(BELAY_BF16, bf16, 2, float, float, true)                                                     \
    X(BELAY_F8E4M3, f8e4m3, 1, float, float, true)                                                 \
    X(BELAY_F8E5M2, f8e5m2, 1, float, float, true)

/* X(constant, name) */
#define REDOP_TABLE(X)                                                                             \
    X(BELAY_SUM, sum)                                                                              \
    X(BELAY_PROD, prod)                                                                            \
    X(BELAY_MAX, max)                                                                              \
    X(BELAY_MIN, min)                                                                              \
    X(BELAY_AVG, avg)                                                                              \
    X(BELAY_PREMUL_SUM, premul_sum)

#define DTYPE_COUNT (BELAY_F8E5M2 + 1)
#define REDOP_COUNT (BELAY_PREMUL_SUM + 1)

/* For a value outside the tables: 0, false and "?". */
size_t dtype_bytes(belay_dtype dtype);
bool dtype_is_float(belay_dtype dtype);
/* How many times larger than an element its accumulator is: 1, 2 or 4. */
unsigned dtype_widening(belay_dtype dtype, belay_redop redop);
const char *dtype_name(belay_dtype dtype);
const char *redop_name(belay_redop redop);
