/* Simulated time and chance: what happens next, and the seeded numbers that decide it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "util/clock.h"

typedef struct appointment {
    nanos at;
    uint64_t order;
    void (*run)(void *arg);
    void *arg;
} appointment;

typedef struct agenda {
    nanos now;
    uint64_t random;
    uint64_t added;
    appointment *heap;
    size_t count;
    size_t capacity;
} agenda;

void agenda_init(agenda *self, uint64_t seed);
void agenda_free(agenda *self);
/* Those of one instant run in the order in which they were added. */
void agenda_add(agenda *self, nanos delay, void (*run)(void *arg), void *arg);
/* False if nothing is left. */
bool agenda_run_next(agenda *self);

uint64_t agenda_bits(agenda *self);
int agenda_pick(agenda *self, int below);
bool agenda_one_in(agenda *self, int count);
/* From 0 to `most`. */
nanos agenda_span(agenda *self, nanos most);

/* calloc and realloc that end the program if memory is short. */
void *sim_allocate(size_t count, size_t bytes);
void *sim_resize(void *old, size_t bytes);
