/* The links' promises of time and throughput, on a simulated clock. */
#include "harness/check.h"
#include "sim/link_pair.h"

#define TIMEOUT (500 * MILLISECOND)

static link_pair *new_pair(int rails)
{
    return pair_new(&(pair_plan){.seed = 1, .rails = rails, .rail_timeout = TIMEOUT});
}

/* Both ends send for longer than any test lasts. */
static link_pair *flood(link_pair *pair)
{
    pair_start(pair);
    pair_send(pair, 0, CHANNEL_HOST, 1000000);
    pair_send(pair, 1, CHANNEL_HOST, 1000000);
    pair_run_for(pair, 300 * MILLISECOND);
    return pair;
}

static uint64_t bytes_sent_during(link_pair *pair, int index, nanos duration)
{
    uint64_t before = pair->ends[0].counters[index].bytes_sent;
    pair_run_for(pair, duration);
    return pair->ends[0].counters[index].bytes_sent - before;
}

static void expect_reports(link_pair *pair, int index, int losses, int returns)
{
    for (int e = 0; e < 2; e++) {
        expect_equal(pair->ends[e].losses[index], losses);
        expect_equal(pair->ends[e].returns[index], returns);
    }
}

static void expect_no_gap_over(link_pair *pair, nanos limit)
{
    for (int e = 0; e < 2; e++) {
        const pair_end *end = &pair->ends[e];
        nanos gap = nanos_max(end->longest_gap, pair->net.now - end->received_at);
        if (gap > limit)
            fail("end %d got nothing for %s", e, clock_describe(gap).text);
    }
}

TEST(traffic_resumes_within_50ms_of_a_nic_event_at_one_end)
{
    link_pair *pair = flood(new_pair(2));
    pair_cut(pair, 0, true);
    pair_note_nic(pair, 1, 0, false);
    pair_run_for(pair, SECOND);

    expect_no_gap_over(pair, 50 * MILLISECOND);
    expect_reports(pair, 0, 1, 0);
    expect_reports(pair, 1, 0, 0);
    expect(pair->ends[0].counters[0].replays > 0);
    pair_free(pair);
}

TEST(traffic_resumes_within_the_timeout_and_50ms_of_a_silent_drop)
{
    for (int directions = 1; directions <= 3; directions++) {
        link_pair *pair = flood(new_pair(2));
        pair->net.rails[1].drops_to[0] = directions & 1;
        pair->net.rails[1].drops_to[1] = directions & 2;
        pair_run_for(pair, TIMEOUT - 20 * MILLISECOND);
        expect_reports(pair, 1, 0, 0);
        pair_run_for(pair, SECOND);

        expect_no_gap_over(pair, TIMEOUT + 50 * MILLISECOND);
        expect_reports(pair, 1, 1, 0);
        pair_free(pair);
    }
}

TEST(a_returned_rail_carries_traffic_within_2s_however_long_it_was_away)
{
    for (nanos away = SECOND; away < 30 * SECOND; away = away * 7 / 4) {
        link_pair *pair = new_pair(2);
        pair->net.rails[0].nanos_per_byte = pair->net.rails[1].nanos_per_byte = 1000;
        flood(pair);
        pair_cut(pair, 0, true);
        expect(bytes_sent_during(pair, 0, away) < LINK_DEPTH * SIM_CHUNK_MAX);
        pair_cut(pair, 0, false);

        expect(bytes_sent_during(pair, 0, 2 * SECOND) > 0);
        expect_reports(pair, 0, 1, 1);
        pair_free(pair);
    }
}

TEST(a_lone_rail_is_redialled_sooner_than_tcp_would_retransmit)
{
    link_pair *pair = flood(new_pair(1));
    pair_cut(pair, 0, true);
    pair_run_for(pair, 3500 * MILLISECOND);
    expect(peer_link_is_stranded(&pair->ends[0].link));
    pair_cut(pair, 0, false);
    pair_run_for(pair, 2 * SECOND);

    expect_no_gap_over(pair, 3500 * MILLISECOND + TIMEOUT + 50 * MILLISECOND);
    expect(!peer_link_is_stranded(&pair->ends[0].link));
    expect_reports(pair, 0, 1, 1);
    pair_free(pair);
}

TEST(a_reset_that_one_end_sees_is_one_loss_and_one_return_at_both)
{
    for (int rails = 1; rails <= 2; rails++) {
        link_pair *pair = flood(new_pair(rails));
        fabric_reset(&pair->net, 0, 1);
        pair_run_for(pair, SECOND);

        expect_no_gap_over(pair, 50 * MILLISECOND);
        expect_reports(pair, 0, 1, 1);
        pair_free(pair);
    }
}

