/* Runs the ledger's host sends and receives: the oldest to and from each peer, side by side. Data
 * waits in the links until its receive is posted, and a send stops when they are full; so nothing
 * is allocated. With the engine lock held. */
#pragma once

#include "coll/host.h"

typedef struct transfer_way {
    size_t done[RANKS_MAX]; /* bytes of each peer's oldest */
    uint64_t stalled;       /* a bit for each peer that could not go on in the last run */
} transfer_way;

/* Starts zeroed, but for the host. */
typedef struct transfers {
    const host *host;
    transfer_way sends;
    transfer_way receives;
} transfers;

/* Stops once it has done about `budget` of work. True if it did any. */
bool transfers_run(transfers *self, size_t budget, nanos now);
/* Is there work for which no link will ask for a pass? */
bool transfers_want_a_run(const transfers *self);
