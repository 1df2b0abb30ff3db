#include "member/tree.h"

#include "member/rank_bits.h"

tree_place tree_find_place(const uint64_t *out, int size, int rank)
{
    tree_place place = {.parent = -1};
    for (int part = 1; part < size; part *= TREE_RADIX) {
        int block = part * TREE_RADIX;
        int first = rank - rank % block;
        int leader = bits_first_outside(out, first, rank);
        if (leader != rank) {
            place.parent = leader;
            break;
        }
        for (int from = rank - rank % part + part; from < first + block; from += part) {
            int limit = from + part < size ? from + part : size;
            int child = bits_first_outside(out, from, limit);
            if (child < limit)
                place.children[place.child_count++] = child;
        }
    }
    return place;
}
