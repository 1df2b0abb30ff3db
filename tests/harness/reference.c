#include "harness/reference.h"

#include <math.h>
#include <string.h>

typedef struct format {
    const char *name;
    int bits;
    bool is_signed;
    int fraction_bits;    /* 0 for an integer */
    bool has_no_infinity; /* then only the last code is NaN */
} format;

static const format formats[REFERENCE_DTYPES] = {
    [BELAY_I8] = {"i8", 8, true, 0, false},        [BELAY_U8] = {"u8", 8, false, 0, false},
    [BELAY_I32] = {"i32", 32, true, 0, false},     [BELAY_U32] = {"u32", 32, false, 0, false},
    [BELAY_I64] = {"i64", 64, true, 0, false},     [BELAY_U64] = {"u64", 64, false, 0, false},
    [BELAY_F16] = {"f16", 16, true, 10, false},    [BELAY_F32] = {"f32", 32, true, 23, false},
    [BELAY_F64] = {"f64", 64, true, 52, false},    [BELAY_BF16] = {"bf16", 16, true, 7, false},
    [BELAY_F8E4M3] = {"f8e4m3", 8, true, 3, true}, [BELAY_F8E5M2] = {"f8e5m2", 8, true, 2, false},
};

size_t reference_bytes(belay_dtype dtype)
{
    return (size_t)formats[dtype].bits / 8;
}

const char *reference_dtype_name(belay_dtype dtype)
{
    return formats[dtype].name;
}

const char *reference_op_name(belay_redop op)
{
    static const char *const names[] = {"sum", "prod", "max", "min", "avg", "premul_sum"};
    return names[op];
}

static uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

uint64_t random_next(uint64_t *state)
{
    *state += 0x9e3779b97f4a7c15U;
    return scramble(*state);
}

/* ---- Floats as bits ---- */

