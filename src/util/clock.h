/* Time. Timeouts use clock_now, which skips the pauses of this process (SIGSTOP, a debugger, a
 * suspended VM), so that waking up blames nobody. Any thread. */
#pragma once

#include <stdint.h>
#include <sys/time.h>

typedef int64_t nanos;

#define MICROSECOND ((nanos)1000)
#define MILLISECOND ((nanos)1000000)
#define SECOND ((nanos)1000000000)
/* Later than any deadline, yet safe to add to a time. */
#define NANOS_NEVER (INT64_MAX / 4)

/* The control loop ticks while it is held (see progress/loop.h): this often, unless the watchdog's
 * rounds stand in. clock_now stands still once a tick is CLOCK_SLACK overdue. */
#define CLOCK_TICK (20 * MILLISECOND)
#define CLOCK_SLACK (25 * MILLISECOND)

nanos clock_now(void);
void clock_tick(nanos next_within);
/* CLOCK_MONOTONIC, pauses included: for spinning and for the caller's own waits. */
nanos clock_raw(void);
/* What clock_raw is for a fresh reading of clock_now. It mostly needs no second reading. */
nanos clock_to_raw(nanos now);

/* Negative durations give zero. */
struct timeval clock_timeval(nanos duration);

typedef struct duration_text {
    char text[24];
} duration_text;

/* "250ms", "1.5s", "10m" */
duration_text clock_describe(nanos duration);

static inline nanos nanos_min(nanos a, nanos b)
{
    return a < b ? a : b;
}

static inline nanos nanos_max(nanos a, nanos b)
{
    return a > b ? a : b;
}
