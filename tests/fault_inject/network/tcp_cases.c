/* Faults that only TCP rails have. */
#include "strike.h"

static const cable first = {.host = 1, .rail = 0};

TEST(a_connection_reset_is_survived)
{
    drill *d = drill_start(&(drill_plan){.rails = 2});
    drill_switch_to(d, WORK_IN_PLACE);
    expect_failover_and_back(d, first, FAULT_RESET);
    drill_finish(d);
}

/* It takes the control connection too, and must not pass for a death. */
TEST(a_reset_of_the_only_rail_is_survived)
{
    drill *d = drill_start(&(drill_plan){.rails = 1});
    expect_failover_and_back(d, first, FAULT_RESET);
    drill_finish(d);
}

TEST(heartbeats_outlive_each_rail)
{
    drill *d = drill_start(&(drill_plan){.rails = 2, .peer_timeout_ms = 1500});
    for (cable at = first; at.rail < 2; at.rail++) {
        expect_carrying(d, at);
        strike(d, at, FAULT_BLACK_HOLE);
        sleep_ms(d->plan.peer_timeout_ms + 200);
        drill_await_rounds(d, 1);
        mend(d, at, FAULT_BLACK_HOLE);
        expect_carrying(d, at);
    }
    drill_finish(d);
}
