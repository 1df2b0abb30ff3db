/* How a failure passes between a communicator and the children that were split from it.
 *
 * A child fails with its parent until its split has ended, since a rank that the parent lost may
 * never come. After that only a child that fails together does, and its own failure passes to the
 * parent, which is what links ranks of different colors. Control loop only. */
#pragma once

#include "comm/handle.h"

/* Enters the child in the list of its lineage.parent, and fails it if that has failed. */
void family_adopt(belay_comm *child);
/* Once, after the communicator has failed. */
void family_spread(belay_comm *comm);
/* Fails a communicator with another's failure. `rank` is the culprit's number in `to`, or -1. */
void family_relay(belay_comm *to, const belay_failure *failure, int rank);
