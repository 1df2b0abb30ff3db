#include "perf_data.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

/* The data repeats, which makes large buffers quick to fill and check. The period is a prime, so
 * that a chunk in the wrong place still shows. */
#define PERIOD ((size_t)8191)

const perf_type perf_types[PERF_TYPE_COUNT] = {
    {BELAY_I8, "int8", "i8", "char", 1, false},
    {BELAY_U8, "uint8", "u8", "uchar", 1, false},
    {BELAY_I32, "int32", "i32", "int", 4, false},
    {BELAY_U32, "uint32", "u32", "uint", 4, false},
    {BELAY_I64, "int64", "i64", "long", 8, false},
    {BELAY_U64, "uint64", "u64", "ulong", 8, false},
    {BELAY_F16, "half", "f16", "float16", 2, true},
    {BELAY_F32, "float", "f32", "float32", 4, true},
    {BELAY_F64, "double", "f64", "float64", 8, true},
    {BELAY_BF16, "bfloat16", "bf16", "bfloat", 2, true},
};

const perf_redop perf_redops[PERF_REDOP_COUNT] = {
    {BELAY_SUM, "sum"}, {BELAY_PROD, "prod"}, {BELAY_MAX, "max"},
    {BELAY_MIN, "min"}, {BELAY_AVG, "avg"},
};

static uint32_t scramble(uint32_t bits)
{
    bits = (bits ^ (bits >> 16)) * 0x9e3779b1U;
    bits = (bits ^ (bits >> 15)) * 0x85ebca77U;
    return bits ^ (bits >> 13);
}

/* Small whole numbers: every type holds them, and no sum or product is rounded on the way. */
static uint64_t input_at(const perf_case *test, int rank, size_t index)
{
    uint32_t place = scramble(scramble(test->seed) + (uint32_t)index);
    uint32_t noise = scramble(place + (uint32_t)rank);
    if (test->redop->redop != BELAY_PROD)
        return 1 + noise % (uint32_t)MAX(2, MIN(61, 256 / test->ranks));
    /* At most three ranks give a factor other than 1, so that a half cannot overflow. */
    bool gives_factor = ((uint64_t)place + (uint64_t)rank) % (uint64_t)test->ranks < 3;
    return gives_factor ? 2 + noise % 5 : 1;
}

static uint64_t combine(belay_redop redop, uint64_t left, uint64_t right)
{
    switch (redop) {
    case BELAY_PROD:
        return left * right;
    case BELAY_MAX:
        return MAX(left, right);
    case BELAY_MIN:
        return MIN(left, right);
    default:
        return left + right;
    }
}

/* The bits of the nearest 16-bit float, ties to even, for a value of at least 1. */
static uint16_t narrow(double value, int fraction_bits, int bias)
{
    int exponent = ilogb(value);
    long significand = lrint(ldexp(value, fraction_bits - exponent));
    /* The significand's leading bit, and a carry out of it, add to the exponent. */
    return (uint16_t)(((long)(exponent + bias - 1) << fraction_bits) + significand);
}

static void store(const perf_type *type, uint64_t whole, int divisor, unsigned char *element)
{
    double value = (double)whole / divisor;
    union {
        uint64_t integer; /* little-endian, so a narrow type takes its first bytes and wraps */
        uint16_t f16;
        float f32;
        double f64;
    } as = {.integer = whole};

    if (type->dtype == BELAY_F16)
        as.f16 = narrow((float)value, 10, 15);
    else if (type->dtype == BELAY_BF16)
        as.f16 = narrow((float)value, 7, 127);
    else if (type->dtype == BELAY_F32)
        as.f32 = (float)value;
    else if (type->dtype == BELAY_F64)
        as.f64 = value;
    memcpy(element, &as, type->bytes);
}

void perf_fill_input(const perf_case *test, int rank, void *elements)
{
    unsigned char *bytes = elements;
    size_t width = test->type->bytes;
    for (size_t i = 0; i < MIN(test->count, PERIOD); i++)
        store(test->type, input_at(test, rank, i), 1, bytes + i * width);
    for (size_t i = PERIOD; i < test->count; i += PERIOD)
        memcpy(bytes + i * width, bytes, MIN(test->count - i, PERIOD) * width);
}

uint64_t perf_count_wrong_reductions(const perf_case *test, const void *elements)
{
    unsigned char expected[PERIOD * sizeof(uint64_t)];
    size_t width = test->type->bytes;
    belay_redop redop = test->redop->redop;
    for (size_t i = 0; i < MIN(test->count, PERIOD); i++) {
        uint64_t result = input_at(test, 0, i);
        for (int rank = 1; rank < test->ranks; rank++)
            result = combine(redop, result, input_at(test, rank, i));
        store(test->type, result, redop == BELAY_AVG ? test->ranks : 1, expected + i * width);
    }

    uint64_t wrong = 0;
    for (size_t start = 0; start < test->count; start += PERIOD) {
        const unsigned char *actual = (const unsigned char *)elements + start * width;
        size_t length = MIN(test->count - start, PERIOD) * width;
        if (memcmp(actual, expected, length) == 0)
            continue;
        for (size_t at = 0; at < length; at += width)
            wrong += memcmp(actual + at, expected + at, width) != 0;
    }
    return wrong;
}
