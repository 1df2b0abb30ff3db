#include "gpu/tracker.h"

#include "util/thread.h"

/* A GPU's store wakes no one, so the loop polls: soon after a change, then ever more slowly. */
#define PROXY_POLL_MIN (50 * MICROSECOND)
#define POLL_MIN (200 * MICROSECOND)
#define POLL_MAX MILLISECOND
#define HEALTH_PERIOD (250 * MILLISECOND)
/* The lease, and then far longer than a kernel's `started` takes to reach the host. */
#define QUIET_AFTER (HALT_LEASE_NANOS + 600 * MICROSECOND)

static uint32_t read_word(const uint32_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

bool tracker_has_finished(const tracker *tracker, uint32_t launch)
{
    return (int32_t)(read_word(&tracker->page->done) - launch) >= 0;
}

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

/* A broken context runs no kernel, so all that shows of it is that nothing changes. */
static void check_if_stalled(tracker *tracker, nanos now)
{
    if (now - nanos_max(tracker->changed_at, tracker->checked_at) < HEALTH_PERIOD ||
        atomic_exchange(&tracker->is_checking, true))
        return;
    tracker->checked_at = now;
    if (!thread_start("belay-gpu-check", check_on_worker, tracker))
        atomic_store(&tracker->is_checking, false);
}

static void count_retired(tracker *tracker, uint32_t done)
{
    uint32_t before = atomic_exchange(&tracker->retired, done);
    atomic_fetch_sub(&tracker->device->launches, (int)(done - before));
}

static void follow_kernels(tracker *tracker, uint32_t finished, uint32_t done, nanos now)
{
    const kernel_page *page = tracker->page;
    for (uint32_t i = 0; i < finished; i++)
        ledger_finish(tracker->ledger, QUEUE_DEVICE, now);
    if (!ledger_head(tracker->ledger, QUEUE_DEVICE) ||
        (int32_t)(read_word(&page->started) - done) <= 0)
        return;

    ledger_note_started(tracker->ledger, QUEUE_DEVICE, now);
    ledger_note_waiting(tracker->ledger, QUEUE_DEVICE,
                        __atomic_load_n(&page->waiting_for, __ATOMIC_RELAXED));
    uint32_t mismatch = read_word(&page->mismatch);
    if (mismatch)
        signature_fail_mismatch(tracker->scope, tracker->rank, &page->own, (int)mismatch - 1,
                                &page->theirs);
}

static bool is_idle(const tracker *tracker)
{
    uint32_t launched = atomic_load(&tracker->launched);
    if (abort_is_halted(tracker->scope))
        return atomic_load(&tracker->retired) == launched || atomic_load(&tracker->is_broken);
    return atomic_load(&tracker->flushed) == launched;
}

static bool poll_kernels(engine_part *part, nanos now)
{
    tracker *tracker = container_of(part, struct tracker, engine_part);
    if (is_idle(tracker))
        return false;

    uint32_t done = read_word(&tracker->page->done);
    uint32_t finished = done - atomic_load(&tracker->retired);
    if (finished) {
        count_retired(tracker, done);
        tracker->changed_at = now;
    }
    check_if_stalled(tracker, now);
    /* After `done` was read: a kernel gives up only after the halt, so those have all succeeded. */
    if (abort_is_halted(tracker->scope))
        return false;

    bool moved = tracker->proxy && proxy_poll(tracker->proxy);
    if (moved)
        tracker->changed_at = now;
    if (!tracker->proxy || !proxy_has_backlog(tracker->proxy))
        atomic_store_explicit(&tracker->flushed, done, memory_order_release);
    follow_kernels(tracker, finished, done, now);
    return moved || (finished && tracker->proxy);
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
    tracker->engine_part = (engine_part){.poll = poll_kernels, .rest = next_poll};
    tracker->page->waiting_for = -1;
}

uint32_t tracker_add_launch(tracker *tracker, nanos now)
{
    if (is_idle(tracker))
        tracker->changed_at = now;
    return atomic_fetch_add(&tracker->launched, 1) + 1;
}

void tracker_drop_launch(tracker *tracker)
{
    atomic_fetch_sub(&tracker->launched, 1);
}

void tracker_halt(tracker *tracker)
{
    __atomic_store_n(&tracker->page->halt, 1, __ATOMIC_SEQ_CST);
    atomic_store(&tracker->halted_at, clock_raw());
}

bool tracker_is_drained(const tracker *tracker)
{
    return tracker_has_finished(tracker, atomic_load(&tracker->launched)) ||
           atomic_load(&tracker->is_broken);
}

bool tracker_is_quiet(const tracker *tracker)
{
    if (tracker_is_drained(tracker))
        return true;
    if (clock_raw() - atomic_load(&tracker->halted_at) < QUIET_AFTER)
        return false;
    /* Whichever kernel starts from here on reads the halt word first. */
    return tracker_has_finished(tracker, read_word(&tracker->page->started));
}

void tracker_retire_all(tracker *tracker)
{
    count_retired(tracker, atomic_load(&tracker->launched));
}
