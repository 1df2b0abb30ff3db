/* The flight recorder of one communicator: when each of its last operations was posted, started
 * and ended. It is always on, so an entry costs a few plain stores: no lock, no allocation, and no
 * reading of the clock, which alone takes 100 ns in some virtual machines.
 *
 * One thread at a time writes, and any thread reads. Times are on clock_raw. A zeroed one is empty.
 */
#pragma once

#include <belay.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "util/clock.h"

#define RECORDER_ENTRIES 1024

typedef struct recorded_op {
    uint64_t number;
    uint64_t signature[2]; /* the recorder does not look inside */
    nanos posted_at;
    nanos started_at; /* 0 unless its kernel was seen to start */
    nanos ended_at;   /* 0 while it is pending */
    belay_status status;
} recorded_op;

typedef struct recorder_entry {
    _Atomic uint64_t serial; /* 0 while the entry is being replaced */
    _Atomic uint64_t number;
    _Atomic uint64_t signature[2];
    _Atomic nanos posted_at;
    _Atomic nanos started_at;
    _Atomic nanos ended_at;
    atomic_int status;
} recorder_entry;

_Static_assert(sizeof(recorder_entry) == 64, "an entry is one cache line");

typedef struct recorder {
    _Atomic uint64_t newest;
    recorder_entry room[RECORDER_ENTRIES + 1]; /* the entries begin at its first whole cache line */
} recorder;

/* Returns the operation's serial, counted from 1. `signature` is 16 bytes; `now` is on clock_now.
 */
uint64_t recorder_post(recorder *self, uint64_t number, const void *signature, nanos now);
/* These two do nothing if newer operations have taken its place. */
void recorder_start(recorder *self, uint64_t serial, nanos now);
void recorder_end(recorder *self, uint64_t serial, belay_status status, nanos now);

/* 0 before the first post. */
uint64_t recorder_newest(const recorder *self);
/* False if that operation is not there, or no longer. */
bool recorder_read(const recorder *self, uint64_t serial, recorded_op *op);
