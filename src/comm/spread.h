/* on_failure=spread: keeps the output of a failed GPU operation from reaching any peer.
 *
 * A stream that runs on would hand that output to the next operation. If that is another
 * communicator's, it ends OK at ranks that know of no failure. So the stream is held until every
 * other communicator of the process that has this option has failed too. Control loop only. */
#pragma once

#include "progress/loop.h"

struct assembly;

typedef struct spreading {
    bool may_hold; /* from when the communicator is ready until its stream has been let go */
    nanos release_at;
    struct event timer;
} spreading;

/* When the communicator becomes ready. */
void spread_prepare(struct assembly *parts);
/* After its halt, once or more. It is not quiet until may_hold is false. */
void spread_begin(struct assembly *parts);
