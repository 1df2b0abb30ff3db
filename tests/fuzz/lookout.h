/* A real detector whose peers are the fuzzer. Whatever it is told, what it says must be valid. */
#pragma once

#include "fuzz/input.h"
#include "watchdog/detector.h"

typedef struct lookout {
    rank_card cards[RANKS_MAX];
    roster group;
    detector judge;
    workload work;
    ledger_view transfer;
    tally transfers;
    nanos now;
} lookout;

/* The script picks its rank, the size, and what it is waiting for. */
void lookout_open(lookout *self, input *script);
void lookout_close(lookout *self);
/* Some rank other than its own. */
int lookout_pick_peer(const lookout *self, input *script);
/* Lets some time pass, in which the peer may connect or go. */
void lookout_pass_time(lookout *self, input *script, int peer);
