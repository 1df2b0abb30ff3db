/* The control connections suffer the same faults as the data. */
#include "strike.h"

static const cable first = {.host = 1, .rail = 0};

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
