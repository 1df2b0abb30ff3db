/* The element types and operators: one table each, for the host and the device code.
 *
 * Ranks are combined in rank order, in the accumulator type, with one rounding (to nearest even)
 * at the end. Integers wrap. An average is the sum divided by the number of ranks. Max and min give
 * NaN if any input is NaN, and order -0 below +0. */
#pragma once

#include <belay.h>
#include <stdbool.h>

/* X(constant, name, bytes, accumulator type, is floating point) */
#define DTYPE_TABLE(X)                                                                             \
    X(BELAY_I8, i8, 1, int8_t, false)                                                              \
    X(BELAY_U8, u8, 1, uint8_t, false)                                                             \
    X(BELAY_I32, i32, 4, int32_t, false)                                                           \
    X(BELAY_U32, u32, 4, uint32_t, false)                                                          \
    X(BELAY_I64, i64, 8, int64_t, false)                                                           \
    X(BELAY_U64, u64, 8, uint64_t, false)                                                          \
    X(BELAY_F16, f16, 2, float, true)                                                              \
    X(BELAY_F32, f32, 4, float, true)                                                              \
    X(BELAY_F64, f64, 8, double, true)                                                             \
    X(BELAY_BF16, bf16, 2, float, true)

/* X(constant, name) */
#define REDOP_TABLE(X)                                                                             \
    X(BELAY_SUM, sum)                                                                              \
    X(BELAY_PROD, prod)                                                                            \
    X(BELAY_MAX, max)                                                                              \
    X(BELAY_MIN, min)                                                                              \
    X(BELAY_AVG, avg)

#define DTYPE_COUNT (BELAY_BF16 + 1)
#define REDOP_COUNT (BELAY_AVG + 1)

/* For a value outside the tables: 0, false and "?". */
size_t dtype_bytes(belay_dtype dtype);
bool dtype_is_float(belay_dtype dtype);
const char *dtype_name(belay_dtype dtype);
const char *redop_name(belay_redop redop);
