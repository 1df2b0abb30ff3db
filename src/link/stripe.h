/* Chooses the rail for each chunk. A large one goes where it is likely to arrive first, judging by
 * backlog and speed; small ones all take one rail. No I/O and no clock of its own. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "link/nic.h"
#include "util/clock.h"

#define STRIPE_FROM_BYTES 8192

typedef struct stripe_rail {
    size_t backlog; /* bytes on their way */
    nanos arrived_at;
    /* Recent large chunks, and the time that they took; older ones count for less. */
    double timed_bytes;
    double timed_nanos;
} stripe_rail;

typedef struct stripe {
    int next; /* breaks ties, so that equal rails take turns */
    stripe_rail rails[RAILS_MAX];
} stripe;

/* `carriers` are bits; -1 if there is none. */
int stripe_choose(const stripe *s, unsigned carriers, size_t bytes, nanos now);
void stripe_on_sent(stripe *s, int rail, size_t bytes);
void stripe_on_arrived(stripe *s, int rail, size_t bytes, nanos sent_at, nanos now);
void stripe_on_lost(stripe *s, int rail, size_t bytes);
