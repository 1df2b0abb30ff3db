/* Puts are striped over two rails, of which one is slow or fails. Each signal shows after every
 * byte, and counts once although it is resent. */
#include <stdlib.h>

#include "scenarios/windows.h"
#include "strike.h"

static rank_window halves;
static buffer source;

/* Rounds take the window's halves in turn, so that no put lands where the peer still looks. */
static belay_status exchange_puts(job_rank *self, drill_work work, int round)
{
    if (round == 0) {
        source = buffer_new(self->on_gpu, 4 * this_medium.count, 0);
        halves = window_open(self, 2 * source.bytes, 1);
    }
    size_t bytes = work == WORK_SMALL ? 8 : source.bytes;
    size_t offset = (size_t)round % 2 * source.bytes;
    int peer = !self->rank;
    buffer part = source;
    part.bytes = bytes;
    pattern_write(&part, 2 * (uint64_t)round + (uint64_t)self->rank);
    unsigned char *expected = pattern_image(bytes, 2 * (uint64_t)round + (uint64_t)peer);

    belay_token put = window_put(&halves, source.data, bytes, peer, offset, 0);
    expect_ok(window_wait(&halves, peer, 0, (uint64_t)round + 1));
    expect_window_holds(&halves, offset, expected, bytes);
    free(expected);
    return belay_wait(put, PATIENCE_MS);
}

static void expect_a_signal_for_each_round(int rounds)
{
    expect_signal_stands_at(&halves, 0, (uint64_t)rounds);
    window_close(&halves);
    buffer_free(&source);
}

static drill *start_putting(void)
{
    return drill_start(&(drill_plan){
        .rails = 2, .round = exchange_puts, .after_rounds = expect_a_signal_for_each_round});
}

TEST(a_signal_waits_for_the_stripes_on_a_slow_or_lost_rail)
{
    drill *d = start_putting();
    expect_failover_and_back(d, (cable){.host = 1, .rail = 0}, FAULT_NIC_DOWN);
    for (cable at = {.host = 1}; at.rail < 2; at.rail++) {
        expect_carrying(d, at);
        choke(d, at);
        sleep_ms(50);
        unchoke(d, at);
        drill_await_rounds(d, 1);
    }
    drill_finish(d);
}

/* Host 0's signal is lost, and host 1's arrives but its acknowledgement is lost. Small puts use one
 * rail at a time, so whichever they are on is cut in one of the two turns. */
TEST(a_resent_signal_counts_once)
{
    drill *d = start_putting();
    uint64_t replays = 0;
    for (cable at = {.host = 1}; at.rail < 2; at.rail++) {
        drill_switch_to(d, WORK_OUT_OF_PLACE);
        expect_carrying(d, at);
        drill_switch_to(d, WORK_SMALL);
        replays -= drill_rail(d, 0, 1, at.rail).replays;
        set_fault(d, at, FAULT_ONE_WAY, true);
        drill_await_rounds(d, 10);
        replays += drill_rail(d, 0, 1, at.rail).replays;
        mend(d, at, FAULT_ONE_WAY);
    }
    expect(replays > 0);
    drill_finish(d);
}

TEST(odd_puts_are_exact_over_two_rails)
{
    drill_finish(drill_start(&(drill_plan){.rails = 2, .run = odd_puts_are_exact}));
}
