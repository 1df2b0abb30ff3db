#include "gpu/batch.h"

#include <stdlib.h>
#include <sys/param.h>

#include "util/dtype.h"
#include "util/refusal.h"

/* A collective, or a group, that would take more of CUDA's launch queue than this goes to the
 * kernel engine: its post could block. Ranks must therefore make so large a group alike. */
#define COPY_ENTRIES_MAX 300
#define GROUP_COPY_ENTRIES_MAX 600
/* A kernel, and a wait for another stream. */
#define KERNEL_ENTRIES 2

static belay_status add_part(batch *batch, tracker *tracker, size_t op_count)
{
    if (batch->count == batch->capacity) {
        batch_part *parts = realloc(batch->parts, (batch->capacity + 1) * sizeof *parts);
        if (parts)
            batch->parts = parts;
        launch_header *header =
            parts ? aligned_alloc(_Alignof(launch_header), ARGUMENTS_MAX) : NULL;
        if (!header)
            return refuse(BELAY_ERR_NO_MEMORY, "no memory for a launch");
        parts[batch->capacity++].header = header;
    }

    batch_part *part = &batch->parts[batch->count];
    *part = (batch_part){.header = part->header};
    belay_status status = tracker_take(tracker, op_count, &part->launch);
    if (status == BELAY_OK) {
        batch->count++;
        batch->entries += KERNEL_ENTRIES;
    }
    return status;
}

typedef bool (*op_filter)(const posted_op *op);

static bool is_two_sided(const posted_op *op)
{
    return !signature_is_one_sided(&op->signature);
}

static bool is_transfer(const posted_op *op)
{
    return signature_is_transfer(&op->signature);
}

static belay_status add_kernel(batch *batch, planner *planner, tracker *tracker,
                               const posted_op *ops, size_t count, op_filter is_wanted)
{
    size_t wanted = 0;
    for (size_t i = 0; i < count; i++)
        wanted += is_wanted(&ops[i]);
    if (!wanted)
        return BELAY_OK;

    belay_status status = add_part(batch, tracker, wanted);
    if (status != BELAY_OK)
        return status;
    batch_part *part = &batch->parts[batch->count - 1];
    for (size_t i = 0, at = 0; i < count; i++)
        if (is_wanted(&ops[i]))
            part->launch->ops[at++] = &ops[i];
    part->runs_aside = is_wanted == is_transfer;
    batch->forks |= part->runs_aside;
    return arguments_for_kernel(planner, part->launch->ops, wanted, part->header, &part->shape);
}

static belay_status add_copies(batch *batch, planner *planner, tracker *tracker,
                               const copy_engine *copier, const posted_op *op)
{
    belay_status status = add_part(batch, tracker, 1);
    if (status != BELAY_OK)
        return status;
    batch_part *part = &batch->parts[batch->count - 1];
    status = arguments_for_copy_engine(planner, op, part->header);
    if (status != BELAY_OK)
        return status;
    part->by_copy_engine = true;
    part->launch->ops[0] = op;
    part->launch->copies = copy_engine_count_copies(part->header);
    part->launch->ignores_halt = copier->uses_memcpy;
    return BELAY_OK;
}

/* 0 if it goes to the kernel engine. The two ends of a send cannot know how the other has grouped
 * it, nor the ranks of an alltoallv how large the others' segments are; so neither could agree on
 * when to leave the copy engine. */
static belay_status count_copy_entries(planner *planner, const copy_engine *copier,
                                       const posted_op *op, size_t *entries)
{
    *entries = 0;
    if (!copier || !signature_is_collective(&op->signature) || op->extents)
        return BELAY_OK;

    const schedule *steps;
    belay_status status = planner_schedule(planner, &op->signature, &steps);
    if (status == BELAY_OK)
        *entries = copy_engine_entries(copier, steps,
                                       op->signature.count * dtype_bytes(op->signature.dtype));
    if (*entries > COPY_ENTRIES_MAX)
        *entries = 0;
    return status;
}

static belay_status plan(batch *batch, planner *planner, tracker *tracker,
                         const copy_engine *copier, const posted_op *ops, size_t count)
{
    size_t total = 0;
    size_t entries;
    belay_status status = BELAY_OK;
    for (size_t i = 0; i < count && status == BELAY_OK; i++) {
        status = count_copy_entries(planner, copier, &ops[i], &entries);
        total += entries;
    }
    if (status != BELAY_OK)
        return status;
    if (!total || total > GROUP_COPY_ENTRIES_MAX)
        return add_kernel(batch, planner, tracker, ops, count, is_two_sided);

    batch->entries += total;
    status = add_kernel(batch, planner, tracker, ops, count, is_transfer);
    for (size_t i = 0; i < count && status == BELAY_OK; i++) {
        status = count_copy_entries(planner, copier, &ops[i], &entries);
        if (status == BELAY_OK && entries)
            status = add_copies(batch, planner, tracker, copier, &ops[i]);
        else if (status == BELAY_OK && signature_is_collective(&ops[i].signature))
            status = add_kernel(batch, planner, tracker, &ops[i], 1, is_two_sided);
    }
    return status;
}

static belay_status add_one_sided(batch *batch, const planner *planner, tracker *tracker,
                                  const copy_engine *copier, const posted_op *ops, size_t count,
                                  op_kind kind)
{
    size_t left = 0;
    for (size_t i = 0; i < count; i++)
        left += ops[i].signature.kind == kind;
    batch->has_one_sided |= left > 0;

    for (const posted_op *op = ops; left > 0;) {
        size_t taken = MIN(left, ONE_SIDED_PER_LAUNCH);
        belay_status status = add_part(batch, tracker, taken);
        if (status != BELAY_OK)
            return status;
        batch_part *part = &batch->parts[batch->count - 1];
        for (size_t at = 0; at < taken; op++)
            if (op->signature.kind == kind)
                part->launch->ops[at++] = op;
        batch->entries += one_sided_plan(planner, copier, part->launch, part->header, &part->shape);
        left -= taken;
    }
    return BELAY_OK;
}

belay_status batch_plan(batch *batch, planner *planner, tracker *tracker, const copy_engine *copier,
                        const posted_op *ops, size_t count)
{
    batch->count = 0;
    batch->entries = 0;
    batch->has_one_sided = batch->forks = false;
    belay_status status = add_one_sided(batch, planner, tracker, copier, ops, count, OP_PUT);
    if (status == BELAY_OK)
        status = plan(batch, planner, tracker, copier, ops, count);
    if (status == BELAY_OK)
        status = add_one_sided(batch, planner, tracker, copier, ops, count, OP_WAIT);
    if (status != BELAY_OK)
        batch_drop(batch, 0);
    return status;
}

void batch_drop(batch *batch, size_t first)
{
    for (size_t i = first; i < batch->count; i++)
        tracker_drop(batch->parts[i].launch);
    batch->count = 0;
}

void batch_free(batch *batch)
{
    for (size_t i = 0; i < batch->capacity; i++)
        free(batch->parts[i].header);
    free(batch->parts);
}
