/* Collectives that move the fewest bytes. Every piece has an owner, which combines it or hands it
 * out, and in each island a carrier, which alone takes it over the network. The owner is the
 * carrier in its own island; so with one island, all talk straight to the owner. */

#include "coll/algorithms.h"

#define NO_ROOT (-1)

typedef struct piece {
    int owner;
    int part;
    int segment;
    /* In a broadcast: it gives the piece to its island's carrier itself, and needs no copy. */
    int root;
} piece;

/* Deals the pieces out evenly. Among islands of one size, ranks in the same position meet. */
static int carrier_of(const islands *map, int island, piece p)
{
    return island_member(map, island, map->position[p.owner] - map->first[island]);
}

/* How many exchanges lie between an owner and all other ranks. */
static int reach(const islands *map)
{
    return map->count == 1 ? 1 : 2;
}

static void begin_split(draft *d, const islands *map, int parts, int exchanges, bool reduces)
{
    d->made.parts = (uint32_t)parts;
    d->made.step_count = (uint32_t)exchanges + 1;
    if (map->count == 1)
        return;

    if (reduces)
        d->made.message_cells = d->made.scratch_cells = d->widening;
    for (int island = 0; island < map->count; island++) {
        int size = island_size(map, island);
        uint32_t carried = (uint32_t)((d->size + size - 1) / size);
        if (size > 1 && carried > d->made.message_cells)
            d->made.message_cells = carried;
    }
}

/* ---- Towards the owner ---- */

static void begin_combining_island(draft *d, const islands *map, piece p)
{
    int island = map->of[d->rank];

    draft_begin(d, 1, p.part);
    for (int i = map->first[island]; i < map->first[island + 1]; i++)
        draft_from(d,
                   map->members[i] == d->rank ? port_input(p.segment) : port_peer(map->members[i]));
}

/* An island of one has nothing to combine, and sends its input as it is. */
static void begin_combining_islands(draft *d, const islands *map, piece p)
{
    schedule_port own = port_input(p.segment);

    if (island_size(map, map->of[d->rank]) > 1) {
        own = port_scratch(0);
        begin_combining_island(d, map, p);
        draft_to(d, wide_if(true, own));
    }
    draft_begin(d, 2, p.part);
    for (int island = 0; island < map->count; island++) {
        int carrier = carrier_of(map, island, p);
        draft_from(d, wide_if(island_size(map, island) > 1,
                              carrier == d->rank ? own : port_peer(carrier)));
    }
}

/* At the owner it leaves a move open on the result, in step reach(). */
static void converge(draft *d, const islands *map, piece p)
{
    int island = map->of[d->rank];
    int carrier = carrier_of(map, island, p);

    if (d->rank != carrier) {
        draft_copy(d, 0, p.part, port_input(p.segment), port_peer(carrier));
    } else if (d->rank != p.owner) {
        begin_combining_island(d, map, p);
        draft_to(d, wide_if(island_size(map, island) > 1, port_peer(p.owner)));
    } else if (map->count == 1) {
        begin_combining_island(d, map, p);
    } else {
        begin_combining_islands(d, map, p);
    }
}

/* ---- Away from the owner ---- */

static bool has_root(const islands *map, int island, piece p)
{
    return p.root != NO_ROOT && map->of[p.root] == island;
}

static void to_island(draft *d, const islands *map, piece p)
{
    int island = map->of[d->rank];

    for (int i = 1; i < island_size(map, island); i++) {
        int member = island_member(map, island, map->position[d->rank] - map->first[island] + i);
        if (member != p.root)
            draft_to(d, port_peer(member));
    }
}

/* A step later than it could, so that the piece shares a message with the others that this rank
 * carries. */
static void pass_output_to_island(draft *d, const islands *map, int step, piece p)
{
    int island = map->of[d->rank];
    int others = island_size(map, island) - 1 - (has_root(map, island, p) && d->rank != p.root);

    if (others == 0)
        return;
    draft_begin(d, step, p.part);
    draft_from(d, port_output(p.segment));
    to_island(d, map, p);
}

