/* Every instruction set against a scalar reference that shares none of its tricks. */

#include <fenv.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include "coll/reduce.h"
#include "harness/check.h"
#include "util/list.h"

/* ---- The reference: elements are their bits, in a uint64_t ---- */

static uint64_t sign_of(belay_dtype dtype)
{
    return (uint64_t)1 << (8 * dtype_bytes(dtype) - 1);
}

static int fraction_bits(belay_dtype dtype)
{
    static const int places[DTYPE_COUNT] = {
        [BELAY_F8E5M2] = 2, [BELAY_F8E4M3] = 3, [BELAY_BF16] = 7,
        [BELAY_F16] = 10,   [BELAY_F32] = 23,   [BELAY_F64] = 52};

    return dtype_is_float(dtype) ? places[dtype] : 3;
}

/* The first bits past the finite ones: in f8e4m3 a NaN, else infinity. */
static uint64_t infinity_of(belay_dtype dtype)
{
    return sign_of(dtype) - (dtype == BELAY_F8E4M3 ? 1 : (uint64_t)1 << fraction_bits(dtype));
}

static int bias_of(belay_dtype dtype)
{
    return (int)(infinity_of(dtype) >> fraction_bits(dtype)) / 2;
}

static double decode(belay_dtype dtype, uint64_t bits)
{
    int places = fraction_bits(dtype);
    uint64_t magnitude = bits & (sign_of(dtype) - 1);
    int exponent = magnitude >> places ? (int)(magnitude >> places) : 1;
    uint64_t digits = magnitude - ((uint64_t)(exponent - 1) << places);

    if (magnitude > infinity_of(dtype) || magnitude == sign_of(dtype) - 1)
        return NAN;
    double value = magnitude == infinity_of(dtype)
                       ? INFINITY
                       : ldexp((double)digits, exponent - bias_of(dtype) - places);
    return bits & sign_of(dtype) ? -value : value;
}

static uint64_t encode(belay_dtype dtype, double value)
{
    uint64_t sign = signbit(value) ? sign_of(dtype) : 0;
    uint64_t limit = infinity_of(dtype) - (dtype_bytes(dtype) == 1);

    if (isnan(value))
        return sign_of(dtype) - 1;
    if (isinf(value) || value == 0)
        return sign | (value == 0 ? 0 : limit);

    int places = fraction_bits(dtype);
    int exponent = ilogb(value) + bias_of(dtype) > 1 ? ilogb(value) + bias_of(dtype) : 1;
    uint64_t digits = (uint64_t)rint(ldexp(fabs(value), places + bias_of(dtype) - exponent));
    uint64_t magnitude = ((uint64_t)(exponent - 1) << places) + digits;
    return sign | (magnitude < limit ? magnitude : limit);
}

static double combine_floats(belay_redop redop, double a, double b)
{
    if (isnan(a) || isnan(b))
        return NAN;
    if (redop == BELAY_MAX || redop == BELAY_MIN) {
        bool a_is_lower = a < b || (a == b && signbit(a));
        return a_is_lower == (redop == BELAY_MIN) ? a : b;
    }
    return redop == BELAY_PROD ? a * b : a + b;
}

/* A double has over twice the digits of a float, so going through one rounds no differently. */
static double as_accumulator(belay_dtype dtype, double value)
{
    return dtype == BELAY_F64 ? value : (double)(float)value;
}

static uint64_t sign_if_signed(belay_dtype dtype)
{
    return dtype == BELAY_I8 || dtype == BELAY_I32 || dtype == BELAY_I64 ? sign_of(dtype) : 0;
}

static uint64_t combine_integers(belay_dtype dtype, belay_redop redop, uint64_t a, uint64_t b)
{
    uint64_t flip = sign_if_signed(dtype);

    if (redop == BELAY_MAX || redop == BELAY_MIN)
        return ((a ^ flip) < (b ^ flip)) == (redop == BELAY_MIN) ? a : b;
    return (redop == BELAY_PROD ? a * b : a + b) & (2 * sign_of(dtype) - 1);
}

