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
