/* Rails that come back late, or before they can be trusted. */
#include "strike.h"

static const cable first = {.host = 1, .rail = 0};
static const cable second = {.host = 1, .rail = 1};

TEST(a_rail_whose_address_comes_late_returns)
{
    drill *d = drill_start(&(drill_plan){.rails = 2});
    expect_carrying(d, first);
    strike(d, first, FAULT_NIC_DOWN);
    expect_losses(d, first, 1);
    expect_done(cluster_set_address(d->network, first, false));
    mend(d, first, FAULT_NIC_DOWN);

    sleep_ms(1000);
    drill_await_rounds(d, 1);
    expect_equal(drill_rail(d, 0, 1, first.rail).state, BELAY_RAIL_DOWN);

    expect_done(cluster_set_address(d->network, first, true));
    expect_carrying(d, first);
    drill_finish(d);
}

TEST(a_rail_that_flaps_at_10_hz_is_held_down)
{
    const int flaps = 20;
    drill *d = drill_start(&(drill_plan){.rails = 2});
    expect_carrying(d, first);
    strike(d, first, FAULT_PORT_DOWN);
    for (int half = 1; half < 2 * flaps; half++) {
        sleep_ms(50);
        set_fault(d, first, FAULT_PORT_DOWN, half % 2 == 0);
    }
    drill_await_rounds(d, 1);

    expect_replays(d, first);
    for (int rank = 0; rank < 2; rank++) {
        uint64_t losses = drill_rail(d, rank, !rank, first.rail).failovers;
        expect(losses >= 1 && losses <= (uint64_t)flaps / 4);
    }
    expect_carrying(d, first);
    expect_losses(d, second, 0);
    drill_finish(d);
}

static bool is_held_down(drill *d, cable at)
{
    return drill_rail(d, 0, 1, at.rail).state == BELAY_RAIL_HELD_DOWN ||
           drill_rail(d, 1, 0, at.rail).state == BELAY_RAIL_HELD_DOWN;
}

TEST(a_rail_that_fails_at_every_first_write_is_held_down)
{
    drill *d = drill_start(&(drill_plan){.rails = 2});
    expect_carrying(d, first);
    strike(d, first, FAULT_LARGE_FRAMES_LOST);

    expect_eventually(drill_rail(d, 0, 1, first.rail).failovers >= 2 && is_held_down(d, first));
    drill_await_rounds(d, 1);
    expect_replays(d, first);

    mend(d, first, FAULT_LARGE_FRAMES_LOST);
    expect_carrying(d, first);
    expect_losses(d, second, 0);
    drill_finish(d);
}
