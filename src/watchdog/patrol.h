/* One timer for all the watchdogs of a process, so that sixteen wake it no more often than one.
 * Control loop only. */
#pragma once

#include "util/clock.h"
#include "util/list.h"

typedef struct patrol_stop {
    /* Runs on every round, whoever asked for it. `pause` is the time that clock_now has skipped
     * since the last. It must ask for the next round, or leave. */
    void (*visit)(struct patrol_stop *stop, nanos pause);
    list_node node;
} patrol_stop;

/* False if memory is short. */
bool patrol_join(patrol_stop *stop);
void patrol_leave(patrol_stop *stop);
/* There will be a round at that time or before. */
void patrol_come_by(nanos time, nanos now);
