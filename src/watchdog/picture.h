/* Reads a ledger into a workload, without its lock. One thread. */
#pragma once

#include "watchdog/gossip.h"

/* Zeroed, it shows nothing. It must not move, since the workload points into it. */
typedef struct picture {
    workload work;
    uint64_t moves;
    tally posted;
    tally finished;
    ledger_view others[1 + 4 * RANKS_MAX];
} picture;

/* True if anything has been posted, finished or replayed since the last. */
bool picture_take(picture *picture, const ledger *ledger, int size);
