/* Collectives over a tree. Each level joins a few groups under the leader of the first: within the
 * islands, and then across them. With one level, every rank talks straight to the root. */

#include "coll/algorithms.h"

typedef struct tree {
    const islands *map;
    int root;
    digits within;
    digits across;
    int levels;
} tree;

/* Where a rank is, counted so that the root is at 0, 0. */
typedef struct seat {
    int island;
    int index;
} seat;

static tree tree_for(const draft *d, const islands *map, int radix)
{
    tree t = {map, d->root, digits_for(map->largest, radix), digits_for(map->count, radix), 0};

    t.levels = t.within.places + t.across.places;
    return t;
}

static seat seat_of(const tree *t, int rank)
{
    const islands *map = t->map;
    int island = map->of[rank];
    int size = island_size(map, island);
    int origin = island == map->of[t->root] ? map->position[t->root] : map->first[island];

    return (seat){(island - map->of[t->root] + map->count) % map->count,
                  (map->position[rank] - origin + size) % size};
}

/* -1 if there is no such seat. */
static int rank_at(const tree *t, seat at)
{
    const islands *map = t->map;
    int island = (at.island + map->of[t->root]) % map->count;
    int origin = at.island == 0 ? map->position[t->root] - map->first[island] : 0;

    if (at.island >= map->count || at.index >= island_size(map, island))
        return -1;
    return island_member(map, island, origin + at.index);
}

/* Of the groups that `level` joins with that of `rank`, the leader of the nth; -1 past the last. */
static int sibling(const tree *t, int level, int rank, int nth)
{
    bool is_within = level < t->within.places;
    digits form = is_within ? t->within : t->across;
    int weight = digits_weight(form, is_within ? level : level - t->within.places);
    seat at = seat_of(t, rank);
    int number = is_within ? at.index : at.island;

    number += nth * weight - number % (weight * form.base);
    if (nth >= form.base)
        return -1;
    return rank_at(t, is_within ? (seat){at.island, number} : (seat){number, 0});
}

/* Who stands for `rank` once this many levels are joined. */
static int leader(const tree *t, int levels, int rank)
{
    return levels == 0 ? rank : sibling(t, levels - 1, rank, 0);
}

/* The level at which a rank hands over to its parent; for the root, the number of levels. */
static int height_of(const tree *t, int rank)
{
    int level = 0;

    while (level < t->levels && leader(t, level + 1, rank) == rank)
        level++;
    return level;
}

/* ---- One piece for the whole tree ---- */

static void make_room_for_partials(draft *d, const tree *t)
{
    if (t->levels > 1)
        d->made.message_cells = d->made.scratch_cells = d->widening;
}

/* Opens the move that combines a level. Only level 0 has the inputs as they are. */
static void begin_combining(draft *d, const tree *t, int level)
{
    schedule_port own = level == 0 ? port_input(0) : port_scratch(0);

    draft_begin(d, level + 1, 0);
    for (int nth = 0, rank; (rank = sibling(t, level, d->rank, nth)) >= 0; nth++) {
        /* A single level has every rank. In rank order, its bits do not depend on the root. */
        int source = t->levels == 1 ? nth : rank;
        draft_from(d, wide_if(level > 0, source == d->rank ? own : port_peer(source)));
    }
}

/* Leaves a move open, in step `levels`, on all that this rank has collected by then. */
static void climb(draft *d, const tree *t, int levels)
{
    if (levels == 0) {
        draft_begin(d, 0, 0);
        draft_from(d, port_input(0));
    }
    for (int level = 0; level < levels; level++) {
        begin_combining(d, t, level);
        if (level + 1 < levels)
            draft_to(d, wide_if(true, port_scratch(0)));
    }
}

static void to_siblings(draft *d, const tree *t, int level, bool is_wide)
{
    for (int nth = 0, rank; (rank = sibling(t, level, d->rank, nth)) >= 0; nth++)
        if (rank != d->rank)
            draft_to(d, wide_if(is_wide, port_peer(rank)));
}

/* Stores the open move's result and hands it down the lowest `levels`, ending in the last step. */
static void descend(draft *d, const tree *t, int levels)
{
    draft_to(d, port_output(0));
    for (int level = levels - 1; level >= 0; level--) {
        if (sibling(t, level, d->rank, 1) < 0)
            continue;
        if (level < levels - 1) {
            draft_begin(d, (int)d->made.step_count - 2 - level, 0);
            draft_from(d, port_output(0));
        }
        to_siblings(d, t, level, false);
    }
}

static schedule_port parent_port(const draft *d, const tree *t, int height)
{
    return port_peer(leader(t, height + 1, d->rank));
}

