#include "progress/spin.h"

#include <sched.h>

#include "util/clock.h"

/* Less than a time slice, and more than a few ranks take for their passes. */
#define SLICE_LOST (1250 * MICROSECOND)
/* A loss among this many cheap yields is chance, or a preemption that sleeping would not avoid. */
#define CHEAP_YIELDS 12
/* The next try may cost as much again, so it waits many times as long. */
#define SHY_FACTOR 32
#define SHY_MAX (250 * MILLISECOND)

static _Thread_local int yields_on_trial;
static _Thread_local nanos crowded_until;

void spin_yield(void)
{
    nanos before = clock_raw();
    sched_yield();
    nanos after = clock_raw();
    if (after - before < SLICE_LOST) {
        yields_on_trial -= yields_on_trial > 0;
        return;
    }
    if (yields_on_trial > 0)
        crowded_until = after + nanos_min(SHY_FACTOR * (after - before), SHY_MAX);
    yields_on_trial = CHEAP_YIELDS;
}

bool spin_is_crowded(void)
{
    if (crowded_until && clock_raw() >= crowded_until)
        crowded_until = 0;
    return crowded_until != 0;
}
