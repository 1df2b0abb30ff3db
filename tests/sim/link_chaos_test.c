/* Random rails, traffic and faults. SIM_SEED=n runs one seed, and SIM_SEEDS=n the first n. */
#include <stdlib.h>

#include "harness/check.h"
#include "sim/link_pair.h"

#define SEEDS 400

static int64_t pick(link_pair *pair, int64_t limit)
{
    return fabric_random(&pair->net, limit);
}

/* Spread over the orders of magnitude from `limit` down to a thousandth of it. */
static nanos pick_duration(link_pair *pair, nanos limit)
{
    return 1 + pick(pair, limit >> pick(pair, 11));
}

static link_pair *random_pair(uint64_t seed)
{
    static const nanos timeouts[] = {25 * MILLISECOND, 100 * MILLISECOND, 500 * MILLISECOND};
    link_pair *pair = pair_new(&(pair_plan){.seed = seed, .has_mixed_sizes = true});
    pair->plan.rails = 1 + (int)pick(pair, SIM_RAILS);
    pair->plan.rail_timeout = timeouts[pick(pair, count_of(timeouts))];
    pair->plan.think_time = pick_duration(pair, 20 * MILLISECOND);
    pair->plan.first_sequence = pick(pair, 2) ? 0 : UINT32_MAX - (uint32_t)pick(pair, 50);
    for (int i = 0; i < pair->plan.rails; i++) {
        sim_rail *path = &pair->net.rails[i];
        path->is_one_sided = pick(pair, 2);
        path->delay = pick_duration(pair, 2 * MILLISECOND);
        path->jitter = pick_duration(pair, 2 * MILLISECOND);
        path->nanos_per_byte = (double)pick_duration(pair, 200);
        path->room = 1 + (int)pick(pair, SIM_WIRE_DEPTH);
        path->duplicate_every = pick(pair, 2) ? 0 : 5;
    }
    pair_start(pair);
    return pair;
}

static void add_traffic(link_pair *pair)
{
    int end = (int)pick(pair, 2);
    link_channel channel = (link_channel)pick(pair, CHANNEL_COUNT);
    pair_send(pair, end, channel, 1 + (uint32_t)pick(pair, 30));
}

static void strike(link_pair *pair)
{
    int index = (int)pick(pair, pair->plan.rails);
    int end = (int)pick(pair, 2);
    sim_rail *path = &pair->net.rails[index];
    switch (pick(pair, 12)) {
    case 0:
        pair_cut(pair, index, true);
        break;
    case 1:
        path->drops_to[end] = true;
        break;
    case 2:
        fabric_reset(&pair->net, index, end);
        break;
    case 3:
        pair_note_nic(pair, end, index, pick(pair, 2));
        break;
    case 4:
        path->jitter = pick_duration(pair, 100 * MILLISECOND);
        add_traffic(pair);
        pair_run_for(pair, pick_duration(pair, path->jitter));
        pair_note_nic(pair, end, index, false);
        break;
    case 5:
        pair->ends[end].paused_until = pair->net.now + pick_duration(pair, 2 * SECOND);
        break;
    case 6:
        path->jitter = pick_duration(pair, 400 * MILLISECOND);
        break;
    case 7:
        path->drops_payloads_to[end] = true;
        break;
    default:
        pair_cut(pair, index, false);
        path->jitter = pick_duration(pair, 2 * MILLISECOND);
    }
}

static void heal(link_pair *pair, int index)
{
    pair_cut(pair, index, false);
    pair->net.rails[index].jitter = MILLISECOND;
}

static void expect_settled(link_pair *pair)
{
    for (int e = 0; e < 2; e++) {
        const pair_end *end = &pair->ends[e];
        pair_expect(pair, end->alarm == NANOS_NEVER);
        uint64_t counted = 0;
        for (int i = 0; i < pair->plan.rails; i++) {
            counted += end->counters[i].bytes_received;
            pair_expect(pair, end->counters[i].state == BELAY_RAIL_UP);
            pair_expect(pair, end->counters[i].bytes_unacked == 0);
            pair_expect(pair, end->counters[i].failovers == (uint64_t)end->losses[i]);
            pair_expect(pair, end->returns[i] == end->losses[i]);
        }
        pair_expect(pair, counted == end->received_bytes);
    }
}

static void run_with_faults(uint64_t seed)
{
    link_pair *pair = random_pair(seed);
    for (int round = 0; round < 40; round++) {
        add_traffic(pair);
        pair_run_for(pair, pick_duration(pair, 10 * MILLISECOND));
        strike(pair);
        pair_run_for(pair, pick_duration(pair, SECOND));
    }
    /* One rail is enough, whatever the state of the others. */
    heal(pair, (int)pick(pair, pair->plan.rails));
    pair_finish(pair, 300 * SECOND);

    for (int i = 0; i < pair->plan.rails; i++)
        heal(pair, i);
    pair_run_for(pair, 60 * SECOND);
    expect_settled(pair);
    pair_free(pair);
}

static void run_with_pauses_only(uint64_t seed)
{
    link_pair *pair = random_pair(seed);
    for (int round = 0; round < 10; round++) {
        add_traffic(pair);
        pair_run_for(pair, pick_duration(pair, 100 * MILLISECOND));
        pair->ends[pick(pair, 2)].paused_until = pair->net.now + pick_duration(pair, 3 * SECOND);
        pair_run_for(pair, pick_duration(pair, 3 * SECOND));
    }
    pair_finish(pair, 30 * SECOND);
    pair_run_for(pair, 10 * SECOND);
    expect_settled(pair);
    for (int e = 0; e < 2; e++) {
        for (int i = 0; i < pair->plan.rails; i++)
            pair_expect(pair, !pair->ends[e].losses[i] && !pair->ends[e].counters[i].replays);
    }
    pair_free(pair);
}

static void for_each_seed(void (*run)(uint64_t seed))
{
    const char *only = getenv("SIM_SEED");
    const char *count = getenv("SIM_SEEDS");
    uint64_t first = only ? strtoull(only, NULL, 10) : 1;
    uint64_t last = count ? strtoull(count, NULL, 10) : SEEDS;
    for (uint64_t seed = first; seed <= (only ? first : last); seed++)
        run(seed);
}

TEST(chunks_arrive_once_and_in_order_whatever_fails)
{
    for_each_seed(run_with_faults);
}

TEST(healthy_rails_are_never_reported_however_the_ends_pause)
{
    for_each_seed(run_with_pauses_only);
}
