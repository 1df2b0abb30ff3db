#include "harness/reference.h"

#include <math.h>
#include <string.h>

static const struct format {
    const char *name;
    int bits;
    bool is_signed;
    int fraction_bits; /* 0 for an integer */
} formats[REFERENCE_DTYPES] = {
    [BELAY_I8] = {"i8", 8, true, 0},     [BELAY_U8] = {"u8", 8, false, 0},
    [BELAY_I32] = {"i32", 32, true, 0},  [BELAY_U32] = {"u32", 32, false, 0},
    [BELAY_I64] = {"i64", 64, true, 0},  [BELAY_U64] = {"u64", 64, false, 0},
    [BELAY_F16] = {"f16", 16, true, 10}, [BELAY_F32] = {"f32", 32, true, 23},
    [BELAY_F64] = {"f64", 64, true, 52}, [BELAY_BF16] = {"bf16", 16, true, 7},
};
typedef struct format format;

size_t reference_bytes(belay_dtype dtype)
{
    return (size_t)formats[dtype].bits / 8;
}

bool reference_is_float(belay_dtype dtype)
{
    return formats[dtype].fraction_bits != 0;
}

const char *reference_dtype_name(belay_dtype dtype)
{
    return formats[dtype].name;
}

const char *reference_op_name(belay_redop op)
{
    static const char *const names[] = {"sum", "prod", "max", "min", "avg"};
    return names[op];
}

static uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

uint64_t random_next(uint64_t *state)
{
    *state += 0x9e3779b97f4a7c15u;
    return scramble(*state);
}

static uint64_t low_bits(int count)
{
    return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

static uint64_t sign_bit(format f)
{
    return low_bits(f.bits) ^ low_bits(f.bits - 1);
}

static uint64_t infinity_bits(format f)
{
    return low_bits(f.bits - 1) ^ low_bits(f.fraction_bits);
}

static int exponent_bias(format f)
{
    return (int)low_bits(f.bits - f.fraction_bits - 2);
}

/* `column` is the same on every rank, so that all may give zeros, or all subnormals. */
static uint64_t float_input(format f, uint64_t column, uint64_t noise)
{
    uint64_t sign = noise & sign_bit(f);
    uint64_t fraction = noise & low_bits(f.fraction_bits);
    uint64_t choice = scramble(noise);
    switch (column % 64) {
    case 0:
        return sign;
    case 1:
        return sign | fraction;
    case 2:
        return sign | (infinity_bits(f) - 1 - fraction);
    case 3:
        if (choice % 4 == 0)
            return sign | infinity_bits(f) | (choice & 4 ? fraction : 0);
        break;
    default:
        break;
    }
    uint64_t exponent = (uint64_t)exponent_bias(f) - 4 + (choice >> 8) % 8;
    return sign | exponent << f.fraction_bits | fraction;
}

uint64_t reference_input(const reduction *what, int rank, size_t index)
{
    format f = formats[what->dtype];
    uint64_t column = scramble(what->seed * 0x9e3779b97f4a7c15u + index + 1);
    uint64_t noise = scramble(column + (uint64_t)rank + 1);
    if (f.fraction_bits)
        return float_input(f, column, noise);
    /* Even factors would soon make every product 0. */
    return (noise | (what->op == BELAY_PROD)) & low_bits(f.bits);
}

static double decode(format f, uint64_t bits)
{
    if (f.bits == 64) {
        double wide;
        memcpy(&wide, &bits, sizeof wide);
        return wide;
    }
    if (exponent_bias(f) == 127) {
        uint32_t padded = (uint32_t)(bits << (32 - f.bits));
        float single;
        memcpy(&single, &padded, sizeof single);
        return single;
    }
    uint64_t fraction = bits & 0x3ff;
    uint64_t exponent = bits >> 10 & 0x1f;
    double size = (double)(exponent ? (fraction + 0x400) << (exponent - 1) : fraction) * 0x1p-24;
    if (exponent == 0x1f)
        size = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -size : size;
}

/* Rounds to nearest, ties to even. */
static uint64_t encode(format f, double value)
{
    if (f.bits == 64) {
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);
        return bits;
    }
    if (f.bits == 32) {
        float single = (float)value;
        uint32_t bits;
        memcpy(&bits, &single, sizeof bits);
        return bits;
    }
    uint64_t sign = signbit(value) ? sign_bit(f) : 0;
    if (!isfinite(value))
        return sign | infinity_bits(f) | (isnan(value) ? 1 : 0);

    int least = 1 - exponent_bias(f);
    int exponent = value != 0 && ilogb(value) > least ? ilogb(value) : least;
    uint64_t steps = (uint64_t)rint(ldexp(fabs(value), f.fraction_bits - exponent));
    /* The leading one of `steps` carries into the exponent's field. */
    uint64_t bits = ((uint64_t)(exponent - least) << f.fraction_bits) + steps;
    return sign | (bits < infinity_bits(f) ? bits : infinity_bits(f));
}

static double combine_floats(belay_redop op, double a, double b)
{
    if (op == BELAY_SUM || op == BELAY_AVG)
        return a + b;
    if (op == BELAY_PROD)
        return a * b;
    if (isnan(a) || isnan(b))
        return NAN;
    bool a_is_less = a == b ? signbit(a) != 0 : a < b;
    return a_is_less == (op == BELAY_MIN) ? a : b;
}

/* A double has over twice a float's digits, so rounding its sum, product or quotient to a float
 * gives just what float arithmetic would. */
static double to_accumulator(format f, double value)
{
    return f.bits == 64 ? value : (float)value;
}

static uint64_t float_result(const reduction *what, int ranks, size_t index)
{
    format f = formats[what->dtype];
    double total = decode(f, reference_input(what, 0, index));
    for (int rank = 1; rank < ranks; rank++) {
        double next = decode(f, reference_input(what, rank, index));
        total = to_accumulator(f, combine_floats(what->op, total, next));
    }
    return encode(f, what->op == BELAY_AVG ? to_accumulator(f, total / ranks) : total);
}

static uint64_t combine_integers(format f, belay_redop op, uint64_t a, uint64_t b)
{
    if (op == BELAY_SUM || op == BELAY_PROD)
        return (op == BELAY_SUM ? a + b : a * b) & low_bits(f.bits);
    uint64_t flip = f.is_signed ? sign_bit(f) : 0;
    return ((a ^ flip) < (b ^ flip)) == (op == BELAY_MIN) ? a : b;
}

uint64_t reference_result(const reduction *what, int ranks, size_t index)
{
    format f = formats[what->dtype];
    if (f.fraction_bits)
        return float_result(what, ranks, index);
    uint64_t total = reference_input(what, 0, index);
    for (int rank = 1; rank < ranks; rank++)
        total = combine_integers(f, what->op, total, reference_input(what, rank, index));
    return total;
}

bool reference_matches(belay_dtype dtype, uint64_t a, uint64_t b)
{
    format f = formats[dtype];
    return a == b || (f.fraction_bits && isnan(decode(f, a)) && isnan(decode(f, b)));
}
