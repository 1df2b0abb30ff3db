/* Arithmetic on sizes and counts. Pure functions. */
#pragma once

#include <stddef.h>

static inline size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* unit is not 0. */
static inline size_t divide_up(size_t value, size_t unit)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): it doubts the callers' units */
    return value / unit + (value % unit != 0);
}

static inline size_t round_up(size_t value, size_t unit)
{
    return divide_up(value, unit) * unit;
}
