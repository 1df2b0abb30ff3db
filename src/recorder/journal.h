/* The flight recorder's rare events: communicators that come and go, rails, and verdicts. It is the
 * process's, so that it still tells why a communicator failed after that has been destroyed.
 *
 * Any thread. Its lock is held only to copy one event. A forked child starts with an empty one. */
#pragma once

#include <stdbool.h>

#include "util/clock.h"

#define JOURNAL_EVENTS 256

/* Dumps store these numbers, and the layout of an event. */
typedef enum event_kind {
    EVENT_CREATED = 1,
    EVENT_DESTROYED = 2,
    EVENT_RAIL_DOWN = 3,
    EVENT_RAIL_UP = 4,
    EVENT_FAILURE = 5
} event_kind;

typedef struct journal_event {
    uint64_t serial; /* counted from 1 */
    nanos at;        /* on clock_raw */
    uint64_t comm_id;
    uint32_t kind;
    int32_t rank; /* this process's, in that communicator */
    int32_t peer; /* at the rail's other end, or to blame; -1: none */
    int32_t cause;
    char comm_name[64];
    char text[400];
} journal_event;

/* Gives it its serial, and the time unless it has one. */
void journal_add(const journal_event *event);
/* 0 before the first. */
uint64_t journal_newest(void);
/* False if that event is not there, or no longer. */
bool journal_read(uint64_t serial, journal_event *event);