static void descend_from_parent(draft *d, const tree *t, int height)
{
    draft_begin(d, (int)d->made.step_count - 1 - height, 0);
    draft_from(d, parent_port(d, t, height));
    descend(d, t, height);
}

void tree_reduce(draft *d, const islands *map, int radix)
{
    tree t = tree_for(d, map, radix);
    int height = height_of(&t, d->rank);

    d->made.step_count = (uint32_t)t.levels + 1;
    make_room_for_partials(d, &t);
    climb(d, &t, height);
    draft_to(d,
             d->rank == t.root ? port_output(0) : wide_if(height > 0, parent_port(d, &t, height)));
}

void tree_broadcast(draft *d, const islands *map, int radix)
{
    tree t = tree_for(d, map, radix);

    d->made.step_count = (uint32_t)t.levels + 1;
    if (d->rank != t.root) {
        descend_from_parent(d, &t, height_of(&t, d->rank));
        return;
    }
    draft_begin(d, 0, 0);
    draft_from(d, port_input(0));
    descend(d, &t, t.levels);
}

/* The leaders at the top all exchange what they have, which saves a step. Each combines the same
 * values in the same order, and so gets the same bits. */
void tree_allreduce(draft *d, const islands *map, int radix)
{
    tree t = tree_for(d, map, radix);
    int height = height_of(&t, d->rank);
    int top = t.levels - 1;

    d->made.step_count = 2 * (uint32_t)t.levels;
    make_room_for_partials(d, &t);
    if (height < top) {
        climb(d, &t, height);
        draft_to(d, wide_if(height > 0, parent_port(d, &t, height)));
        descend_from_parent(d, &t, height);
        return;
    }

    climb(d, &t, top);
    to_siblings(d, &t, top, top > 0);
    if (top > 0)
        draft_to(d, wide_if(true, port_scratch(0)));
    begin_combining(d, &t, top);
    descend(d, &t, top);
}

/* ---- A piece for each rank ---- */

/* A piece's way through this rank. */
typedef struct passage {
    schedule_port source;
    schedule_port destination;
    int arrival;
    int departure;
} passage;

/* On the way from `owner` to the root; false if that does not lead through this rank. */
static bool find_passage(const draft *d, const tree *t, int height, int owner, passage *way)
{
    if (leader(t, height, owner) != d->rank)
        return false;

    int arrival = 0;
    while (leader(t, arrival, owner) != d->rank)
        arrival++;
    *way = (passage){
        .source = arrival == 0 ? port_input(0) : port_peer(leader(t, arrival - 1, owner)),
        .destination = d->rank == t->root ? port_output(owner) : parent_port(d, t, height),
        .arrival = arrival,
        .departure = height,
    };
    return true;
}

static schedule_port opposite(schedule_port port)
{
    if (port.place >= 0)
        return port;
    return port.place == PORT_INPUT ? port_output(port.index) : port_input(port.index);
}

static passage reversed(const tree *t, passage way)
{
    return (passage){opposite(way.destination), opposite(way.source), t->levels - way.departure,
                     t->levels - way.arrival};
}

/* The most ranks under one child of the root. */
static uint32_t largest_branch(const draft *d, const tree *t)
{
    int ranks = t->across.places == 0
                    ? digits_weight(t->within, t->within.places - 1)
                    : t->map->largest * digits_weight(t->across, t->across.places - 1);

    return (uint32_t)(ranks < d->size ? ranks : d->size);
}

static void relay_pieces(draft *d, const tree *t, bool towards_root)
{
    int height = height_of(t, d->rank);
    int cells = 0;

    d->made.step_count = (uint32_t)t->levels + 1;
    d->made.message_cells = largest_branch(d, t);
    d->made.scratch_cells = t->levels > 2 ? d->made.message_cells : 0;
    for (int owner = 0; owner < d->size; owner++) {
        passage way;
        if (!find_passage(d, t, height, owner, &way))
            continue;
        if (!towards_root)
            way = reversed(t, way);

        /* A buffer can be read or written in any step, but a message only in its own. */
        if (way.destination.place < 0)
            way.departure = way.arrival;
        if (way.source.place >= 0 && way.arrival < way.departure) {
            draft_copy(d, way.arrival, 0, way.source, port_scratch(cells));
            way.source = port_scratch(cells++);
        }
        draft_copy(d, way.departure, 0, way.source, way.destination);
    }
}

void tree_gather(draft *d, const islands *map, int radix)
{
    tree t = tree_for(d, map, radix);

    relay_pieces(d, &t, true);
}

void tree_scatter(draft *d, const islands *map, int radix)
{
    tree t = tree_for(d, map, radix);

    relay_pieces(d, &t, false);
}