TEST(a_peer_that_dies_is_no_lost_rail)
{
    link_pair *pair = flood(new_pair(2));
    pair->ends[1].paused_until = NANOS_NEVER;
    pair->refuses_dials = true;
    rail_set_stop(&pair->ends[1].link.rails);
    pair_run_for(pair, 10 * SECOND);

    expect_reports(pair, 0, 0, 0);
    expect_reports(pair, 1, 0, 0);
    expect(peer_link_is_stranded(&pair->ends[0].link));
    pair_free(pair);
}

/* The links name one unreachable peer at a time, so this one would hide those above it. */
TEST(a_peer_that_has_left_strands_no_reader)
{
    link_pair *pair = flood(new_pair(2));
    pair->ends[1].paused_until = NANOS_NEVER;
    pair->refuses_dials = true;
    rail_set_stop(&pair->ends[1].link.rails);
    pair_run_for(pair, SECOND);
    expect(pair->ends[0].link.awaited && peer_link_is_stranded(&pair->ends[0].link));

    pair->ends[0].link.rails.peer_has_left = true;
    expect(!peer_link_is_stranded(&pair->ends[0].link));
    pair_free(pair);
}

TEST(a_peer_that_hangs_up_ahead_of_its_goodbye_is_no_lost_rail)
{
    link_pair *pair = flood(new_pair(2));
    int dials = pair->ends[0].dials[0];
    pair->ends[1].paused_until = NANOS_NEVER;
    pair->hangs_up = true;
    rail_set_stop(&pair->ends[1].link.rails);
    pair_run_for(pair, TIMEOUT * 9 / 10);
    expect(pair->ends[0].dials[0] > dials);

    pair->ends[0].link.rails.peer_has_left = true;
    pair_run_for(pair, 10 * SECOND);
    expect_reports(pair, 0, 0, 0);
    expect_reports(pair, 1, 0, 0);
    pair_free(pair);
}

TEST(a_rail_that_never_worked_is_probed_quietly_and_used_when_it_does)
{
    link_pair *pair = new_pair(2);
    pair_cut(pair, 0, true);
    flood(pair);
    pair_run_for(pair, 5 * SECOND);
    expect_equal(pair->ends[0].counters[0].state, BELAY_RAIL_DOWN);
    expect_no_gap_over(pair, 50 * MILLISECOND);

    pair_cut(pair, 0, false);
    expect(bytes_sent_during(pair, 0, 2 * SECOND) > 0);
    expect_reports(pair, 0, 0, 0);
    pair_free(pair);
}

TEST(a_flapping_rail_is_held_down_until_it_is_stable)
{
    link_pair *pair = flood(new_pair(2));
    for (int change = 1; change <= 100; change++) {
        pair_cut(pair, 0, change % 2);
        pair_note_nic(pair, 0, 0, !(change % 2));
        pair_note_nic(pair, 1, 0, !(change % 2));
        pair_run_for(pair, 50 * MILLISECOND);
    }
    expect_reports(pair, 0, 2, 1);
    expect(pair->ends[0].dials[0] < 25);
    expect_no_gap_over(pair, 50 * MILLISECOND);

    expect_equal(bytes_sent_during(pair, 0, 450 * MILLISECOND), 0);
    expect_equal(pair->ends[0].counters[0].state, BELAY_RAIL_HELD_DOWN);
    expect(bytes_sent_during(pair, 0, 1500 * MILLISECOND) > 0);
    expect_reports(pair, 0, 2, 2);
    pair_free(pair);
}

TEST(a_rail_that_takes_longer_than_the_timeout_over_one_chunk_is_not_dead)
{
    link_pair *pair = new_pair(2);
    pair->net.rails[1].nanos_per_byte = 3.0 * TIMEOUT / SIM_CHUNK_MAX;
    flood(pair);
    pair_run_for(pair, 20 * SECOND);

    expect(pair->ends[1].counters[1].bytes_received > 0);
    expect_reports(pair, 1, 0, 0);
    pair_free(pair);
}

static double chunks_in_5s(int rails, double slowness_of_second)
{
    link_pair *pair = new_pair(rails);
    pair->net.rails[1].nanos_per_byte *= slowness_of_second;
    flood(pair);
    pair_run_for(pair, 5 * SECOND);
    double chunks = pair->ends[0].received[CHANNEL_HOST];
    pair_free(pair);
    return chunks;
}

