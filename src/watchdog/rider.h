/* A protocol of a higher layer that rides on the watchdog: it shares the control connections, the
 * detector's contacts and the pledges. Control loop only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "util/clock.h"

/* The longest message. */
#define RIDER_BYTES 768

struct gossip;
struct pledges;
struct watchdog;

/* The callbacks may send and use the pledges, but not call watchdog_attend. */
typedef struct rider {
    /* The message is aligned and padded. False if it makes no sense. */
    bool (*heard)(struct rider *self, int peer, const void *message, size_t bytes, nanos now);
    void (*connected)(struct rider *self, int peer);
    void (*proved)(struct rider *self, int peer);
    void (*disowned)(struct rider *self);
    /* Memory was short, so a message may have been dropped on a connection that lives on. */
    void (*starved)(struct rider *self);
    /* After the detector's tick. Says when to tick again, with every connection read first. */
    nanos (*tick)(struct rider *self, nanos now);
    /* After what the tick sent has gone out, and before a verdict fails the scope. */
    void (*flushed)(struct rider *self);
} rider;

/* In the same event as watchdog_start; or with NULL, before watchdog_stop. */
void watchdog_carry(struct watchdog *dog, rider *passenger);
struct gossip *watchdog_gossip(struct watchdog *dog);
struct pledges *watchdog_pledges(struct watchdog *dog);
void watchdog_send(struct watchdog *dog, int peer, const void *message, size_t bytes);
/* Ticks now. */
void watchdog_attend(struct watchdog *dog);
