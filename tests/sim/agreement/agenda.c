#include "sim/agreement/agenda.h"

#include <stdio.h>
#include <stdlib.h>

static void *checked(void *made)
{
    if (!made) {
        fputs("the simulator is out of memory\n", stderr);
        abort();
    }
    return made;
}

void *sim_allocate(size_t count, size_t bytes)
{
    return checked(calloc(count, bytes));
}

void *sim_resize(void *old, size_t bytes)
{
    return checked(realloc(old, bytes));
}

void agenda_init(agenda *self, uint64_t seed)
{
    *self = (agenda){.now = SECOND, .random = seed};
    self->random = agenda_bits(self);
}

void agenda_free(agenda *self)
{
    free(self->heap);
}

static bool is_before(const appointment *a, const appointment *b)
{
    return a->at != b->at ? a->at < b->at : a->order < b->order;
}

void agenda_add(agenda *self, nanos delay, void (*run)(void *arg), void *arg)
{
    if (self->count == self->capacity) {
        self->capacity = 2 * self->capacity + 256;
        self->heap = sim_resize(self->heap, self->capacity * sizeof *self->heap);
    }
    appointment made = {self->now + delay, self->added++, run, arg};
    size_t place = self->count++;
    for (; place && is_before(&made, &self->heap[(place - 1) / 2]); place = (place - 1) / 2)
        self->heap[place] = self->heap[(place - 1) / 2];
    self->heap[place] = made;
}

bool agenda_run_next(agenda *self)
{
    if (!self->count)
        return false;

    appointment *heap = self->heap;
    appointment next = heap[0];
    appointment last = heap[--self->count];
    size_t place = 0;
    for (size_t child; (child = 2 * place + 1) < self->count; place = child) {
        child += child + 1 < self->count && is_before(&heap[child + 1], &heap[child]);
        if (!is_before(&heap[child], &last))
            break;
        heap[place] = heap[child];
    }
    heap[place] = last;

    self->now = next.at;
    next.run(next.arg);
    return true;
}

/* SplitMix64. */
uint64_t agenda_bits(agenda *self)
{
    uint64_t bits = self->random += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

int agenda_pick(agenda *self, int below)
{
    return (int)((agenda_bits(self) >> 32) * (uint64_t)below >> 32);
}

bool agenda_one_in(agenda *self, int count)
{
    return agenda_pick(self, count) == 0;
}

nanos agenda_span(agenda *self, nanos most)
{
    return (nanos)(agenda_bits(self) % (uint64_t)(most + 1));
}
