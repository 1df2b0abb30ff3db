/* Collectives in which all ranks do the same, after Bruck. A piece is known by the distance that it
 * has come or has to go, and each step covers one digit of that. With one digit, every piece goes
 * straight to its rank. */

#include "coll/algorithms.h"

static int rank_after(const draft *d, int distance)
{
    return (d->rank + distance) % d->size;
}

static int rank_before(const draft *d, int distance)
{
    return (d->rank + d->size - distance) % d->size;
}

/* The share of a distance that one place stands for. */
static int hop_at(digits form, int place, int distance)
{
    int weight = digits_weight(form, place);

    return distance / weight % form.base * weight;
}

/* 0 for no distance. */
static int places_in(digits form, int distance)
{
    int places = 0;

    while (digits_weight(form, places) <= distance)
        places++;
    return places;
}

static digits begin_shifts(draft *d, int radix)
{
    digits form = digits_for(d->size, radix);

    d->made.step_count = (uint32_t)form.places + 1;
    d->made.message_cells = (uint32_t)digits_weight(form, form.places - 1);
    return form;
}

/* How many hops of this place a piece can add to its distance and stay within the group. */
static int hops_left(const draft *d, digits form, int place, int distance)
{
    int hops = (d->size - 1 - distance) / digits_weight(form, place);

    return hops < form.base ? hops : form.base - 1;
}

void shift_allgather(draft *d, const islands *map, int radix)
{
    digits form = begin_shifts(d, radix);

    (void)map;
    for (int distance = 0; distance < d->size; distance++) {
        schedule_port output = port_output(rank_before(d, distance));
        int arrival = places_in(form, distance);
        schedule_port source = distance == 0
                                   ? port_input(0)
                                   : port_peer(rank_before(d, hop_at(form, arrival - 1, distance)));

        draft_copy(d, arrival, 0, source, output);
        for (int place = arrival; place < form.places; place++) {
            int hops = hops_left(d, form, place, distance);
            if (hops > 0 && place > arrival) {
                draft_begin(d, place, 0);
                draft_from(d, output);
            }
            for (int hop = 1; hop <= hops; hop++)
                draft_to(d, port_peer(rank_after(d, hop * digits_weight(form, place))));
        }
    }
}

/* An allgather backwards: the highest place goes first, and only it carries inputs as they are. */
static void reduce_towards(draft *d, digits form, int distance)
{
    schedule_port held = port_input(rank_after(d, distance));
    int places = places_in(form, distance);
    int departure = form.places - places;

    if (departure == 0) {
        draft_begin(d, 0, 0);
        draft_from(d, held);
    }
    for (int step = 1; step <= departure; step++) {
        int place = form.places - step;
        draft_begin(d, step, 0);
        draft_from(d, held);
        for (int hop = 1; hop <= hops_left(d, form, place, distance); hop++)
            draft_from(
                d, wide_if(step > 1, port_peer(rank_before(d, hop * digits_weight(form, place)))));
        if (step < departure) {
            held = wide_if(true, port_scratch(distance * (int)d->widening));
            draft_to(d, held);
        }
    }

    if (distance == 0)
        draft_to(d, port_output(0));
    else
        draft_to(d, wide_if(departure > 0,
                            port_peer(rank_after(d, hop_at(form, places - 1, distance)))));
}

void shift_reduce_scatter(draft *d, const islands *map, int radix)
{
    digits form = begin_shifts(d, radix);

    (void)map;
    if (form.places > 1)
        d->made.scratch_cells = (uint32_t)digits_weight(form, form.places - 2) * d->widening;
    if (d->made.scratch_cells > d->made.message_cells)
        d->made.message_cells = d->made.scratch_cells;
    for (int distance = 0; distance < d->size; distance++)
        reduce_towards(d, form, distance);
}

void shift_alltoall(draft *d, const islands *map, int radix)
{
    digits form = begin_shifts(d, radix);

    (void)map;
    d->made.scratch_cells = form.places > 1 ? (uint32_t)d->size : 0;
    for (int distance = 0; distance < d->size; distance++) {
        schedule_port held = port_input(rank_after(d, distance));
        int places = places_in(form, distance);

        /* Even an input that need not leave yet is put aside: in place, it may be overwritten. */
        for (int place = 0; place < places; place++) {
            int hop = hop_at(form, place, distance);
            if (hop > 0) {
                draft_copy(d, place, 0, held, port_peer(rank_after(d, hop)));
                held = port_peer(rank_before(d, hop));
            } else if (held.place != PORT_SCRATCH) {
                draft_copy(d, place, 0, held, port_scratch(distance));
                held = port_scratch(distance);
            }
        }
        draft_copy(d, places, 0, held, port_output(rank_before(d, distance)));
    }
}