TEST(two_equal_rails_nearly_double_the_throughput)
{
    expect(chunks_in_5s(2, 1) >= 1.8 * chunks_in_5s(1, 1));
}

TEST(a_slower_rail_does_not_hold_up_a_fast_one)
{
    for (int slowness = 2; slowness <= 64; slowness *= 2) {
        double ratio = chunks_in_5s(2, slowness) / chunks_in_5s(1, 1);
        if (ratio < 0.8)
            fail("a rail %d times slower leaves %.2f of the throughput", slowness, ratio);
    }
}

TEST(tcp_carries_data_only_while_no_verbs_rail_is_up)
{
    link_pair *pair = new_pair(2);
    pair->net.rails[0].is_one_sided = true;
    pair->net.rails[0].delay = 2 * MILLISECOND;
    flood(pair);
    expect_equal(pair->ends[0].counters[1].bytes_sent, 0);

    pair_cut(pair, 0, true);
    expect(bytes_sent_during(pair, 1, SECOND) > 0);
    pair_cut(pair, 0, false);
    pair_run_for(pair, 2 * SECOND);
    expect_equal(bytes_sent_during(pair, 1, SECOND), 0);
    pair_free(pair);
}

TEST(a_channel_that_nobody_reads_blocks_no_other_and_the_link_goes_idle)
{
    link_pair *pair = new_pair(2);
    pair_start(pair);
    pair->ends[1].holds_until[CHANNEL_PROXY] = 100 * SECOND;
    pair_send(pair, 0, CHANNEL_PROXY, 100);
    pair_send(pair, 0, CHANNEL_HOST, 100);
    pair_run_for(pair, SECOND);
    expect_equal(pair->ends[0].sent[CHANNEL_PROXY], LINK_DEPTH);
    expect_equal(pair->ends[1].received[CHANNEL_HOST], 100);

    int polls = pair->polls;
    pair_run_for(pair, 60 * SECOND);
    expect_equal(pair->polls, polls);
    pair_finish(pair, 60 * SECOND);
    pair_free(pair);
}

TEST(credit_that_a_silent_drop_swallows_is_given_again)
{
    for (int index = 0; index < 2; index++) {
        link_pair *pair = new_pair(2);
        pair_start(pair);
        pair->ends[1].holds_until[CHANNEL_HOST] = pair->net.now + 2 * SECOND;
        pair_send(pair, 0, CHANNEL_HOST, 2 * LINK_DEPTH);
        pair_run_for(pair, SECOND);
        pair_cut(pair, index, true);

        pair_finish(pair, SECOND + TIMEOUT + 50 * MILLISECOND);
        pair_free(pair);
    }
}

TEST(a_peer_that_is_slower_than_the_timeout_is_never_redialled)
{
    link_pair *pair = flood(new_pair(1));
    int dials = pair->ends[0].dials[0] + pair->ends[1].dials[0];
    for (int pause = 0; pause < 20; pause++) {
        pair->ends[pause % 2].paused_until = pair->net.now + 3 * TIMEOUT;
        pair_run_for(pair, 3 * TIMEOUT + MILLISECOND);
    }
    expect_equal(pair->ends[0].dials[0] + pair->ends[1].dials[0], dials);
    expect_reports(pair, 0, 0, 0);
    pair_free(pair);
}

TEST(an_outage_that_takes_only_an_answer_is_noticed)
{
    link_pair *pair = new_pair(1);
    pair_start(pair);
    pair_run_for(pair, SECOND);
    pair_send(pair, 0, CHANNEL_HOST, 1);
    pair_run_for(pair, 3 * MILLISECOND);
    expect(pair->ends[1].received[CHANNEL_HOST] == 1 && pair->ends[0].link.unarrived == 1);
    pair_cut(pair, 0, true);
    pair_run_for(pair, 3500 * MILLISECOND);
    pair_cut(pair, 0, false);

    pair_finish(pair, 2 * TIMEOUT + 50 * MILLISECOND);
    pair_free(pair);
}

TEST(a_link_is_flushed_once_a_stopped_peers_kernel_has_everything)
{
    for (int is_cut = 0; is_cut < 2; is_cut++) {
        link_pair *pair = new_pair(2);
        pair_start(pair);
        pair_run_for(pair, SECOND);
        pair->ends[1].paused_until = NANOS_NEVER;
        pair_cut(pair, 1, is_cut);
        pair_send(pair, 0, CHANNEL_HOST, 4);
        pair_run_for(pair, 100 * MILLISECOND);

        expect_equal(peer_link_is_flushed(&pair->ends[0].link, pair->net.now), !is_cut);
        pair_free(pair);
    }
}
