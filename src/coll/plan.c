#include "coll/plan.h"

#define CACHE_LINE ((size_t)64)

/* One more message costs about as much as this many more bytes in a message. */
#define SHARED_MESSAGE_COST ((size_t)2 << 10)
#define NETWORK_MESSAGE_COST ((size_t)24 << 10)

#define PAIR_TWO_SHOT_BYTES ((size_t)256 << 10)

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static size_t divide_up(size_t a, size_t b)
{
    return a / b + (a % b != 0);
}

schedule_algorithm plan_algorithm(size_t bytes, int size, bool crosses_network)
{
    /* A pair sends the same bytes either way. Two-shot halves the arithmetic, which shows only
     * where the sending is cheap. */
    if (size <= 2)
        return crosses_network || bytes < PAIR_TWO_SHOT_BYTES ? ALLREDUCE_ONE_SHOT
                                                              : ALLREDUCE_TWO_SHOT;

    /* To each peer, two-shot sends one message more and (size - 2) / size of the buffer less. */
    size_t cost = crosses_network ? NETWORK_MESSAGE_COST : SHARED_MESSAGE_COST;
    size_t break_even = cost * (size_t)size / (size_t)(size - 2);
    return bytes <= break_even ? ALLREDUCE_ONE_SHOT : ALLREDUCE_TWO_SHOT;
}

plan plan_make(const schedule *steps, size_t bytes, size_t chunk_bytes)
{
    size_t round_bytes = chunk_bytes * steps->parts;

    return (plan){
        .bytes = bytes,
        .round_bytes = round_bytes,
        .rounds = bytes <= round_bytes ? 1 : divide_up(bytes, round_bytes),
        .parts = steps->parts,
        .last_step = steps->step_count - 1,
    };
}

plan_span plan_part(const plan *cut, size_t round, uint32_t part)
{
    size_t round_offset = round * cut->round_bytes;
    size_t bytes = smaller(cut->round_bytes, cut->bytes - round_offset);
    size_t part_bytes = divide_up(bytes, cut->parts * CACHE_LINE) * CACHE_LINE;
    size_t offset = smaller(part * part_bytes, bytes);

    return (plan_span){round_offset + offset, smaller(part_bytes, bytes - offset)};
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
