#include "harness/trial.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define UNWRITTEN 0x5a

void trial_note(const trial *t, const char *doing)
{
    const reduction *what = &t->op.what;
    note("%s %s of %zu x %s, %s, root %d, seed %" PRIu64 ", %s memory, %s, send %p, recv %p", doing,
         operation_name(t->op.kind), what->count, reference_dtype_name(what->dtype),
         operation_reduces(t->op.kind) ? reference_op_name(what->op) : "-", t->op.root, what->seed,
         t->where.on_gpu ? "device" : "host", t->where.in_place ? "in place" : "out of place",
         t->send.data, t->recv.data);
}

static operation_shape shape_of(const trial *t)
{
    return operation_shape_at(&t->op, t->rank, t->ranks, t->where.in_place);
}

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

static void store(void *array, size_t width, size_t index, uint64_t bits)
{
    switch (width) {
    case 1:
        ((uint8_t *)array)[index] = (uint8_t)bits;
        break;
    case 2:
        ((uint16_t *)array)[index] = (uint16_t)bits;
        break;
    case 4:
        ((uint32_t *)array)[index] = (uint32_t)bits;
        break;
    default:
        ((uint64_t *)array)[index] = bits;
        break;
    }
}

/* What one of the trial's buffers holds before the operation, on the heap. */
static void *image_before(const trial *t, const buffer *which)
{
    void *image = malloc(which->bytes + 1);
    expect(image);
    memset(image, UNWRITTEN, which->bytes);
    if (which == &t->recv && !t->where.in_place)
        return image;

    operation_shape shape = shape_of(t);
    input_style style = operation_style(&t->op, t->ranks);
    size_t width = reference_bytes(t->op.what.dtype);
    for (size_t i = 0; i < shape.send_count; i++)
        store(image, width, shape.send_at + i, reference_input(&t->op.what, style, t->rank, i));
    return image;
}

static void *image_after(const trial *t)
{
    void *image = image_before(t, &t->recv);
    const reduction *what = &t->op.what;
    operation_shape shape = shape_of(t);
    input_style style = operation_style(&t->op, t->ranks);
    size_t width = reference_bytes(what->dtype);
    for (const output_piece *piece = shape.pieces; piece < shape.pieces + shape.piece_count;
         piece++) {
        for (size_t i = 0; i < piece->count; i++) {
            size_t from = piece->from_index + i;
            store(image, width, shape.recv_at + piece->at + i,
                  piece->from_rank == FROM_ALL_RANKS
                      ? reference_result(what, style, t->ranks, from)
                      : reference_input(what, style, piece->from_rank, from));
        }
    }
    return image;
}

static void fill(const trial *t, const buffer *which)
{
    void *image = image_before(t, which);
    buffer_write(which, image);
    free(image);
}

void trial_refill(trial *t, uint64_t seed)
{
    t->op.what.seed = seed;
    fill(t, &t->recv);
    if (!t->where.in_place)
        fill(t, &t->send);
}

trial trial_of(int rank, int ranks, operation op, placement where)
{
    where.in_place &= operation_can_be_in_place(&op);
    trial t = {.op = op, .where = where, .rank = rank, .ranks = ranks};
    operation_shape shape = shape_of(&t);
    size_t width = reference_bytes(op.what.dtype);
    bool holds_more_input = where.in_place && shape.send_count > shape.recv_count;
    t.recv =
        buffer_new(where.on_gpu, (holds_more_input ? shape.send_count : shape.recv_count) * width,
                   where.recv_offset);
    if (!where.in_place)
        t.send = buffer_new(where.on_gpu, shape.send_count * width, where.send_offset);
    trial_refill(&t, op.what.seed);

    bool has_scalar = operation_reduces(op.kind) && op.what.op == BELAY_PREMUL_SUM;
    if (has_scalar && where.on_gpu && (op.pattern + (uint64_t)rank) % 2) {
        uint64_t scalar = 0;
        store(&scalar, width, 0, reference_scalar(op.what.dtype, rank));
        t.scalar = buffer_new(true, width, width);
        buffer_write(&t.scalar, &scalar);
    }
    return t;
}

trial trial_new(int rank, int ranks, reduction what, placement where)
{
    return trial_of(rank, ranks, (operation){.what = what, .pattern = what.seed}, where);
}

trial trial_plain(const job_rank *self, operation_kind kind, size_t count, uint64_t seed)
{
    operation op = {.kind = kind,
                    .what = {BELAY_F32, BELAY_SUM, count, seed},
                    .root = (int)(seed % (uint64_t)self->size),
                    .pattern = seed};
    return trial_of(self->rank, self->size, op,
                    (placement){self->on_gpu, false, AT_GUARD_PAGE, AT_GUARD_PAGE});
}

trial trial_sum(const job_rank *self, size_t count, uint64_t seed)
{
    return trial_plain(self, DO_ALLREDUCE, count, seed);
}

static void check_output(const trial *t)
{
    belay_dtype dtype = t->op.what.dtype;
    size_t width = reference_bytes(dtype);
    void *output = buffer_read(&t->recv);
    void *expected = image_after(t);
    size_t wrong = 0;
    size_t first = 0;
    size_t last = 0;
    for (size_t i = 0; i < t->recv.bytes / width; i++) {
        uint64_t got = load(output, width, i);
        uint64_t wanted = load(expected, width, i);
        if (got == wanted ||
            (operation_reduces(t->op.kind) && reference_matches(dtype, got, wanted)))
            continue;
        first = wrong++ ? first : i;
        last = i;
    }
    if (wrong) {
        input_style style = operation_style(&t->op, t->ranks);
        fail("%zu of %zu elements are wrong, from %zu to %zu. The first is %#" PRIx64
             ", not %#" PRIx64 " (%#x if unwritten); there ranks 0 and %d gave %#" PRIx64
             " and %#" PRIx64,
             wrong, t->recv.bytes / width, first, last, load(output, width, first),
             load(expected, width, first), UNWRITTEN, t->ranks - 1,
             reference_input(&t->op.what, style, 0, first),
             reference_input(&t->op.what, style, t->ranks - 1, first));
    }
    free(output);
    free(expected);
}

void trial_check(const trial *t)
{
    trial_note(t, "checked");
    check_output(t);
    if (t->where.in_place)
        return;
    void *before = image_before(t, &t->send);
    void *after = buffer_read(&t->send);
    if (memcmp(before, after, t->send.bytes) != 0)
        fail("the input has changed");
    free(before);
    free(after);
}

void trial_free(trial *t)
{
    if (t->scalar.data)
        buffer_free(&t->scalar);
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
    trial_note(t, "waited for");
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
