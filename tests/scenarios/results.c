#include "scenarios/results.h"

#include <math.h>
#include <stdlib.h>

#define BATCH_MAX 16

/* Trials that are posted together. That keeps several in flight, and spares ranks that share a GPU
 * from copying while another's kernel spins. */
typedef struct batch {
    job_rank *self;
    bool is_group;
    uint64_t shared; /* the state of random numbers that are the same at every rank */
    uint64_t own;
    trial trials[BATCH_MAX];
    int count;
    size_t bytes;
} batch;

static batch batch_new(job_rank *self, uint64_t seed)
{
    return (batch){
        .self = self, .shared = seed, .own = ~(seed * JOB_RANKS_MAX + (uint64_t)self->rank)};
}

static void batch_run(batch *b)
{
    rank_meet(b->self);
    if (b->is_group)
        expect_status(belay_group_begin(), BELAY_OK);
    for (int i = 0; i < b->count; i++)
        expect_posted(trial_post(&b->trials[i], b->self->comm, &b->self->opts));
    if (b->is_group) {
        belay_token group = 0;
        note("a group of %d trials", b->count);
        expect_posted(belay_group_end(NULL, &group));
        expect_ok(group);
    }
    for (int i = 0; i < b->count; i++)
        trial_finish(&b->trials[i]);
    b->count = 0;
    b->bytes = 0;
}

static bool is_promised_rank_order(const job_rank *self)
{
    int hosts = job_host_count(self->job);
    return self->size <= 8 && (hosts == 1 || hosts == self->size);
}

static void batch_add(batch *b, operation op, placement where)
{
    op.shows_order = is_promised_rank_order(b->self);
    where.on_gpu = b->self->on_gpu;
    b->trials[b->count++] = trial_of(b->self->rank, b->self->size, op, where);
    b->bytes += op.what.count * reference_bytes(op.what.dtype) * (size_t)b->self->size;
    if (b->count == BATCH_MAX || b->bytes > 64 * MiB)
        batch_run(b);
}

static size_t random_offset(uint64_t *own, size_t alignment)
{
    switch (random_next(own) % 4) {
    case 0:
        return 0;
    case 1:
        return AT_GUARD_PAGE;
    default:
        return random_next(own) % 32 * alignment;
    }
}

static placement random_placement(batch *b, belay_dtype dtype)
{
    size_t alignment = b->self->on_gpu ? reference_bytes(dtype) : 1;
    placement where = {.in_place = random_next(&b->own) % 3 == 0};
    where.send_offset = random_offset(&b->own, alignment);
    where.recv_offset = random_offset(&b->own, alignment);
    return where;
}

/* With a segment of so many bytes, rounded down to elements. */
static operation random_operation(batch *b, operation_kind kind, size_t bytes)
{
    operation op = {.kind = kind};
    op.what.dtype = random_next(&b->shared) % REFERENCE_DTYPES;
    op.what.op = random_next(&b->shared) % REFERENCE_OPS;
    op.what.count = bytes / reference_bytes(op.what.dtype);
    op.what.seed = random_next(&b->shared) % 1000000;
    op.root = (int)(random_next(&b->shared) % (uint64_t)b->self->size);
    op.pattern = op.what.seed;
    return op;
}

void every_type_and_operator_is_exact(job_rank *self, size_t count)
{
    batch b = batch_new(self, count);
    for (belay_dtype dtype = 0; dtype < REFERENCE_DTYPES; dtype++) {
        for (belay_redop redop = 0; redop < REFERENCE_OPS; redop++) {
            operation op = random_operation(&b, DO_ALLREDUCE, 0);
            op.what = (reduction){dtype, redop, count, op.what.seed};
            batch_add(&b, op, (placement){0});
        }
    }
    batch_run(&b);
}

void every_operation_is_exact(job_rank *self, size_t bytes)
{
    batch b = batch_new(self, bytes + (uint64_t)self->size);
    for (operation_kind kind = 0; kind < DO_KINDS; kind++) {
        operation op = random_operation(&b, kind, bytes);
        batch_add(&b, op, (placement){0});

        op = random_operation(&b, kind, bytes);
        op.what.count += bytes != 0;
        op.pattern *= 2;
        placement where = random_placement(&b, op.what.dtype);
        where.in_place = true;
        batch_add(&b, op, where);
    }
    batch_run(&b);
}

