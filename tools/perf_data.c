#include "perf_data.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

/* The data repeats, which makes large buffers quick to fill and check. The period is a prime, so
 * that a chunk in the wrong place still shows. */
#define PERIOD ((size_t)8191)

const perf_type perf_types[PERF_TYPE_COUNT] = {
    {BELAY_I8, "int8", "i8", "char", 1},
    {BELAY_U8, "uint8", "u8", "uchar", 1},
    {BELAY_I32, "int32", "i32", "int", 4},
    {BELAY_U32, "uint32", "u32", "uint", 4},
    {BELAY_I64, "int64", "i64", "long", 8},
    {BELAY_U64, "uint64", "u64", "ulong", 8},
    {BELAY_F16, "half", "f16", "float16", 2},
    {BELAY_F32, "float", "f32", "float32", 4},
    {BELAY_F64, "double", "f64", "float64", 8},
    {BELAY_BF16, "bfloat16", "bf16", "bfloat", 2},
    {BELAY_F8E4M3, "f8e4m3", "f8e4m3", "fp8_e4m3", 1},
    {BELAY_F8E5M2, "f8e5m2", "f8e5m2", "fp8_e5m2", 1},
};

const perf_redop perf_redops[PERF_REDOP_COUNT] = {
    {BELAY_SUM, "sum", "sum"},     {BELAY_PROD, "prod", "product"},
    {BELAY_MAX, "max", "maximum"}, {BELAY_MIN, "min", "minimum"},
    {BELAY_AVG, "avg", "average"}, {BELAY_PREMUL_SUM, "mulsum", "premul_sum"},
};

static uint32_t scramble(uint32_t bits)
{
    bits = (bits ^ (bits >> 16)) * 0x9e3779b1U;
    bits = (bits ^ (bits >> 15)) * 0x85ebca77U;
    return bits ^ (bits >> 13);
}

/* Small whole numbers: the type holds them, and no sum or product is rounded on the way. */
static uint64_t input_at(const perf_data *data, perf_segment segment, size_t index)
{
    uint32_t start = scramble(scramble(data->seed) + (uint32_t)segment.index);
    uint32_t place = scramble(start + (uint32_t)index);
    uint32_t noise = scramble(place + (uint32_t)segment.rank);
    if (data->redop->redop != BELAY_PROD) {
        int most = data->type->bytes == 1 ? 8 : 61;
        return 1 + noise % (uint32_t)MAX(2, MIN(most, 256 / data->ranks));
    }
    /* At most three ranks give a factor other than 1, so that no float can overflow. */
    bool gives_factor = ((uint64_t)place + (uint64_t)segment.rank) % (uint64_t)data->ranks < 3;
    return gives_factor ? 2 + noise % 5 : 1;
}

static uint64_t factor_of(const perf_data *data, int rank)
{
    return data->redop->redop == BELAY_PREMUL_SUM && rank % 2 ? 2 : 1;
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

/* The bits of the nearest narrow float, ties to even, for a value of at least 1. */
static uint64_t narrow(double value, int fraction_bits, int bias)
{
    int exponent = ilogb(value);
    long significand = lrint(ldexp(value, fraction_bits - exponent));
    /* The significand's leading bit, and a carry out of it, add to the exponent. */
    return (uint64_t)(((long)(exponent + bias - 1) << fraction_bits) + significand);
}

/* The bits of whole / divisor. A narrow type takes the low ones, so integers wrap. */
static uint64_t encode(belay_dtype dtype, uint64_t whole, int divisor)
{
    double wide = (double)whole / divisor;
    float value = (float)wide;
    uint64_t bits = 0;
    switch (dtype) {
    case BELAY_F8E4M3:
        return narrow(value, 3, 7);
    case BELAY_F8E5M2:
        return narrow(value, 2, 15);
    case BELAY_F16:
        return narrow(value, 10, 15);
    case BELAY_BF16:
        return narrow(value, 7, 127);
    case BELAY_F32:
        memcpy(&bits, &value, sizeof value);
        return bits;
    case BELAY_F64:
        memcpy(&bits, &wide, sizeof wide);
        return bits;
    default:
        return whole / (uint64_t)divisor;
    }
}

static uint64_t element_at(const perf_data *data, perf_segment segment, size_t index)
{
    if (segment.rank != PERF_ALL_RANKS)
        return encode(data->type->dtype, input_at(data, segment, index), 1);

    belay_redop redop = data->redop->redop;
    uint64_t result = 0;
    for (segment.rank = 0; segment.rank < data->ranks; segment.rank++) {
        uint64_t input = input_at(data, segment, index) * factor_of(data, segment.rank);
        result = segment.rank ? combine(redop, result, input) : input;
    }
    return encode(data->type->dtype, result, redop == BELAY_AVG ? data->ranks : 1);
}

static void fill_first_period(const perf_data *data, perf_segment segment, unsigned char *bytes)
{
    for (size_t i = 0; i < MIN(data->count, PERIOD); i++) {
        uint64_t bits = element_at(data, segment, i); /* little-endian */
        memcpy(bytes + i * data->type->bytes, &bits, data->type->bytes);
    }
}

void perf_fill(const perf_data *data, perf_segment segment, void *elements)
{
    unsigned char *bytes = elements;
    size_t width = data->type->bytes;
    fill_first_period(data, segment, bytes);
    for (size_t i = PERIOD; i < data->count; i += PERIOD)
        memcpy(bytes + i * width, bytes, MIN(data->count - i, PERIOD) * width);
}

uint64_t perf_count_wrong(const perf_data *data, perf_segment segment, const void *elements)
{
    unsigned char expected[PERIOD * sizeof(uint64_t)];
    size_t width = data->type->bytes;
    fill_first_period(data, segment, expected);

    uint64_t wrong = 0;
    for (size_t start = 0; start < data->count; start += PERIOD) {
        const unsigned char *actual = (const unsigned char *)elements + start * width;
        size_t length = MIN(data->count - start, PERIOD) * width;
        if (memcmp(actual, expected, length) == 0)
            continue;
        for (size_t at = 0; at < length; at += width)
            wrong += memcmp(actual + at, expected + at, width) != 0;
    }
    return wrong;
}

uint64_t perf_scalar(const perf_data *data, int rank)
{
    return encode(data->type->dtype, factor_of(data, rank), 1);
}
