#include "gpu/tracker.h"

#include <stdlib.h>

#include "gpu/waits.h"
#include "util/feed.h"
#include "util/refusal.h"
#include "util/thread.h"

/* A GPU's store wakes no one, so the loop polls: soon after a change, then ever more slowly. */
#define PROXY_POLL_MIN (50 * MICROSECOND)
#define POLL_MIN (200 * MICROSECOND)
#define POLL_MAX MILLISECOND
#define HEALTH_PERIOD (250 * MILLISECOND)
#define HALTED_PEER_PATIENCE SECOND
/* The lease, and then far longer than a kernel's `started` takes to reach the host. */
#define QUIET_AFTER (HALT_LEASE_NANOS + 600 * MICROSECOND)

static uint32_t read_word(const uint32_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

bool tracker_has_finished(const tracker *tracker, uint32_t cell, uint32_t run)
{
    return (int32_t)(read_word(&tracker->page->cells[cell].done) - run) >= 0;
}

static bool has_finished(const launch *launch)
{
    return read_word(&tracker_cell(launch)->done) == launch->run;
}

static bool is_running(const launch *launch)
{
    uint32_t done = read_word(&tracker_cell(launch)->done);
    return (int32_t)(read_word(&tracker_cell(launch)->started) - done) > 0;
}

static bool holds_for_all(tracker *tracker, list_node *list, bool (*holds)(const launch *launch))
{
    bool does = true;
    pthread_mutex_lock(&tracker->lock);
    list_each (node, list)
        does = does && holds(container_of(node, launch, node));
    pthread_mutex_unlock(&tracker->lock);
    return does;
}

static bool never(const launch *launch)
{
    (void)launch;
    return false;
}

static bool will_see_halt(const launch *launch)
{
    return launch->ignores_halt ? has_finished(launch) : !is_running(launch);
}

/* ---- Launches ---- */

static launch *take_spare(tracker *tracker)
{
    launch *taken = NULL;
    pthread_mutex_lock(&tracker->lock);
    list_node *node = list_take(&tracker->spare);
    if (node) {
        taken = container_of(node, launch, node);
    } else if (tracker->cells_used < CELLS_MAX && (taken = malloc(sizeof *taken))) {
        *taken = (launch){.tracker = tracker, .cell = tracker->cells_used++};
        list_init(&taken->node);
    }
    pthread_mutex_unlock(&tracker->lock);
    return taken;
}

belay_status tracker_take(tracker *tracker, size_t op_count, launch **taken)
{
    launch *spare = take_spare(tracker);
    if (!spare)
        return refuse(BELAY_ERR_NO_MEMORY,
                      "no memory for a launch; a communicator can have %d in graphs and in flight",
                      CELLS_MAX);
    if (op_count > spare->op_capacity) {
        free(spare->ops);
        spare->ops = calloc(op_count, sizeof(const posted_op *));
        spare->op_capacity = spare->ops ? op_count : 0;
    }
    if (!spare->ops) {
        tracker_drop(spare);
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a launch");
    }

    spare->run = read_word(&tracker_cell(spare)->done) + 1;
    spare->op_count = op_count;
    spare->copies = 0;
    spare->ignores_halt = false;
    spare->has_started = false;
    spare->is_waits = false;
    spare->is_gated = false;
    *taken = spare;
    return BELAY_OK;
}

static void drop_locked(launch *launch)
{
    tracker *tracker = launch->tracker;
    if (!list_is_empty(&launch->node))
        atomic_fetch_sub(&tracker->live, 1);
    atomic_fetch_sub(&tracker->device->queue_entries, launch->entries);
    launch->entries = 0;
    list_remove(&launch->node);
    list_append(&tracker->spare, &launch->node);
}

void tracker_drop(launch *launch)
{
    tracker *tracker = launch->tracker;
    pthread_mutex_lock(&tracker->lock);
    drop_locked(launch);
    pthread_mutex_unlock(&tracker->lock);
}

void tracker_follow(tracker *tracker, launch *launch, bool is_captured, nanos now)
{
    __atomic_store_n(&tracker_cell(launch)->waiting_for, -1, __ATOMIC_RELAXED);
    pthread_mutex_lock(&tracker->lock);
    if (list_is_empty(&tracker->pending))
        tracker->changed_at = now;
    list_append(is_captured ? &tracker->captured : &tracker->pending, &launch->node);
    atomic_fetch_add(&tracker->live, 1);
    if (launch->is_gated && abort_is_halted(tracker->scope))
        waits_open_gate(launch);
    else if (launch->is_gated)
        waits_follow(launch, now, &(late_wait){0});
    pthread_mutex_unlock(&tracker->lock);
}

/* ---- A broken context ---- */

void tracker_check_health(tracker *tracker)
{
    CUresult result = device_health(tracker->device);
    if (result == CUDA_SUCCESS)
        return;
    abort_fail(tracker->scope, BELAY_ERR_DEVICE, tracker->rank, "the GPU of rank %d has failed: %s",
               tracker->rank, driver_error_text(result));
    atomic_store(&tracker->is_broken, true);
}

static void check_on_worker(void *arg)
{
    tracker *tracker = arg;
    tracker_check_health(tracker);
    atomic_store(&tracker->is_checking, false);
}

/* It runs no kernel, so all that shows of it is that nothing changes. */
static void check_if_stalled(tracker *tracker, nanos now)
{
    if (now - nanos_max(tracker->changed_at, tracker->checked_at) < HEALTH_PERIOD ||
        atomic_exchange(&tracker->is_checking, true))
        return;
    tracker->checked_at = now;
    if (!thread_start("belay-gpu-check", check_on_worker, tracker))
        atomic_store(&tracker->is_checking, false);
}

/* ---- Passes ---- */

static int waiting_for(const launch *launch)
{
    return __atomic_load_n(&tracker_cell(launch)->waiting_for, __ATOMIC_RELAXED);
}

static void note_running(ledger *ledger, launch *launch, nanos now)
{
    for (size_t i = 0; i < launch->op_count && !launch->has_started; i++)
        ledger_note_started(ledger, launch->ops[i], now);
    launch->has_started = true;

    int peer = waiting_for(launch);
    for (size_t i = 0; i < launch->op_count; i++) {
        const op_signature *signature = &launch->ops[i]->signature;
        bool may_wait = signature_is_collective(signature) || signature->root == peer;
        ledger_note_waiting(ledger, launch->ops[i], may_wait ? peer : -1);
    }
    uint32_t copy = read_word(&tracker_cell(launch)->copies_done) + 1;
    if (launch->copies)
        ledger_note_copy(ledger, launch->ops[0], copy, copy <= launch->copies ? launch->copies : 0);
}

/* Returns whether any has finished. */
static bool follow_pending(tracker *tracker, nanos now, late_wait *late)
{
    bool any = false;
    list_each_safe (node, &tracker->pending) {
        launch *each = container_of(node, launch, node);
        bool is_done = has_finished(each);
        /* After that: a kernel gives up only after the halt, so one that is done has succeeded. */
        bool is_healthy = !abort_is_halted(tracker->scope);
        for (size_t i = 0; i < each->op_count && is_done && is_healthy; i++)
            ledger_finish(tracker->ledger, each->ops[i], now);
        if (is_done)
            drop_locked(each);
        else if (is_healthy && read_word(&tracker_cell(each)->started) == each->run)
            note_running(tracker->ledger, each, now);
        if (!is_done && is_healthy && each->is_waits)
            waits_follow(each, now, late);
        any |= is_done;
    }
    return any;
}

/* Of the replays that run now, the ledger keeps the deadline of the one that is due first. */
static void follow_replays(tracker *tracker, nanos now, late_wait *late)
{
    const replay *due = NULL;
    list_each (node, &tracker->captured) {
        launch *each = container_of(node, launch, node);
        replay *latest = &each->replay;
        uint32_t started = read_word(&tracker_cell(each)->started);
        int32_t newer = (int32_t)(started - (each->run + (uint32_t)latest->number));
        if (newer > 0 || (newer == 0 && !each->has_started)) {
            if (feed_is_on() && !abort_is_halted(tracker->scope))
                feed_progress();
            each->has_started = true;
            latest->number += (uint32_t)newer;
            latest->since = tracker->changed_at = now;
            __atomic_store_n(&tracker_cell(each)->waiting_for, -1, __ATOMIC_RELAXED);
        }
        if (!each->has_started || tracker_has_finished(tracker, each->cell, started))
            continue;
        latest->waiting_for = waiting_for(each);
        if (each->is_waits)
            waits_follow(each, now, late);
        if (!due || latest->since + latest->timeout < due->since + due->timeout)
            due = latest;
    }
    if (due || tracker->shows_replay)
        ledger_show_replay(tracker->ledger, due);
    tracker->shows_replay = due != NULL;
    tracker->scanned_at = now;
}

static void check_for_mismatch(tracker *tracker)
{
    const kernel_page *page = tracker->page;
    uint32_t mismatch = read_word(&page->mismatch);
    if (!mismatch)
        return;
    op_signature own = page->own;
    if (signature_is_transfer(&own)) {
        own.kind = OP_RECV;
        own.root = mismatch - 1;
        const posted_op *posted =
            ledger_head(tracker->ledger, ledger_transfer_queue(true, OP_RECV, (int)mismatch - 1));
        if (posted && signature_of_transfer(&posted->signature).count == own.count)
            own = posted->signature;
    }
    signature_fail_mismatch(tracker->scope, tracker->rank, &own, (int)mismatch - 1, &page->theirs);
}

/* Its own failure is on its way, with the first cause, unless it exited with operations pending. */
static void check_for_halted_peer(tracker *tracker, nanos now)
{
    int peer = (int)read_word(&tracker->page->halted_peer) - 1;
    if (peer < 0)
        return;
    if (!tracker->peer_halted_at)
        tracker->peer_halted_at = now;
    if (now - tracker->peer_halted_at >= HALTED_PEER_PATIENCE)
        abort_fail(tracker->scope, BELAY_ERR_PEER_DEAD, peer,
                   "rank %d left with operations pending, while rank %d still needed its data",
                   peer, tracker->rank);
}

static bool is_idle(tracker *tracker)
{
    if (!abort_is_halted(tracker->scope))
        return !atomic_load(&tracker->live) && !atomic_load(&tracker->has_backlog) &&
               !tracker->shows_replay;
    return atomic_load(&tracker->is_broken) ||
           (!tracker_has_pending(tracker) &&
            holds_for_all(tracker, &tracker->captured, will_see_halt));
}

/* Returns whether any has finished. */
static bool follow_launches(tracker *tracker, nanos now)
{
    /* Until the proxy has looked again: a kernel may send, finish and be noticed in between. */
    if (tracker->proxy)
        atomic_store(&tracker->has_backlog, true);
    late_wait late = {0};
    pthread_mutex_lock(&tracker->lock);
    bool has_finished_any = follow_pending(tracker, now, &late);
    if (now - tracker->scanned_at >= POLL_MIN / 2 && !abort_is_halted(tracker->scope))
        follow_replays(tracker, now, &late);
    pthread_mutex_unlock(&tracker->lock);

    if (has_finished_any)
        tracker->changed_at = now;
    check_if_stalled(tracker, now);
    if (!abort_is_halted(tracker->scope)) {
        waits_judge(tracker, &late);
        check_for_mismatch(tracker);
        check_for_halted_peer(tracker, now);
    }
    return has_finished_any;
}

static bool poll_launches(engine_part *part, nanos now)
{
    tracker *tracker = container_of(part, struct tracker, engine_part);
    bool has_finished_any = !is_idle(tracker) && follow_launches(tracker, now);
    if (!tracker->proxy || abort_is_halted(tracker->scope))
        return false;

    /* Also while idle, so that the peers' receipts never fill the link. */
    bool moved = proxy_poll(tracker->proxy);
    atomic_store(&tracker->has_backlog, proxy_has_backlog(tracker->proxy));
    if (moved)
        tracker->changed_at = now;
    return moved || has_finished_any;
}

static nanos next_poll(engine_part *part, nanos now)
{
    tracker *tracker = container_of(part, struct tracker, engine_part);
    if (is_idle(tracker))
        return NANOS_NEVER;

    nanos delay =
        nanos_max((now - tracker->changed_at) / 4, tracker->proxy ? PROXY_POLL_MIN : POLL_MIN);
    /* On a common beat, so that many waiting communicators cost one wake-up. */
    return delay < POLL_MAX ? now + delay : (now / POLL_MAX + 1) * POLL_MAX;
}

void tracker_init(tracker *tracker)
{
    tracker->engine_part = (engine_part){.poll = poll_launches, .rest = next_poll};
    pthread_mutex_init(&tracker->lock, NULL);
    list_init(&tracker->pending);
    list_init(&tracker->captured);
    list_init(&tracker->spare);
}

/* ---- The way down ---- */

void tracker_halt(tracker *tracker)
{
    __atomic_store_n(&tracker->page->halt, 1, __ATOMIC_SEQ_CST);
    atomic_store(&tracker->halted_at, clock_raw());
    pthread_mutex_lock(&tracker->lock);
    list_each (node, &tracker->pending)
        waits_open_gate(container_of(node, launch, node));
    pthread_mutex_unlock(&tracker->lock);
}

bool tracker_has_pending(tracker *tracker)
{
    return !holds_for_all(tracker, &tracker->pending, never);
}

bool tracker_is_drained(tracker *tracker)
{
    return holds_for_all(tracker, &tracker->captured, never) &&
           (holds_for_all(tracker, &tracker->pending, has_finished) ||
            atomic_load(&tracker->is_broken));
}

bool tracker_is_quiet(tracker *tracker)
{
    if (tracker_is_drained(tracker) || atomic_load(&tracker->is_broken))
        return true;
    return clock_raw() - atomic_load(&tracker->halted_at) >= QUIET_AFTER &&
           holds_for_all(tracker, &tracker->pending, will_see_halt) &&
           holds_for_all(tracker, &tracker->captured, will_see_halt);
}

void tracker_free(tracker *tracker)
{
    while (!list_is_empty(&tracker->pending))
        tracker_drop(container_of(tracker->pending.next, launch, node));
    for (list_node *node; (node = list_take(&tracker->spare));) {
        launch *each = container_of(node, launch, node);
        free(each->ops);
        free(each);
    }
    free(tracker->proxy);
}