static uint64_t element(belay_dtype dtype, const void *buffer, size_t index)
{
    uint64_t bits = 0;

    memcpy(&bits, (const char *)buffer + index * dtype_bytes(dtype), dtype_bytes(dtype));
    return bits;
}

static void set_element(belay_dtype dtype, void *buffer, size_t index, uint64_t bits)
{
    memcpy((char *)buffer + index * dtype_bytes(dtype), &bits, dtype_bytes(dtype));
}

static uint64_t term(const reduction *job, unsigned source, size_t index)
{
    belay_dtype dtype = job->dtype;
    uint64_t bits = element(dtype, job->sources[source], index);

    if (!job->scalar || source != job->scaled_source)
        return bits;
    uint64_t scalar = element(dtype, job->scalar, 0);
    if (!dtype_is_float(dtype))
        return combine_integers(dtype, BELAY_PROD, bits, scalar);
    return encode(dtype, as_accumulator(dtype, decode(dtype, bits) * decode(dtype, scalar)));
}

static uint64_t integer_reference(const reduction *job, size_t index)
{
    uint64_t flip = sign_if_signed(job->dtype);
    uint64_t bits = term(job, 0, index);
    __int128_t sum = (__int128_t)(bits ^ flip) - flip;

    for (unsigned i = 1; i < job->source_count; i++) {
        bits = combine_integers(job->dtype, job->redop, bits, term(job, i, index));
        sum += (__int128_t)(term(job, i, index) ^ flip) - flip;
    }
    return job->redop == BELAY_AVG ? (uint64_t)(sum / job->ranks) : bits;
}

static uint64_t reference(const reduction *job, size_t index)
{
    belay_dtype dtype = job->dtype;

    if (job->source_count == 1)
        return term(job, 0, index);
    if (!dtype_is_float(dtype))
        return integer_reference(job, index);

    double scale = job->redop == BELAY_AVG ? ldexp(1, -(int)ceil(log2(job->ranks))) : 1;
    double total = as_accumulator(dtype, scale * decode(dtype, term(job, 0, index)));
    for (unsigned i = 1; i < job->source_count; i++) {
        double next = as_accumulator(dtype, scale * decode(dtype, term(job, i, index)));
        total = as_accumulator(dtype, combine_floats(job->redop, total, next));
    }
    if (job->redop == BELAY_AVG)
        total = as_accumulator(dtype, total / (job->ranks * scale));
    return encode(dtype, total);
}

/* ---- Inputs and buffers ---- */

static uint64_t random_bits(void)
{
    static uint64_t state = 0x9e3779b97f4a7c15u;

    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state;
}

#define EDGES ((size_t)20)

/* Zero, subnormals, one and a neighbour, the largest, infinity and NaNs, with both signs. As
 * integers they include 0, 1, -1 and the extremes. */
static uint64_t edge_value(belay_dtype dtype, size_t index)
{
    int places = fraction_bits(dtype);
    uint64_t sign = sign_of(dtype);
    uint64_t normal = (uint64_t)1 << places;
    uint64_t infinity = sign - normal;
    uint64_t one = sign / 2 - normal;
    uint64_t magnitudes[EDGES / 2] = {
        0, 1, normal - 1, normal, one, one + 1, infinity - 1, infinity, infinity + 1, sign - 1};

    return magnitudes[index % EDGES / 2] | (index % 2 ? sign : 0);
}

/* Mostly of like size, so that sums cancel and round, and their order shows. */
static uint64_t random_value(belay_dtype dtype)
{
    uint64_t kind = random_bits() % 64;

    if (kind == 0)
        return edge_value(dtype, random_bits());
    if (kind < 4 || !dtype_is_float(dtype))
        return random_bits();
    return encode(dtype, (double)(int64_t)random_bits() * 0x1p-61);
}

