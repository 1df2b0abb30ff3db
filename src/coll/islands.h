/* A group's ranks, sorted by island. Islands are numbered in the order of their lowest ranks, and
 * each lists its members in rank order. */
#pragma once

#include "coll/schedule.h"

typedef struct islands {
    int count;
    int largest;
    int *first;    /* per island and one more: where its members start */
    int *members;  /* island after island */
    int *position; /* per rank: where it is in `members` */
    int *of;       /* per rank: its island */
} islands;

/* With `as_one`, all ranks are taken to be neighbours. False if memory is short. */
bool islands_make(const topology *group, bool as_one, islands *made);
void islands_free(islands *made);

static inline int island_size(const islands *map, int island)
{
    return map->first[island + 1] - map->first[island];
}

/* The index wraps around, either way. */
static inline int island_member(const islands *map, int island, int index)
{
    int size = island_size(map, island);

    return map->members[map->first[island] + (index % size + size) % size];
}
