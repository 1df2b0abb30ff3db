/* Reductions whose accumulators are not their elements, or outlive the move. They go a tile at a
 * time, so that the passes over the accumulators stay in the cache. */

#include <string.h>

#include "coll/reduce_kernel.h"

#define TILE ((size_t)512) /* elements */

/* Some elements of each buffer of a job. */
typedef struct tile {
    const reduction *job;
    size_t first;
    size_t count;
    size_t narrow_bytes; /* of one element */
    size_t wide_bytes;
} tile;

static bool is_wide(const tile *t, unsigned source)
{
    return t->job->wide_sources >> source & 1;
}

static size_t source_bytes(const tile *t, unsigned source)
{
    return is_wide(t, source) ? t->wide_bytes : t->narrow_bytes;
}

static const char *source_at(const tile *t, unsigned source)
{
    return (const char *)t->job->sources[source] + t->first * source_bytes(t, source);
}

static void deliver(const tile *t, const void *result)
{
    size_t bytes = t->job->has_wide_destinations ? t->wide_bytes : t->narrow_bytes;

    for (unsigned i = 0; i < t->job->destination_count; i++)
        memcpy((char *)t->job->destinations[i] + t->first * bytes, result, t->count * bytes);
}

/* ---- Floats ---- */

static size_t padded_count(const tile *t)
{
    return (t->count + REDUCE_BLOCK - 1) / REDUCE_BLOCK * REDUCE_BLOCK;
}

/* A source as accumulators, in whole blocks: where it lies, or else in `room`. */
static const void *term_of(const reduce_kernels *kernels, const tile *t, unsigned source,
                           void *room, double scale)
{
    _Alignas(64) char spare[TILE * sizeof(double)];
    const void *from = source_at(t, source);
    size_t bytes = source_bytes(t, source);

    if (t->count < padded_count(t)) {
        char *padded = is_wide(t, source) ? room : spare;
        memcpy(padded, from, t->count * bytes);
        memset(padded + t->count * bytes, 0, (padded_count(t) - t->count) * bytes);
        from = padded;
    }
    if (!is_wide(t, source)) {
        kernels->widen(t->job->dtype, from, room, padded_count(t), scale);
        return room;
    }
    return t->count < padded_count(t) ? room : source_at(t, source);
}

static void reduce_floats(const reduce_kernels *kernels, const tile *t)
{
    _Alignas(64) char total[TILE * sizeof(double)];
    _Alignas(64) char room[sizeof total];
    const reduction *job = t->job;
    bool is_average = job->redop == BELAY_AVG;
    double scale = is_average ? average_scale(job->ranks) : 1;
    const void *terms[2] = {term_of(kernels, t, 0, total, scale)};
    reduction pair = {
        .dtype = job->dtype == BELAY_F64 ? BELAY_F64 : BELAY_F32,
        .redop = is_average ? BELAY_SUM : job->redop,
        .sources = terms,
        .destinations = (void *[]){total},
        .source_count = 2,
        .destination_count = 1,
    };

    for (unsigned i = 1; i < job->source_count; i++) {
        terms[1] = term_of(kernels, t, i, room, scale);
        kernels->combine(&pair, 0, padded_count(t) * t->wide_bytes);
        terms[0] = total;
    }
    if (!job->has_wide_destinations)
        kernels->narrow(job->dtype, terms[0], room, padded_count(t),
                        is_average ? job->ranks * scale : 1);
    else if (terms[0] != total) /* it may be a destination too */
        memcpy(total, terms[0], t->count * t->wide_bytes);
    deliver(t, job->has_wide_destinations ? total : room);
}

/* ---- Averages of integers ---- */

/* Sums that came from a peer may be anything, and so must be allowed to wrap. */
#define DEFINE_AVERAGE_false(name, element, sum)                                                   \
    static void average_##name(const tile *t)                                                      \
    {                                                                                              \
        typedef element loose_element __attribute__((aligned(1), may_alias));                      \
        typedef sum loose_sum __attribute__((aligned(1), may_alias));                              \
        sum totals[TILE];                                                                          \
        element results[TILE];                                                                     \
                                                                                                   \
        memset(totals, 0, t->count * sizeof *totals);                                              \
        for (unsigned source = 0; source < t->job->source_count; source++) {                       \
            const void *from = source_at(t, source);                                               \
            bool has_sums = is_wide(t, source);                                                    \
            for (size_t i = 0; i < t->count; i++) {                                                \
                sum term = has_sums ? ((const loose_sum *)from)[i]                                 \
                                    : (sum)((const loose_element *)from)[i];                       \
                (void)__builtin_add_overflow(totals[i], term, &totals[i]);                         \
            }                                                                                      \
        }                                                                                          \
        if (t->job->has_wide_destinations) {                                                       \
            deliver(t, totals);                                                                    \
            return;                                                                                \
        }                                                                                          \
        for (size_t i = 0; t->job->wraps && i < t->count; i++)                                     \
            totals[i] = (sum)(element)totals[i];                                                   \
        for (size_t i = 0; i < t->count; i++)                                                      \
            results[i] = (element)(totals[i] / (sum)t->job->ranks);                                \
        deliver(t, results);                                                                       \
    }
#define DEFINE_AVERAGE_true(name, element, sum)
#define DEFINE_AVERAGE(constant, name, bytes, accumulator, average, is_float)                      \
    DEFINE_AVERAGE_##is_float(name, accumulator, average)
DTYPE_TABLE(DEFINE_AVERAGE)

#define AVERAGE_ENTRY_false(constant, name) [constant] = average_##name,
#define AVERAGE_ENTRY_true(constant, name)
#define AVERAGE_ENTRY(constant, name, bytes, accumulator, average, is_float)                       \
    AVERAGE_ENTRY_##is_float(constant, name)
static void (*const integer_averages[DTYPE_COUNT])(const tile *t) = {DTYPE_TABLE(AVERAGE_ENTRY)};

void reduce_in_stages(const reduce_kernels *kernels, const reduction *job)
{
    tile t = {.job = job, .narrow_bytes = dtype_bytes(job->dtype)};
    size_t count = job->bytes / t.narrow_bytes;

    t.wide_bytes = t.narrow_bytes * dtype_widening(job->dtype, job->redop);
    for (; t.first < count; t.first += TILE) {
        t.count = count - t.first < TILE ? count - t.first : TILE;
        if (integer_averages[job->dtype])
            integer_averages[job->dtype](&t);
        else
            reduce_floats(kernels, &t);
    }
}