static size_t random_bytes(batch *b, size_t max_bytes)
{
    int octaves = 1;
    while (max_bytes >> octaves > 4)
        octaves++;
    size_t limit = max_bytes >> random_next(&b->shared) % (uint64_t)octaves;
    return random_next(&b->shared) % (limit + 1);
}

void random_operations_are_exact(job_rank *self, uint64_t seed, int rounds, size_t max_bytes)
{
    batch b = batch_new(self, seed);
    for (int round = 0; round < rounds; round++) {
        operation_kind kind = random_next(&b.shared) % DO_KINDS;
        operation op = random_operation(&b, kind, random_bytes(&b, max_bytes));
        batch_add(&b, op, random_placement(&b, op.what.dtype));
        if (random_next(&b.shared) % 6 == 0) {
            batch_run(&b);
            b.is_group = !b.is_group;
        }
    }
    batch_run(&b);
}

void sizes_around_powers_of_two_are_exact(job_rank *self, size_t min_bytes, size_t max_bytes)
{
    batch b = batch_new(self, min_bytes + (uint64_t)self->size);
    for (size_t bytes = min_bytes; bytes <= max_bytes; bytes *= 2) {
        for (size_t step = 0; step < 3; step++) {
            operation op = random_operation(&b, DO_ALLREDUCE, bytes);
            op.what.count += step - 1;
            batch_add(&b, op, step == 1 ? (placement){0} : random_placement(&b, op.what.dtype));
        }
    }
    batch_run(&b);
}

void prime_counts_stay_inside_their_buffers(job_rank *self)
{
    static const size_t primes[] = {2, 3, 7, 61, 1021, 8191, 131071};
    static const belay_dtype dtypes[] = {BELAY_U8, BELAY_BF16, BELAY_F32, BELAY_I64};
    batch b = batch_new(self, 0);
    for (size_t p = 0; p < sizeof primes / sizeof *primes; p++) {
        for (size_t d = 0; d < sizeof dtypes / sizeof *dtypes; d++) {
            size_t odd = (1 + 2 * (size_t)self->rank) * reference_bytes(dtypes[d]);
            size_t turn = (p + d + (size_t)self->rank) % 3;
            placement where = {.in_place = turn == 0,
                               .send_offset = turn == 1 ? odd : AT_GUARD_PAGE,
                               .recv_offset = turn == 2 ? odd : AT_GUARD_PAGE};
            batch_add(&b, (operation){.what = {dtypes[d], BELAY_SUM, primes[p], p}}, where);
        }
    }
    batch_run(&b);
}

static uint64_t digest_of(const buffer *floats)
{
    uint32_t *bits = buffer_read(floats);
    uint64_t digest = 0;
    for (size_t i = 0; i < floats->bytes / sizeof *bits; i++) {
        uint64_t state = digest ^ bits[i];
        digest = random_next(&state);
    }
    free(bits);
    return digest;
}

uint64_t delays_do_not_change_the_bits(job_rank *self, int rounds)
{
    uint64_t own = (uint64_t)now_ms() + (uint64_t)self->rank;
    uint64_t digests[2] = {0};
    for (int round = 0; round < rounds; round++) {
        operation op = {.what = {BELAY_F32, BELAY_SUM, round % 2 ? 1000 : 300000, 7},
                        .shows_order = true};
        trial t = trial_of(self->rank, self->size, op, (placement){.on_gpu = self->on_gpu});
        rank_meet(self);
        sleep_ms((int64_t)(random_next(&own) % 8));
        expect_posted(trial_post(&t, self->comm, &self->opts));
        expect_ok(t.token);

        uint64_t digest = digest_of(&t.recv);
        job_put(self->job, "digest", digest);
        rank_meet(self);
        expect_equal(digest, job_get(self->job, 0, "digest"));
        if (round >= 2)
            expect_equal(digest, digests[round % 2]);
        digests[round % 2] = digest;
        trial_abandon(&t);
    }
    return digests[0] ^ digests[1];
}