static uint64_t low_bits(unsigned count)
{
    return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

static uint64_t sign_bit(const format *f)
{
    return low_bits(f->bits) ^ low_bits(f->bits - 1);
}

static uint64_t nan_bits(const format *f)
{
    return low_bits(f->bits - 1);
}

static uint64_t largest_bits(const format *f)
{
    return (f->has_no_infinity ? nan_bits(f) : nan_bits(f) ^ low_bits(f->fraction_bits)) - 1;
}

static int exponent_bias(const format *f)
{
    return (int)low_bits(f->bits - f->fraction_bits - 2);
}

static double power_of_two(int exponent)
{
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

static double decode(const format *f, uint64_t bits)
{
    if (f->bits == 64) {
        double wide;
        memcpy(&wide, &bits, sizeof wide);
        return wide;
    }
    uint64_t magnitude = bits & ~sign_bit(f);
    int exponent = (int)(magnitude >> f->fraction_bits);
    uint64_t fraction = bits & low_bits(f->fraction_bits);
    int64_t steps = (int64_t)(fraction | (uint64_t)(exponent != 0) << f->fraction_bits);
    double size = (double)steps *
                  power_of_two((exponent ? exponent : 1) - exponent_bias(f) - f->fraction_bits);
    if (magnitude > largest_bits(f))
        size = fraction ? NAN : INFINITY;
    return bits & sign_bit(f) ? -size : size;
}

/* Rounds to nearest, ties to even. 8-bit floats saturate. */
static uint64_t encode(const format *f, double value)
{
    if (f->bits == 64) {
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);
        return bits;
    }
    if (isnan(value))
        return nan_bits(f);
    uint64_t sign = signbit(value) ? sign_bit(f) : 0;
    uint64_t limit = largest_bits(f) + (f->bits > 8);
    if (isinf(value))
        return sign | limit;

    int least = 1 - exponent_bias(f);
    int exponent = fabs(value) > power_of_two(least) ? ilogb(value) : least;
    uint64_t steps = (uint64_t)rint(fabs(value) * power_of_two(f->fraction_bits - exponent));
    /* The leading one of `steps` carries into the exponent's field. */
    uint64_t bits = ((uint64_t)(exponent - least) << f->fraction_bits) + steps;
    return sign | (bits < limit ? bits : limit);
}

/* ---- Inputs ---- */

/* Four octaves, a scalar and 64 ranks leave so many of the accumulator's digits to an input. */
static uint64_t exact_fraction(const format *f, uint64_t fraction)
{
    int kept = f->bits == 64 ? 39 : 10;
    return f->fraction_bits > kept ? fraction & ~low_bits(f->fraction_bits - kept) : fraction;
}

/* `column` is the same on every rank, so that all may give zeros, or all subnormals. */
static uint64_t float_input(const reduction *what, bool is_exact, int rank, uint64_t column)
{
    const format *f = &formats[what->dtype];
    uint64_t noise = scramble(column + (uint64_t)rank + 1);
    uint64_t sign = noise & sign_bit(f);
    uint64_t fraction = noise & low_bits(f->fraction_bits);
    uint64_t choice = noise * 0x9e3779b97f4a7c15U >> 48;
    fraction = is_exact ? exact_fraction(f, fraction) : fraction;

    if (column % 64 < 2)
        return sign | (column % 64 ? fraction : 0);
    if (column % 64 == 2 && !is_exact)
        return sign | (largest_bits(f) - fraction);
    /* With one sign, a sum overflows in any order. */
    if (column % 64 == 2 && what->op != BELAY_PREMUL_SUM)
        return (column & sign_bit(f)) | (largest_bits(f) & ~low_bits(f->fraction_bits));
    if (column % 64 == 3 && choice % 4 == 0)
        return sign | (largest_bits(f) + 1) | (choice & 4 ? fraction : 0);

    /* The accumulator has room for the digits of two factors. */
    bool is_plain_factor = what->op == BELAY_PROD && (uint64_t)rank - (column >> 8) % 3 > 1;
    if (is_exact && is_plain_factor)
        return sign | ((uint64_t)exponent_bias(f) - 1 + choice % 3) << f->fraction_bits;
    if (is_exact && what->op == BELAY_PROD && f->bits == 64)
        fraction &= ~low_bits(27);
    uint64_t octaves = is_exact ? 4 : 8;
    uint64_t exponent = (uint64_t)exponent_bias(f) - octaves / 2 + (choice >> 8) % octaves;
    return sign | exponent << f->fraction_bits | fraction;
}

uint64_t reference_input(const reduction *what, input_style style, int rank, size_t index)
{
    const format *f = &formats[what->dtype];
    uint64_t column = scramble(what->seed * 0x9e3779b97f4a7c15U + index + 1);
    if (f->fraction_bits && style != INPUT_ANY_BITS)
        return float_input(what, style == INPUT_EXACT, rank, column);
    /* Even factors would soon make every product 0. */
    return (scramble(column + (uint64_t)rank + 1) | (what->op == BELAY_PROD)) & low_bits(f->bits);
}

static const double float_scalars[] = {0.5, 1.5, -1, 0.75};

uint64_t reference_scalar(belay_dtype dtype, int rank)
{
    const format *f = &formats[dtype];
    if (f->fraction_bits)
        return encode(f, float_scalars[rank % 4]);
    return (uint64_t)(3 - 4 * rank) & low_bits(f->bits);
}

/* ---- Results ---- */

static double combine_floats(belay_redop op, double a, double b)
{
    if (op == BELAY_PROD)
        return a * b;
    if (op != BELAY_MIN && op != BELAY_MAX)
        return a + b;
    if (isnan(a) || isnan(b))
        return NAN;
    bool a_is_less = a == b ? signbit(a) != 0 : a < b;
    return a_is_less == (op == BELAY_MIN) ? a : b;
}

/* A double has over twice a float's digits, so rounding its sum, product or quotient to a float
 * gives just what float arithmetic would. */
static double to_accumulator(const format *f, double value)
{
    return f->bits == 64 ? value : (float)value;
}

static uint64_t float_result(const reduction *what, input_style style, int ranks, size_t index)
{
    const format *f = &formats[what->dtype];
    if (ranks == 1 && what->op != BELAY_PREMUL_SUM)
        return reference_input(what, style, 0, index);

    double shrink = 1;
    while (what->op == BELAY_AVG && ranks * shrink > 1)
        shrink /= 2;

    double total = 0;
    for (int rank = 0; rank < ranks; rank++) {
        double next = decode(f, reference_input(what, style, rank, index));
        next = to_accumulator(f, next * shrink);
        if (what->op == BELAY_PREMUL_SUM)
            next = decode(f, encode(f, to_accumulator(f, next * float_scalars[rank % 4])));
        total = rank ? to_accumulator(f, combine_floats(what->op, total, next)) : next;
    }
    return encode(f, what->op == BELAY_AVG ? to_accumulator(f, total / (ranks * shrink)) : total);
}

static __int128_t integer_value(const format *f, uint64_t bits)
{
    __int128_t sign = f->is_signed ? bits & sign_bit(f) : 0;
    return bits - 2 * sign;
}

static __int128_t combine_integers(belay_redop op, __int128_t a, __int128_t b)
{
    if (op == BELAY_PROD)
        return (uint64_t)((uint64_t)a * (uint64_t)b);
    if (op != BELAY_MIN && op != BELAY_MAX)
        return a + b;
    return (a < b) == (op == BELAY_MIN) ? a : b;
}

uint64_t reference_result(const reduction *what, input_style style, int ranks, size_t index)
{
    const format *f = &formats[what->dtype];
    if (f->fraction_bits)
        return float_result(what, style, ranks, index);

    __int128_t total = 0;
    for (int rank = 0; rank < ranks; rank++) {
        __int128_t next = integer_value(f, reference_input(what, style, rank, index));
        if (what->op == BELAY_PREMUL_SUM)
            next = combine_integers(BELAY_PROD, next, reference_scalar(what->dtype, rank));
        total = rank ? combine_integers(what->op, total, next) : next;
    }
    return (uint64_t)(what->op == BELAY_AVG ? total / ranks : total) & low_bits(f->bits);
}

bool reference_matches(belay_dtype dtype, uint64_t a, uint64_t b)
{
    const format *f = &formats[dtype];
    return a == b || (f->fraction_bits && isnan(decode(f, a)) && isnan(decode(f, b)));
}
