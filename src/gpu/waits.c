#include "gpu/waits.h"

#include "window/blame.h"

void waits_open_gate(launch *launch)
{
    if (launch->is_gated)
        __atomic_store_n(&tracker_cell(launch)->gate, launch->run, __ATOMIC_RELEASE);
    launch->is_gated = false;
}

/* These two give false if nothing is known to hold the launch up. */

static bool ask_counters(const launch *launch, late_wait *found)
{
    uint64_t left = launch->tracker->board->left;
    for (size_t i = 0; i < launch->op_count; i++) {
        const posted_op *wait = launch->ops[i];
        *found = (late_wait){.wait = wait->signature, .count = window_count_for(wait)};
        /* The kernel reports a sender that has left. */
        if (found->count < wait->signature.count && !(left >> wait->signature.root & 1))
            return true;
    }
    return false;
}

static bool ask_kernel(const launch *launch, late_wait *found)
{
    const host_cell *cell = tracker_cell(launch);
    int peer = __atomic_load_n(&cell->waiting_for, __ATOMIC_ACQUIRE);
    *found = (late_wait){.wait = {.count = __atomic_load_n(&cell->wanted, __ATOMIC_RELAXED),
                                  .number = __atomic_load_n(&cell->place, __ATOMIC_RELAXED),
                                  .root = (uint32_t)peer},
                         .count = __atomic_load_n(&cell->count, __ATOMIC_RELAXED)};
    return peer >= 0 && peer < launch->tracker->group->size;
}

/* The timeout that has passed, or 0. A captured launch has no operations. */
static nanos passed_timeout(const launch *launch, nanos now)
{
    if (!launch->op_count)
        return now - launch->replay.since >= launch->replay.timeout ? launch->replay.timeout : 0;
    for (size_t i = 0; i < launch->op_count; i++)
        if (now >= ledger_deadline(launch->tracker->ledger, launch->ops[i]))
            return launch->ops[i]->timeout;
    return 0;
}

void waits_follow(launch *launch, nanos now, late_wait *late)
{
    late_wait found;
    if (!(launch->is_gated ? ask_counters(launch, &found) : ask_kernel(launch, &found))) {
        waits_open_gate(launch);
        return;
    }
    found.timeout = launch->has_started ? passed_timeout(launch, now) : 0;
    if (found.timeout && !late->timeout)
        *late = found;
}

void waits_judge(const tracker *tracker, const late_wait *late)
{
    if (late->timeout)
        blame_late_signal(tracker->scope, tracker->group, &late->wait, late->count, late->timeout);
    if (__atomic_load_n(&tracker->page->has_stale_window, __ATOMIC_RELAXED))
        abort_fail(tracker->scope, BELAY_ERR_DEVICE, tracker->rank,
                   "rank %d has replayed a put or a wait on a window that it has destroyed",
                   tracker->rank);
}
