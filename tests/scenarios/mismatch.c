#include <stdio.h>

#include "scenarios/faults.h"

typedef struct difference {
    reduction usual;
    reduction odd;
    const char *usual_text;
    const char *odd_text;
    bool odd_is_barrier;
    bool odd_is_on_host;
    bool odd_is_first;
} difference;

#define FLOATS(count)                                                                              \
    {                                                                                              \
        BELAY_F32, BELAY_SUM, count, 1                                                             \
    }

static const difference differences[] = {
    {FLOATS(1000), FLOATS(1001), "(1000 x f32", .odd_text = "(1001 x f32"},
    {FLOATS(1000), FLOATS(999), "(1000 x f32", .odd_text = "(999 x f32", .odd_is_first = true},
    /* Far enough apart for different algorithms. */
    {FLOATS(3), FLOATS(1000000), "(3 x f32", .odd_text = "(1000000 x f32"},
    {FLOATS(1000000), FLOATS(3), "(1000000 x f32", .odd_text = "(3 x f32", .odd_is_first = true},
    {FLOATS(1000000), FLOATS(1000001), "(1000000 x f32", .odd_text = "(1000001 x f32"},
    {FLOATS(1000), FLOATS(0), "(1000 x f32", .odd_text = "(0 x f32"},
    {FLOATS(1000), {BELAY_I32, BELAY_SUM, 1000, 1}, "f32", .odd_text = "i32"},
    {FLOATS(1000), {BELAY_F32, BELAY_MAX, 1000, 1}, "sum", .odd_text = "max"},
    {FLOATS(1000), FLOATS(0), "allreduce #1", .odd_text = "barrier #1", .odd_is_barrier = true},
    {FLOATS(1000), FLOATS(1000), "on a stream", .odd_text = "on the host", .odd_is_on_host = true},
};

static void differ(job_rank *self, const difference *d)
{
    int odd_rank = d->odd_is_first ? 0 : self->size - 1;
    bool is_odd = self->rank == odd_rank;
    bool on_gpu = self->on_gpu && !(is_odd && d->odd_is_on_host);
    belay_opts opts = on_gpu ? self->opts : *BELAY_OPTS(.flags = 0);
    opts.timeout_ms = 3000;
    trial t = trial_new(self->rank, self->size, is_odd ? d->odd : d->usual,
                        (placement){on_gpu, false, AT_GUARD_PAGE, AT_GUARD_PAGE});
    expect_barrier(self->comm, &self->opts);
    rank_meet(self);

    /* The others may have found it out already; then the token carries the failure. */
    if (is_odd && d->odd_is_barrier)
        belay_barrier(self->comm, &opts, &t.token);
    else
        trial_post(&t, self->comm, &opts);
    note("rank %d posts %s where the others post %s", odd_rank, d->odd_text, d->usual_text);
    expect_ends(t.token, BELAY_ERR_MISMATCH);

    /* Of two ranks, neither is the odd one. */
    const belay_failure *failure =
        expect_failure(self, BELAY_ERR_MISMATCH, self->size == 2 ? 1 : odd_rank);
    char odd_name[32];
    snprintf(odd_name, sizeof odd_name, "rank %d", odd_rank);
    expect_contains(failure->message, odd_name);
    expect_contains(failure->message, d->usual_text);
    expect_contains(failure->message, d->odd_text);
    expect_equal(failure->op, 1);
    expect_stream_drains(self);
    trial_abandon(&t);
}

void every_mismatch_is_described(job_rank *self)
{
    for (size_t i = 0; i < sizeof differences / sizeof *differences; i++) {
        if (differences[i].odd_is_on_host && !self->on_gpu)
            continue;
        if (i > 0)
            rank_renew(self);
        differ(self, &differences[i]);
    }
}

static void differ_in_root(job_rank *self, operation_kind kind, size_t count, int odd_root)
{
    int odd_rank = self->size - 1;
    trial t = trial_plain(self, kind, count, self->rank == odd_rank ? (uint64_t)odd_root : 0);
    belay_opts opts = rank_opts_within(self, 3000);
    rank_meet(self);
    trial_post(&t, self->comm, &opts);
    const belay_failure *failure = expect_failure(self, BELAY_ERR_MISMATCH, odd_rank);
    char odd_text[32];
    snprintf(odd_text, sizeof odd_text, "root %d", odd_root);
    expect_contains(failure->message, operation_name(kind));
    expect_contains(failure->message, "root 0");
    expect_contains(failure->message, odd_text);

    /* A rank that needs nothing from the odd one may have finished. */
    bool is_ok = belay_wait(t.token, PATIENCE_MS) == BELAY_OK;
    if (!is_ok)
        expect_ends(t.token, BELAY_ERR_MISMATCH);
    expect_stream_drains(self);
    if (is_ok)
        trial_check(&t);
    trial_abandon(&t);
}

void every_mismatch_in_root_is_described(job_rank *self)
{
    static const operation_kind kinds[] = {DO_BROADCAST, DO_REDUCE, DO_GATHER, DO_SCATTER};
    for (int i = 0; i < 8; i++) {
        if (i > 0)
            rank_renew(self);
        differ_in_root(self, kinds[i / 2], i % 2 ? 600000 : 100, i % 2 ? 1 : self->size - 1);
    }
}
