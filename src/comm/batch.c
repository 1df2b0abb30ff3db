#include "comm/batch.h"

#include <stdlib.h>

#include "comm/assembly.h"
#include "comm/window_arguments.h"
#include "util/refusal.h"

/* Turns and locks are taken by address, so that threads that name the same communicators in
 * different orders cannot block each other. Returns the first. */
static batch *order_for_locking(batch *batches, size_t count)
{
    batch *first = NULL;
    for (size_t i = 0; i < count; i++) {
        batch **place = &first;
        while (*place && (uintptr_t)(*place)->comm < (uintptr_t)batches[i].comm)
            place = &(*place)->next_to_lock;
        batches[i].next_to_lock = *place;
        *place = &batches[i];
    }
    return first;
}

static bool needs_ledger(const batch *batch, const posted_op *op)
{
    return !batch->is_captured || !op->signature.on_stream;
}

static belay_status take_turns(batch *first)
{
    for (batch *each = first; each; each = each->next_to_lock) {
        if (!each->device_count)
            continue;
        belay_status status = gpu_begin_post(each->comm->assembly->gpu, each->device_ops,
                                             each->device_count, &each->is_captured);
        if (status != BELAY_OK)
            return status;
        each->has_turn = true;
    }
    return BELAY_OK;
}

/* ---- With the engine locks, under which a halted engine has either seen a post or not ---- */

static belay_status check_room(const batch *batch, nanos now)
{
    static const char *const names[CLASS_COUNT] = {"collectives", "sends", "receives", "puts",
                                                   "waits"};
    size_t needed[CLASS_COUNT] = {0};
    for (size_t i = 0; i < batch->count; i++)
        needed[ledger_class(&batch->ops[i].signature)] += needs_ledger(batch, &batch->ops[i]);

    const assembly *parts = batch->comm->assembly;
    size_t limit = (size_t)parts->settings.max_in_flight;
    belay_status status = BELAY_OK;
    for (op_class each = 0; each < CLASS_COUNT; each++) {
        if (needed[each] > limit)
            return refuse(BELAY_ERR_INVALID,
                          "the group has %zu %s for one communicator, but max_in_flight is %zu",
                          needed[each], names[each], limit);
        if (!needed[each] || needed[each] <= ledger_room(parts->ledger, each))
            continue;
        engine_pass(&batch->comm->engine, now);
        size_t room = ledger_room(parts->ledger, each);
        if (needed[each] > room)
            status = refuse(BELAY_ERR_AGAIN,
                            "%zu %s are in flight, and %zu more would exceed max_in_flight",
                            limit - room, names[each], needed[each]);
    }
    return status;
}

/* A window's destroy sets its state, and then looks into the ledger under this lock. */
static belay_status check_usable(const batch *batch)
{
    belay_status status = comm_check_healthy(batch->comm);
    for (size_t i = 0; i < batch->count && status == BELAY_OK; i++)
        if (signature_is_one_sided(&batch->ops[i].signature))
            status = window_check_ready(batch->ops[i].target.window);
    return status;
}

/* BELAY_ERR_AGAIN only if trying again can help. */
static belay_status check_all(batch *first, nanos now)
{
    belay_status verdict = BELAY_OK;
    for (batch *each = first; each; each = each->next_to_lock) {
        belay_status room = check_room(each, now);
        belay_status health = check_usable(each);
        if (health != BELAY_OK)
            return health;
        if (room == BELAY_ERR_INVALID)
            return room;
        if (room != BELAY_OK)
            verdict = room;
    }
    return verdict;
}

static const posted_op *enter_op(ledger *book, const posted_op *op, nanos now)
{
    if (op->signature.kind != OP_WAIT)
        return ledger_post(book, op, now);
    posted_op wait = *op;
    window_accept_wait(&wait);
    return ledger_post(book, &wait, now);
}

static void enter(batch *batch, nanos now)
{
    const assembly *parts = batch->comm->assembly;
    size_t on_device = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (!needs_ledger(batch, &batch->ops[i]))
            continue;
        const posted_op *entered = enter_op(parts->ledger, &batch->ops[i], now);
        if (entered->signature.on_stream)
            batch->entered[on_device++] = entered;
        else if (ledger_is_head(parts->ledger, entered) || entered->signature.kind == OP_WAIT)
            batch->is_due = true;
    }
    if (batch->device_count)
        gpu_note_posted(parts->gpu, batch->is_captured ? NULL : batch->entered, now);
}

static belay_status enter_all(batch *first)
{
    for (batch *each = first; each; each = each->next_to_lock)
        engine_lock(&each->comm->engine);
    nanos now = clock_now();
    belay_status status = check_all(first, now);

    for (batch *each = first; each; each = each->next_to_lock) {
        engine *engine = &each->comm->engine;
        if (status == BELAY_OK)
            enter(each, now);
        /* Only if something is next in line: behind others, the pass would just keep the caller. */
        if (each->is_due)
            engine_pass(engine, now);
        /* A rank that lags finds its peers' data there and never waits. Waking the loop for each of
         * its posts would keep it behind for good. */
        if (each->is_due && ledger_is_empty(each->comm->assembly->ledger))
            engine_attend(engine, now);
        engine_unlock(engine);
        if (each->device_count < each->count)
            engine_nudge(engine, now);
    }
    return status;
}

/* ---- With no lock ---- */

static void launch(const batch *batch)
{
    gpu_launch(batch->comm->assembly->gpu);
    if (!batch->is_captured)
        return;

    belay_status health = comm_check_healthy(batch->comm);
    for (size_t i = 0; i < batch->device_count; i++) {
        free(batch->device_ops[i].extents);
        request_end(batch->device_ops[i].request, health);
    }
}

belay_status batch_post(batch *batches, size_t count)
{
    batch *first = order_for_locking(batches, count);
    belay_status status = take_turns(first);
    if (status == BELAY_OK)
        status = enter_all(first);

    /* Not by address, which differs between ranks: kernels on one stream would wait for each other.
     */
    for (size_t i = 0; i < count; i++) {
        if (batches[i].has_turn && status == BELAY_OK)
            launch(&batches[i]);
        else if (batches[i].has_turn)
            gpu_cancel_post(batches[i].comm->assembly->gpu);
    }
    return status;
}