static void hand_out(draft *d, const islands *map, int step, piece p)
{
    draft_to(d, port_output(p.segment));
    if (map->count == 1) {
        to_island(d, map, p);
        return;
    }
    for (int i = 1; i < map->count; i++) {
        int island = (map->of[d->rank] + i) % map->count;
        if (!has_root(map, island, p))
            draft_to(d, port_peer(carrier_of(map, island, p)));
    }
    pass_output_to_island(d, map, step + 1, p);
}

/* The owner has a move open on the piece, in `step`. */
static void spread(draft *d, const islands *map, int step, piece p)
{
    int island = map->of[d->rank];
    int carrier = carrier_of(map, island, p);
    schedule_port output = port_output(p.segment);

    if (d->rank == p.owner) {
        hand_out(d, map, step, p);
    } else if (d->rank != carrier) {
        if (d->rank != p.root)
            draft_copy(d, step + reach(map), p.part, port_peer(carrier), output);
    } else if (has_root(map, island, p)) {
        if (d->rank != p.root)
            draft_copy(d, step, p.part, port_peer(p.root), output);
        pass_output_to_island(d, map, step + 1, p);
    } else {
        draft_copy(d, step + 1, p.part, port_peer(p.owner), output);
        to_island(d, map, p);
    }
}

/* ---- The collectives ---- */

void split_reduce_scatter(draft *d, const islands *map, int radix)
{
    (void)radix;
    begin_split(d, map, 1, reach(map), true);
    for (int owner = 0; owner < d->size; owner++) {
        converge(d, map, (piece){owner, .segment = owner, .root = NO_ROOT});
        if (owner == d->rank)
            draft_to(d, port_output(0));
    }
}

void split_allgather(draft *d, const islands *map, int radix)
{
    (void)radix;
    begin_split(d, map, 1, reach(map), false);
    for (int owner = 0; owner < d->size; owner++) {
        if (owner == d->rank) {
            draft_begin(d, 0, 0);
            draft_from(d, port_input(0));
        }
        spread(d, map, 0, (piece){owner, .segment = owner, .root = NO_ROOT});
    }
}

void split_allreduce(draft *d, const islands *map, int radix)
{
    (void)radix;
    begin_split(d, map, d->size, 2 * reach(map), true);
    for (int owner = 0; owner < d->size; owner++) {
        piece p = {owner, .part = owner, .root = NO_ROOT};
        converge(d, map, p);
        spread(d, map, reach(map), p);
    }
}

void split_reduce(draft *d, const islands *map, int radix)
{
    (void)radix;
    begin_split(d, map, d->size, reach(map) + 1, true);
    for (int owner = 0; owner < d->size; owner++) {
        converge(d, map, (piece){owner, .part = owner, .root = NO_ROOT});
        if (d->rank == owner)
            draft_to(d, owner == d->root ? port_output(0) : port_peer(d->root));
        else if (d->rank == d->root)
            draft_copy(d, reach(map) + 1, owner, port_peer(owner), port_output(0));
    }
}

/* The root owns nothing: it has the whole buffer to send as it is. */
void split_broadcast(draft *d, const islands *map, int radix)
{
    (void)radix;
    begin_split(d, map, d->size - 1, reach(map) + 1, false);
    for (int part = 0; part < d->size - 1; part++) {
        piece p = {part < d->root ? part : part + 1, .part = part, .root = d->root};
        int carrier = carrier_of(map, map->of[d->root], p);

        if (d->rank == d->root) {
            draft_copy(d, 0, part, port_input(0), port_output(0));
            draft_to(d, port_peer(p.owner));
            if (carrier != p.owner && carrier != d->root)
                draft_to(d, port_peer(carrier));
        } else if (d->rank == p.owner) {
            draft_begin(d, 1, part);
            draft_from(d, port_peer(d->root));
        }
        spread(d, map, 1, p);
    }
}
