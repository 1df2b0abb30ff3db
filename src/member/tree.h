/* The tree that an agreement runs over. Ranks form aligned blocks of 4, 16, 64, ..., and the lowest
 * rank that remains in a block leads it. So whoever is lost, depth and degree stay logarithmic, and
 * only the edges of the lost ranks change. A pure function. */
#pragma once

#include <stdint.h>

#define TREE_RADIX 4
/* For up to 65,536 ranks. */
#define TREE_CHILDREN_MAX (8 * (TREE_RADIX - 1))

typedef struct tree_place {
    int parent; /* -1 at the top */
    int child_count;
    int children[TREE_CHILDREN_MAX]; /* in rank order */
} tree_place;

/* rank is not in `out`. */
tree_place tree_find_place(const uint64_t *out, int size, int rank);