void special_values_follow_one_rule_on_each_rank(job_rank *self)
{
    static const struct rule {
        belay_redop op;
        float special;
        float others;
        float result;
    } rules[] = {
        {BELAY_MAX, NAN, INFINITY, NAN},
        {BELAY_MIN, NAN, -INFINITY, NAN},
        {BELAY_MAX, 0.0F, -0.0F, 0.0F},
        {BELAY_MIN, -0.0F, 0.0F, -0.0F},
        {BELAY_MIN, -INFINITY, 1, -INFINITY},
        {BELAY_SUM, INFINITY, -INFINITY, NAN},
        {BELAY_SUM, 0.0F, -0.0F, 0.0F},
        {BELAY_SUM, -0.0F, -0.0F, -0.0F},
        {BELAY_PROD, INFINITY, 0, NAN},
        {BELAY_PROD, -0.0F, 1, -0.0F},
        {BELAY_AVG, 0x1p127F, 0x1p127F, 0x1p127F},
    };
    buffer data = buffer_new(self->on_gpu, (size_t)self->size * sizeof(float), 0);
    for (const struct rule *rule = rules; rule < rules + sizeof rules / sizeof *rules; rule++) {
        float input[JOB_RANKS_MAX];
        for (int turn = 0; turn < self->size; turn++)
            input[turn] = turn == self->rank ? rule->special : rule->others;
        buffer_write(&data, input);
        belay_token token = 0;
        expect_posted(belay_allreduce(self->comm, data.data, data.data, (size_t)self->size,
                                      BELAY_F32, rule->op, &self->opts, &token));
        expect_ok(token);

        float *output = buffer_read(&data);
        for (int turn = 0; turn < self->size; turn++) {
            float got = output[turn];
            bool is_same = got == rule->result && !signbit(got) == !signbit(rule->result);
            if (!is_same && !(isnan(got) && isnan(rule->result)))
                fail("%s of %g at rank %d and %g elsewhere is %g", reference_op_name(rule->op),
                     rule->special, turn, rule->others, got);
        }
        free(output);
    }
    buffer_free(&data);
}

void empty_allreduces_keep_their_place(job_rank *self)
{
    belay_token empty[2];
    trial t = trial_sum(self, 100, 1);
    for (int i = 0; i < 2; i++) {
        expect_posted(belay_allreduce(self->comm, NULL, NULL, 0, BELAY_F32, BELAY_SUM, &self->opts,
                                      &empty[i]));
        if (i == 0)
            expect_posted(trial_post(&t, self->comm, &self->opts));
    }
    expect_ok(empty[1]);
    expect_status(belay_test(empty[0]), BELAY_OK);
    trial_finish(&t);
}

void barrier_waits_for_the_last_rank(job_rank *self)
{
    for (int turn = 0; turn < 2; turn++) {
        bool is_last = self->rank == (turn ? self->size - 1 : 0);
        belay_token token = 0;
        if (!is_last) {
            expect_posted(belay_barrier(self->comm, &self->opts, &token));
            expect_pending(token, 50);
        }
        rank_meet(self);
        if (is_last)
            expect_posted(belay_barrier(self->comm, &self->opts, &token));
        expect_ok(token);
    }
}

void a_deep_healthy_queue_does_not_expire(job_rank *self)
{
    enum {
        DEPTH = 50,
        TIMEOUT_MS = 1000
    };
    trial trials[DEPTH];
    for (int i = 0; i < DEPTH; i++)
        trials[i] = trial_sum(self, 1000, (uint64_t)i);
    belay_opts opts = rank_opts_within(self, TIMEOUT_MS);

    rank_meet(self);
    for (int i = 0; i < DEPTH; i++) {
        if (self->rank == 1)
            sleep_ms(TIMEOUT_MS * 3 / 2 / DEPTH);
        expect_posted(trial_post(&trials[i], self->comm, &opts));
    }
    for (int i = 0; i < DEPTH; i++)
        trial_finish(&trials[i]);
    expect_healthy(self);
}
