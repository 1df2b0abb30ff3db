/* A timer that cannot fail to be set. It may run early (when memory is short, or the process has
 * been paused), so its function looks at clock_now. Control loop only, but for timer_poke. */
#pragma once

#include "progress/loop.h"

typedef struct timer {
    struct event due;
    loop_task task; /* `run` gets this */
} timer;

void timer_init(timer *alarm, void (*run)(loop_task *task));
/* Replaces the time that was set before. */
void timer_set(timer *alarm, nanos when);
/* Runs it soon. Any thread. */
void timer_poke(timer *alarm);
void timer_cancel(timer *alarm);
