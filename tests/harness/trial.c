#include "harness/trial.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void note_trial(const trial *t, const char *doing)
{
    const reduction *what = &t->what;
    note("%s %zu x %s, %s, seed %" PRIu64 ", %s memory, send %p, recv %p", doing, what->count,
         reference_dtype_name(what->dtype), reference_op_name(what->op), what->seed,
         t->where.on_gpu ? "device" : "host", t->where.in_place ? t->recv.data : t->send.data,
         t->recv.data);
}

/* Like the library, these take the machine to be little-endian. */
static uint64_t load(const void *array, size_t width, size_t index)
{
    switch (width) {
    case 1:
        return ((const uint8_t *)array)[index];
    case 2:
        return ((const uint16_t *)array)[index];
    case 4:
        return ((const uint32_t *)array)[index];
    default:
        return ((const uint64_t *)array)[index];
    }
}

static void *make_input(const trial *t)
{
    size_t width = reference_bytes(t->what.dtype);
    char *input = malloc(t->recv.bytes + sizeof(uint64_t));
    expect(input);
    for (size_t i = 0; i < t->what.count; i++) {
        uint64_t bits = reference_input(&t->what, t->rank, i);
        memcpy(input + i * width, &bits, sizeof bits);
    }
    return input;
}

trial trial_new(int rank, int ranks, reduction what, placement where)
{
    size_t bytes = what.count * reference_bytes(what.dtype);
    trial t = {.what = what, .where = where, .rank = rank, .ranks = ranks};
    t.recv = buffer_new(where.on_gpu, bytes, where.recv_offset);
    if (!where.in_place)
        t.send = buffer_new(where.on_gpu, bytes, where.send_offset);
    void *input = make_input(&t);
    buffer_write(where.in_place ? &t.recv : &t.send, input);
    free(input);
    return t;
}

trial trial_sum(const job_rank *self, size_t count, uint64_t seed)
{
    return trial_new(self->rank, self->size, (reduction){BELAY_F32, BELAY_SUM, count, seed},
                     (placement){self->on_gpu, false, AT_GUARD_PAGE, AT_GUARD_PAGE});
}

belay_status trial_post(trial *t, belay_comm *comm, const belay_opts *opts)
{
    note_trial(t, "posted");
    const void *send = t->where.in_place ? t->recv.data : t->send.data;
    return belay_allreduce(comm, send, t->recv.data, t->what.count, t->what.dtype, t->what.op, opts,
                           &t->token);
}

static void check_output(const trial *t)
{
    size_t width = reference_bytes(t->what.dtype);
    void *output = buffer_read(&t->recv);
    size_t wrong = 0;
    size_t first = 0;
    size_t last = 0;
    for (size_t i = 0; i < t->what.count; i++) {
        uint64_t expected = reference_result(&t->what, t->ranks, i);
        if (reference_matches(t->what.dtype, load(output, width, i), expected))
            continue;
        first = wrong++ ? first : i;
        last = i;
    }
    if (wrong)
        fail("%zu elements are wrong, from %zu to %zu. The first is %#" PRIx64 ", not %#" PRIx64
             "; ranks 0 and %d gave %#" PRIx64 " and %#" PRIx64,
             wrong, first, last, load(output, width, first),
             reference_result(&t->what, t->ranks, first), t->ranks - 1,
             reference_input(&t->what, 0, first), reference_input(&t->what, t->ranks - 1, first));
    free(output);
}

void trial_check(const trial *t)
{
    note_trial(t, "checked");
    check_output(t);
    if (t->where.in_place)
        return;
    void *before = make_input(t);
    void *after = buffer_read(&t->send);
    if (memcmp(before, after, t->send.bytes) != 0)
        fail("the input has changed");
    free(before);
    free(after);
}

void trial_free(trial *t)
{
    if (!t->where.in_place)
        buffer_free(&t->send);
    buffer_free(&t->recv);
}

void trial_abandon(trial *t)
{
    free(buffer_read(&t->recv));
    if (!t->where.in_place)
        free(buffer_read(&t->send));
    trial_free(t);
}

void trial_finish(trial *t)
{
    note_trial(t, "waited for");
    expect_ok(t->token);
    trial_check(t);
    trial_free(t);
}

void expect_allreduce(job_rank *self, size_t count, uint64_t seed)
{
    trial t = trial_sum(self, count, seed);
    expect_posted(trial_post(&t, self->comm, &self->opts));
    trial_finish(&t);
}
