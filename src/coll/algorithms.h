/* The algorithms, which write one rank's schedule into a draft. All need at least two ranks. */
#pragma once

#include "coll/draft.h"
#include "coll/islands.h"

/* No step of a logarithmic algorithm involves more ranks than this. */
#define ALGORITHM_RADIX 8

typedef enum algorithm_id {
    ALGORITHM_DIRECT,      /* one exchange */
    ALGORITHM_LOGARITHMIC, /* few messages */
    ALGORITHM_SPLIT,       /* few bytes: each rank sees to a share of the buffer */
    ALGORITHM_BY_ISLAND,   /* the same, with few bytes between islands */
    ALGORITHM_COUNT
} algorithm_id;

/* No level joins more than `radix` ranks or islands. */
typedef void algorithm(draft *d, const islands *map, int radix);

/* schedule_tree.c: towards a root and away from it. */
algorithm tree_allreduce, tree_reduce, tree_broadcast, tree_gather, tree_scatter;
/* schedule_shift.c: all ranks alike, at growing distances. */
algorithm shift_allgather, shift_reduce_scatter, shift_alltoall;
/* schedule_split.c: every piece has an owner. */
algorithm split_allreduce, split_reduce, split_broadcast, split_allgather, split_reduce_scatter;

/* Numbers below a count, written in a base. */
typedef struct digits {
    int base;
    int places;
} digits;

static inline int digits_weight(digits form, int place)
{
    int weight = 1;

    while (place-- > 0)
        weight *= form.base;
    return weight;
}

/* The fewest places, and then the least base, with a base of at most `radix`. */
static inline digits digits_for(int count, int radix)
{
    digits form = {.base = radix};

    while (digits_weight(form, form.places) < count)
        form.places++;
    form.base = 2;
    while (digits_weight(form, form.places) < count)
        form.base++;
    return form;
}
