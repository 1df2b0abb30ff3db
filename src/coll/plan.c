#include "coll/plan.h"

#include "util/sizes.h"

#define CACHE_LINE ((size_t)64)

plan plan_make(const schedule *steps, size_t bytes, size_t best, size_t most)
{
    size_t cells =
        steps->message_cells > steps->scratch_cells ? steps->message_cells : steps->scratch_cells;
    size_t cell = cells * best <= most ? best : most / cells / CACHE_LINE * CACHE_LINE;
    size_t round_bytes = cell * steps->parts;

    return (plan){
        .round_bytes = round_bytes,
        .rounds = bytes <= round_bytes ? 1 : divide_up(bytes, round_bytes),
        .parts = steps->parts,
        .last_step = steps->step_count - 1,
    };
}

size_t plan_cell(const plan *cut, size_t bytes, size_t round)
{
    size_t left = smaller(cut->round_bytes, bytes - round * cut->round_bytes);

    return divide_up(cut->parts == 1 ? left : divide_up(left, cut->parts), CACHE_LINE) * CACHE_LINE;
}

plan_span plan_piece(const plan *cut, size_t bytes, size_t round, size_t cell, uint32_t part)
{
    size_t offset = smaller(round * cut->round_bytes + part * cell, bytes);

    return (plan_span){offset, smaller(cell, bytes - offset)};
}

static plan_place place_after(const plan *cut, plan_place place)
{
    if (cut->last_step == 0)
        return (plan_place){place.round + 1, 0};

    /* The second half of a shared turn, and then back to the round whose turn it was. */
    if (place.step == cut->last_step && place.round + PLAN_LANES < cut->rounds)
        return (plan_place){place.round + PLAN_LANES, 0};
    if (place.step == 0 && place.round >= PLAN_LANES)
        place = (plan_place){place.round - PLAN_LANES, cut->last_step};

    size_t first_lane = place.round - place.round % PLAN_LANES;
    if (place.round + 1 < smaller(first_lane + PLAN_LANES, cut->rounds))
        return (plan_place){place.round + 1, place.step};
    if (place.step < cut->last_step)
        return (plan_place){first_lane, place.step + 1};
    return (plan_place){first_lane + PLAN_LANES, 1};
}

bool plan_advance(const plan *cut, plan_place *place)
{
    *place = place_after(cut, *place);
    return place->round < cut->rounds;
}
