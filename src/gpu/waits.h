/* The host's share of a launch of waits: its gate and its deadline. For the tracker. */
#pragma once

#include "gpu/tracker.h"

/* Zeroed, it is none. */
typedef struct late_wait {
    op_signature wait; /* the one that holds the launch up, with the count that it wants */
    uint64_t count;
    nanos timeout;
} late_wait;

/* With the tracker's lock. */
void waits_open_gate(launch *launch);
/* With that and the engine's, unless the scope has halted. Opens the gate once the kernel behind it
 * has nothing to wait for. Fills in `late` if the launch is past its deadline. */
void waits_follow(launch *launch, nanos now, late_wait *late);
/* Without the tracker's lock: fails the scope for a late wait, or for a window that is gone. */
void waits_judge(const tracker *tracker, const late_wait *late);
