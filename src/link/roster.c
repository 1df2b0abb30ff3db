#include "link/roster.h"

#include <stdio.h>
#include <string.h>

bool roster_are_neighbours(const roster *group, int a, int b)
{
    const rank_card *first = &group->cards[a];
    const rank_card *second = &group->cards[b];
    return a == b ||
           (group->machine[a] == group->machine[b] && strcmp(first->host, second->host) == 0 &&
            (first->transports & second->transports & (1U << TRANSPORT_SHM)));
}

int roster_rails(const roster *group, int peer, rail_ends rails[RAILS_MAX])
{
    if (peer == group->rank)
        return 0;
    return nics_pair(&group->cards[group->rank].nics, &group->cards[peer].nics, group->rank < peer,
                     group->machine[group->rank] == group->machine[peer], rails);
}

call_route roster_route(const roster *group, int peer, const rail_ends *rail)
{
    call_route route = {.board = group->cards[peer].board};
    if (!rail)
        return route;

    const nic *own = &group->cards[group->rank].nics.nics[rail->own];
    route.to = group->cards[peer].nics.nics[rail->peer].address;
    if (!address_is_loopback(&route.to)) {
        route.from = own->address;
        snprintf(route.interface, sizeof route.interface, "%s", own->name);
    }
    return route;
}

rank_text roster_describe(const roster *group, int rank)
{
    rank_text described;
    if (group->cards && rank >= 0 && rank < group->size)
        snprintf(described.text, sizeof described.text, "rank %d (%s, pid %d)", rank,
                 group->cards[rank].host, group->cards[rank].pid);
    else
        snprintf(described.text, sizeof described.text, "rank %d", rank);
    return described;
}
