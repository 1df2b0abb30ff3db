/* One rail of several fails, and the job goes on with the same bits. */
#include "strike.h"

static const cable first = {.host = 1, .rail = 0};

static void survive(fault kind, drill_work work, cable at)
{
    drill *d = drill_start(&(drill_plan){.rails = 2});
    drill_switch_to(d, work);
    expect_failover_and_back(d, at, kind);
    expect_losses(d, (cable){at.host, !at.rail}, 0);
    drill_finish(d);
}

TEST(a_downed_nic_is_survived)
{
    survive(FAULT_NIC_DOWN, WORK_OUT_OF_PLACE, first);
}

TEST(a_downed_switch_port_is_survived)
{
    survive(FAULT_PORT_DOWN, WORK_IN_PLACE, (cable){.host = 0, .rail = 1});
}

TEST(a_black_hole_is_survived)
{
    survive(FAULT_BLACK_HOLE, WORK_IN_PLACE, first);
}

TEST(one_way_loss_is_survived)
{
    survive(FAULT_ONE_WAY, WORK_OUT_OF_PLACE, (cable){.host = 0, .rail = 0});
}

TEST(each_rail_fails_in_turn_among_three_hosts)
{
    drill *d = drill_start(&(drill_plan){.hosts = "abca", .rails = 2});
    expect_failover_and_back(d, first, FAULT_NIC_DOWN);
    drill_switch_to(d, WORK_IN_PLACE);
    expect_failover_and_back(d, (cable){.host = 0, .rail = 1}, FAULT_BLACK_HOLE);

    expect_losses_between(d, 0, 2, 0, 0);
    expect_losses_between(d, 1, 2, 1, 0);
    expect_equal(drill_rail_over(d, 0, 3, "shm").state, BELAY_RAIL_UP);
    drill_finish(d);
}

/* They use one rail at a time, so whichever they are on is cut in one of the two turns. */
TEST(barriers_and_small_allreduces_survive_each_black_hole)
{
    drill *d = drill_start(&(drill_plan){.rails = 2});
    for (drill_work work = WORK_SMALL; work <= WORK_BARRIER; work++) {
        uint64_t replays = 0;
        for (cable at = first; at.rail < 2; at.rail++) {
            drill_switch_to(d, WORK_OUT_OF_PLACE);
            expect_carrying(d, at);
            drill_switch_to(d, work);
            replays -= drill_rail(d, 0, 1, at.rail).replays + drill_rail(d, 1, 0, at.rail).replays;
            set_fault(d, at, FAULT_BLACK_HOLE, true);
            drill_await_rounds(d, 10);
            replays += drill_rail(d, 0, 1, at.rail).replays + drill_rail(d, 1, 0, at.rail).replays;
            mend(d, at, FAULT_BLACK_HOLE);
        }
        expect(replays > 0);
    }
    drill_finish(d);
}
