#include "util/clock.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>

/* clock_now is the raw time less `skipped`, and never more than `ceiling`. */
static _Atomic nanos skipped;
static _Atomic nanos ceiling;

nanos clock_raw(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

nanos clock_now(void)
{
    /* The ceiling comes first: a new one implies the `skipped` that goes with it, and an old one
     * caps the time even if this thread is paused between the lines. */
    nanos limit = atomic_load(&ceiling);
    nanos behind = atomic_load(&skipped);
    nanos now = clock_raw() - behind;
    return limit ? nanos_min(now, limit) : now;
}

nanos clock_to_raw(nanos now)
{
    bool may_stand_still = now >= atomic_load(&ceiling);
    return may_stand_still ? clock_raw() : now + atomic_load(&skipped);
}

static void raise_to(_Atomic nanos *value, nanos at_least)
{
    nanos seen = atomic_load(value);
    while (seen < at_least && !atomic_compare_exchange_weak(value, &seen, at_least))
        continue;
}

void clock_tick(nanos next_within)
{
    nanos raw = clock_raw();
    nanos limit = atomic_load(&ceiling);
    if (limit)
        raise_to(&skipped, raw - limit);
    raise_to(&ceiling, raw - atomic_load(&skipped) + next_within + CLOCK_SLACK);
}

struct timeval clock_timeval(nanos duration)
{
    nanos micros = (nanos_max(duration, 0) + MICROSECOND - 1) / MICROSECOND;
    return (struct timeval){.tv_sec = micros / 1000000, .tv_usec = micros % 1000000};
}

duration_text clock_describe(nanos duration)
{
    const nanos minute = 60 * SECOND;
    nanos millis = duration / MILLISECOND;
    nanos micros = duration / MICROSECOND;
    duration_text out;
    if (duration >= minute && duration % minute == 0)
        snprintf(out.text, sizeof out.text, "%lldm", (long long)(duration / minute));
    else if (duration >= SECOND)
        snprintf(out.text, sizeof out.text, "%.10gs", (double)millis / 1e3);
    else
        snprintf(out.text, sizeof out.text, "%.6gms", (double)micros / 1e3);
    return out;
}
