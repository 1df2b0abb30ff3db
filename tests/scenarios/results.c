#include "scenarios/results.h"

#define BATCH_MAX 16

/* Trials that are posted together. That keeps several in flight, and spares ranks that share a GPU
 * from copying while another's kernel spins. */
typedef struct batch {
    job_rank *self;
    trial trials[BATCH_MAX];
    int count;
    size_t bytes;
} batch;

static void batch_run(batch *b)
{
    rank_meet(b->self);
    for (int i = 0; i < b->count; i++)
        expect_posted(trial_post(&b->trials[i], b->self->comm, &b->self->opts));
    for (int i = 0; i < b->count; i++)
        trial_finish(&b->trials[i]);
    b->count = 0;
    b->bytes = 0;
}

static void batch_add(batch *b, reduction what, placement where)
{
    where.on_gpu = b->self->on_gpu;
    b->trials[b->count++] = trial_new(b->self->rank, b->self->size, what, where);
    b->bytes += what.count * reference_bytes(what.dtype);
    if (b->count == BATCH_MAX || b->bytes > 16 * MiB)
        batch_run(b);
}

void every_type_and_operator_is_exact(job_rank *self, size_t count)
{
    batch b = {.self = self};
    uint64_t seed = count;
    for (belay_dtype dtype = 0; dtype < REFERENCE_DTYPES; dtype++) {
        belay_redop last = reference_is_float(dtype) ? BELAY_AVG : BELAY_MIN;
        for (belay_redop op = 0; op <= last; op++)
            batch_add(&b, (reduction){dtype, op, count, seed++}, (placement){0});
    }
    batch_run(&b);
}

static reduction random_reduction(uint64_t *shared)
{
    reduction what = {.dtype = random_next(shared) % REFERENCE_DTYPES};
    what.op = random_next(shared) % (reference_is_float(what.dtype) ? BELAY_AVG + 1 : BELAY_AVG);
    what.seed = random_next(shared) % 1000000;
    return what;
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

static placement random_placement(const job_rank *self, uint64_t *own, belay_dtype dtype)
{
    size_t alignment = self->on_gpu ? reference_bytes(dtype) : 1;
    placement where = {.in_place = random_next(own) % 3 == 0};
    where.send_offset = random_offset(own, alignment);
    where.recv_offset = random_offset(own, alignment);
    return where;
}

void random_allreduces_are_exact(job_rank *self, uint64_t seed, int rounds, size_t max_bytes)
{
    uint64_t shared = seed;
    uint64_t own = seed * JOB_RANKS_MAX + (uint64_t)self->rank;
    int octaves = 1;
    while (max_bytes >> octaves > 4)
        octaves++;

    batch b = {.self = self};
    for (int round = 0; round < rounds; round++) {
        reduction what = random_reduction(&shared);
        size_t limit = max_bytes >> random_next(&shared) % (uint64_t)octaves;
        what.count = 1 + random_next(&shared) % limit / reference_bytes(what.dtype);
        batch_add(&b, what, random_placement(self, &own, what.dtype));
    }
    batch_run(&b);
}

void sizes_around_powers_of_two_are_exact(job_rank *self, size_t min_bytes, size_t max_bytes)
{
    uint64_t shared = min_bytes + (uint64_t)self->size;
    uint64_t own = shared * JOB_RANKS_MAX + (uint64_t)self->rank;
    batch b = {.self = self};
    for (size_t bytes = min_bytes; bytes <= max_bytes; bytes *= 2) {
        for (size_t step = 0; step < 3; step++) {
            reduction what = random_reduction(&shared);
            what.count = bytes / reference_bytes(what.dtype) + step - 1;
            batch_add(&b, what,
                      step == 1 ? (placement){0} : random_placement(self, &own, what.dtype));
        }
    }
    batch_run(&b);
}

void prime_counts_stay_inside_their_buffers(job_rank *self)
{
    static const size_t primes[] = {2, 3, 7, 61, 1021, 8191, 131071};
    static const belay_dtype dtypes[] = {BELAY_U8, BELAY_BF16, BELAY_F32, BELAY_I64};
    batch b = {.self = self};
    for (size_t p = 0; p < sizeof primes / sizeof *primes; p++) {
        for (size_t d = 0; d < sizeof dtypes / sizeof *dtypes; d++) {
            size_t odd = (1 + 2 * (size_t)self->rank) * reference_bytes(dtypes[d]);
            size_t turn = (p + d + (size_t)self->rank) % 3;
            placement where = {.in_place = turn == 0,
                               .send_offset = turn == 1 ? odd : AT_GUARD_PAGE,
                               .recv_offset = turn == 2 ? odd : AT_GUARD_PAGE};
            batch_add(&b, (reduction){dtypes[d], BELAY_SUM, primes[p], p}, where);
        }
    }
    batch_run(&b);
}

/* The reference is one fixed set of bits, so meeting it is meeting every rank and every run. */
void delays_do_not_change_the_bits(job_rank *self, int rounds)
{
    uint64_t own = (uint64_t)self->rank;
    for (int round = 0; round < rounds; round++) {
        trial t = trial_sum(self, round % 2 ? 1000 : 300000, 7);
        rank_meet(self);
        sleep_ms((int64_t)(random_next(&own) % 8));
        expect_posted(trial_post(&t, self->comm, &self->opts));
        trial_finish(&t);
    }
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
