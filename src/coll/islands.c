#include "coll/islands.h"

#include <stdlib.h>

bool islands_make(const topology *group, bool as_one, islands *made)
{
    size_t size = (size_t)group->size;
    int *room = calloc(4 * size + 1, sizeof(int));
    if (!room)
        return false;

    islands map = {
        .members = room, .position = room + size, .of = room + 2 * size, .first = room + 3 * size};
    for (int rank = 0; rank < group->size; rank++) {
        int lowest = as_one ? 0 : group->island[rank];
        map.of[rank] = lowest == rank ? map.count++ : map.of[lowest];
        map.position[rank] = map.first[map.of[rank] + 1]++;
    }
    for (int island = 0; island < map.count; island++) {
        if (map.first[island + 1] > map.largest)
            map.largest = map.first[island + 1];
        map.first[island + 1] += map.first[island];
    }
    for (int rank = 0; rank < group->size; rank++) {
        map.position[rank] += map.first[map.of[rank]];
        map.members[map.position[rank]] = rank;
    }
    *made = map;
    return true;
}

void islands_free(islands *made)
{
    free(made->members);
}