#define ROOM ((size_t)128 << 10)
#define DESTINATIONS 3
#define UNTOUCHED 0xa5

/* ROOM bytes between two guard pages. */
static char *room(unsigned index)
{
    static char *rooms[REDUCE_PORTS_MAX + DESTINATIONS];
    size_t page = (size_t)sysconf(_SC_PAGESIZE);

    if (!rooms[index]) {
        char *start = mmap(NULL, ROOM + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        expect(start != MAP_FAILED);
        expect_equal(mprotect(start + page, ROOM, PROT_READ | PROT_WRITE), 0);
        rooms[index] = start + page;
    }
    return rooms[index];
}

/* Against one guard page or the other, or at any address. */
static char *place(unsigned index, size_t bytes)
{
    uint64_t choice = random_bits() % 3;

    if (choice == 0 || bytes + 256 > ROOM)
        return room(index);
    return room(index) + (choice == 1 ? ROOM - bytes : 1 + random_bits() % 255);
}

typedef struct trial {
    reduction job;
    size_t count;
    uint64_t scalar;
    void *sources[REDUCE_PORTS_MAX];
    void *destinations[DESTINATIONS];
} trial;

/* With random inputs. */
static void lay_out(trial *t, belay_dtype dtype, belay_redop redop, unsigned sources, size_t count)
{
    t->count = count;
    t->scalar = random_value(dtype);
    t->job = (reduction){
        .dtype = dtype,
        .redop = redop,
        .bytes = count * dtype_bytes(dtype),
        .sources = (const void *const *)t->sources,
        .destinations = t->destinations,
        .source_count = sources,
        .destination_count = 1 + random_bits() % DESTINATIONS,
        .ranks = sources,
        .scalar = redop == BELAY_PREMUL_SUM ? &t->scalar : NULL,
        .scaled_source = random_bits() % sources,
        .streams = random_bits() % 2,
    };
    for (unsigned i = 0; i < DESTINATIONS; i++)
        t->destinations[i] = place(REDUCE_PORTS_MAX + i, t->job.bytes);
    for (unsigned source = 0; source < sources; source++) {
        t->sources[source] = place(source, t->job.bytes);
        for (size_t i = 0; i < count; i++)
            set_element(dtype, t->sources[source], i, random_value(dtype));
    }
}

static void expect_result(const trial *t, reduce_isa isa, const void *actual, const void *expected)
{
    const reduction *job = &t->job;

    if (memcmp(actual, expected, job->bytes) == 0)
        return;
    size_t i = 0;
    while (element(job->dtype, actual, i) == element(job->dtype, expected, i))
        i++;
    fail("instruction set %d, %s of %u x %s: element %zu of %zu is %#" PRIx64 ", not %#" PRIx64,
         isa, redop_name(job->redop), job->source_count, dtype_name(job->dtype), i, t->count,
         element(job->dtype, actual, i), element(job->dtype, expected, i));
}

/* Destinations are wiped first, so that one instruction set cannot pass on another's result. */
static void check(const trial *t, void (*run)(reduce_isa isa, const reduction *job))
{
    static char expected[ROOM];
    static char first_source[ROOM];
    const reduction *job = &t->job;

    for (size_t i = 0; i < t->count; i++)
        set_element(job->dtype, expected, i, reference(job, i));
    memcpy(first_source, t->sources[0], job->bytes);

    for (int isa = 0; isa < REDUCE_ISA_COUNT; isa++) {
        if (!reduce_isa_is_usable(isa))
            continue;
        for (unsigned i = 0; i < job->destination_count; i++)
            memset(t->destinations[i], UNTOUCHED, job->bytes);
        memcpy(t->sources[0], first_source, job->bytes);
        run(isa, job);
        for (unsigned i = 0; i < job->destination_count; i++)
            expect_result(t, isa, t->destinations[i], expected);
    }
}

static void for_each_operation(void (*run)(belay_dtype dtype, belay_redop redop))
{
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        for (int redop = 0; redop < REDOP_COUNT; redop++)
            run(dtype, redop);
}

/* ---- The cases ---- */

static void check_random_shapes(belay_dtype dtype, belay_redop redop)
{
    static const size_t counts[] = {0,  1,  2,  15,  16,  17,  31,  33,
                                    63, 64, 65, 127, 128, 129, 521, 2051};
    static const unsigned sources[] = {1, 2, 3, 7};
    trial t;

    for (size_t i = 0; i < count_of(counts) * count_of(sources); i++) {
        lay_out(&t, dtype, redop, sources[i % count_of(sources)], counts[i / count_of(sources)]);
        if (random_bits() % 3 == 0)
            t.destinations[random_bits() % t.job.destination_count] = t.sources[0];
        check(&t, reduce);
    }

    lay_out(&t, dtype, redop, REDUCE_PORTS_MAX, 131);
    check(&t, reduce);
}

TEST(any_length_and_alignment_is_exact_also_in_place)
{
    for_each_operation(check_random_shapes);
}

static void check_edge_triples(belay_dtype dtype, belay_redop redop)
{
    trial t;

    lay_out(&t, dtype, redop, 3, EDGES * EDGES * EDGES);
    for (size_t i = 0; i < t.count; i++) {
        set_element(dtype, t.sources[0], i, edge_value(dtype, i));
        set_element(dtype, t.sources[1], i, edge_value(dtype, i / EDGES));
        set_element(dtype, t.sources[2], i, edge_value(dtype, i / EDGES / EDGES));
    }
    check(&t, reduce);
}

TEST(nans_infinities_zeros_subnormals_and_wraps_follow_the_rule_in_any_order)
{
    for_each_operation(check_edge_triples);
}

static void check_every_half(belay_dtype dtype, belay_redop redop)
{
    trial t;

    if (dtype_bytes(dtype) != 2 || (redop != BELAY_PROD && redop != BELAY_AVG))
        return;
    lay_out(&t, dtype, redop, 2, 1 << 16);
    for (size_t i = 0; i < t.count; i++) {
        set_element(dtype, t.sources[0], i, i);
        if (redop == BELAY_AVG)
            set_element(dtype, t.sources[1], i, i + 1); /* the average of neighbours is a tie */
    }
    check(&t, reduce);
}

TEST(every_16_bit_float_is_read_and_rounded_to_nearest_even)
{
    for_each_operation(check_every_half);
}

static void check_every_pair_of_bytes(belay_dtype dtype, belay_redop redop)
{
    trial t;

    if (dtype_bytes(dtype) != 1)
        return;
    lay_out(&t, dtype, redop, 2, 1 << 16);
    for (size_t i = 0; i < t.count; i++) {
        set_element(dtype, t.sources[0], i, i);
        set_element(dtype, t.sources[1], i, i >> 8);
    }
    check(&t, reduce);
}

TEST(every_pair_of_8_bit_values_is_exact)
{
    for_each_operation(check_every_pair_of_bytes);
}

/* Takes the sources in one at a time, by way of wide buffers and different instruction sets. */
static void reduce_by_partials(reduce_isa isa, const reduction *job)
{
    size_t wide_bytes = job->bytes * dtype_widening(job->dtype, job->redop);
    void *partial = place(REDUCE_PORTS_MAX - 1, wide_bytes);

    for (unsigned i = 0; i < job->source_count; i++) {
        const void *sources[] = {partial, job->sources[i]};
        reduction stage = *job;
        stage.sources = sources + (i == 0);
        stage.source_count = i == 0 ? 1 : 2;
        stage.wide_sources = i == 0 ? 0 : 1;
        stage.scalar = i == job->scaled_source ? job->scalar : NULL;
        stage.scaled_source = stage.source_count - 1;
        if (i + 1 < job->source_count) {
            stage.destinations = &partial;
            stage.destination_count = 1;
            stage.has_wide_destinations = true;
        }
        reduce(i % 2 ? REDUCE_PORTABLE : isa, &stage);
    }
}

static void check_partials(belay_dtype dtype, belay_redop redop)
{
    static const size_t counts[] = {1, 127, 128, 512, 2500};
    trial t;

    for (size_t i = 0; i < count_of(counts); i++) {
        lay_out(&t, dtype, redop, 2 + random_bits() % 5, counts[i]);
        check(&t, reduce_by_partials);
    }
}

TEST(wide_partial_results_give_the_same_bits_as_one_pass)
{
    for_each_operation(check_partials);
}

static void check_largest_average(belay_dtype dtype, belay_redop redop)
{
    uint64_t largest = dtype_is_float(dtype)   ? infinity_of(dtype) - 1
                       : sign_if_signed(dtype) ? sign_of(dtype) - 1
                                               : 2 * sign_of(dtype) - 1;
    trial t;

    if (redop != BELAY_AVG)
        return;
    lay_out(&t, dtype, redop, 4, 1);
    for (unsigned i = 0; i < t.job.source_count; i++)
        set_element(dtype, t.sources[i], 0, largest);
    reduce(reduce_best_isa(), &t.job);
    expect(element(dtype, t.destinations[0], 0) == largest);
}

TEST(the_average_of_the_largest_value_is_that_value)
{
    for_each_operation(check_largest_average);
}

TEST(halves_are_rounded_once_at_the_end)
{
    /* 2048 + 1 is a tie in f16, which would round back down both times. */
    const uint16_t two_to_the_11 = 0x6800;
    const uint16_t one = 0x3c00;
    uint16_t sum = 0;
    reduction job = {
        .dtype = BELAY_F16,
        .redop = BELAY_SUM,
        .bytes = sizeof sum,
        .sources = (const void *[]){&two_to_the_11, &one, &one},
        .destinations = (void *[]){&sum},
        .source_count = 3,
        .destination_count = 1,
    };

    reduce(reduce_best_isa(), &job);
    expect_equal(sum, 0x6801);
}

TEST(no_byte_beside_a_destination_is_written)
{
    const size_t watched = 1024;
    unsigned char *around = (unsigned char *)room(REDUCE_PORTS_MAX);
    trial t;

    for (int round = 0; round < 500; round++) {
        lay_out(&t, random_bits() % DTYPE_COUNT, BELAY_SUM, round % 2 ? 1 : 2, random_bits() % 70);
        size_t begin = 128 + random_bits() % 128;
        t.destinations[0] = around + begin;
        memset(around, UNTOUCHED, watched);
        check(&t, reduce);
        for (size_t i = 0; i < watched; i++)
            expect(around[i] == UNTOUCHED || (i >= begin && i < begin + t.job.bytes));
    }
}

static void reduce_in_another_mode(reduce_isa isa, const reduction *job)
{
    expect_equal(fesetround(FE_UPWARD), 0);
#ifdef __x86_64__
    unsigned mode = (_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON) & ~_MM_MASK_INVALID;
    _mm_setcsr(mode);
#endif
    reduce(isa, job);
#ifdef __x86_64__
    expect_equal(_mm_getcsr(), mode);
#endif
    expect_equal(fegetround(), FE_UPWARD);
    expect_equal(fesetenv(FE_DFL_ENV), 0);
}

static void check_another_mode(belay_dtype dtype, belay_redop redop)
{
    trial t;

    lay_out(&t, dtype, redop, 2, EDGES * EDGES);
    for (size_t i = 0; i < t.count; i++) {
        set_element(dtype, t.sources[0], i, edge_value(dtype, i));
        set_element(dtype, t.sources[1], i, edge_value(dtype, i / EDGES));
    }
    check(&t, reduce_in_another_mode);
}

TEST(the_threads_floating_point_mode_changes_nothing_and_is_kept)
{
    for_each_operation(check_another_mode);
}
