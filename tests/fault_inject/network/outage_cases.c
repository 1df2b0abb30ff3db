/* No rail is left, for a while or for good. */
#include "strike.h"

static const cable first = {.host = 1, .rail = 0};
static const cable second = {.host = 1, .rail = 1};

/* Long enough that a busy machine cannot use up the rest of it. */
static int short_peer_timeout_ms(void)
{
    return this_medium.is_rdma ? 8000 : 3000;
}

static void ride_out(int rails, fault kind, drill_work work)
{
    drill *d =
        drill_start(&(drill_plan){.rails = rails, .peer_timeout_ms = short_peer_timeout_ms()});
    drill_switch_to(d, work);
    for (cable at = first; at.rail < rails; at.rail++)
        expect_carrying(d, at);

    choke(d, first);
    for (cable at = first; at.rail < rails; at.rail++)
        set_fault(d, at, kind, true);
    lose_what_is_stuck(d, first);
    sleep_ms(short_peer_timeout_ms() * 4 / 10);
    for (cable at = first; at.rail < rails; at.rail++)
        mend(d, at, kind);

    drill_await_rounds(d, 1);
    for (cable at = first; at.rail < rails; at.rail++)
        expect_carrying(d, at);
    drill_finish(d);
}

TEST(the_only_rail_drops_everything_for_40_percent_of_peer_timeout)
{
    ride_out(1, FAULT_BLACK_HOLE, WORK_IN_PLACE);
}

TEST(all_rails_go_down_briefly)
{
    ride_out(2, FAULT_NIC_DOWN, WORK_OUT_OF_PLACE);
}

/* A peer that is heard but cannot be sent to is another failure than a silent one. */
static const drill_failure *expect_cut_off(drill *d, int rank, int64_t cut_at_ms)
{
    const drill_failure *failure = drill_await_failure(d, rank);
    expect_equal(failure->cause, this_medium.is_rdma ? BELAY_ERR_LINK : BELAY_ERR_PEER_SILENT);
    int64_t took = failure->at_ms - cut_at_ms;
    /* For a peer that is heard, the wait begins when the last rail has been given up. */
    int64_t noticing = this_medium.is_rdma ? 2 * this_medium.rail_timeout_ms : 0;
    expect(took >= d->plan.peer_timeout_ms / 2);
    expect(took <= noticing + d->plan.peer_timeout_ms + SLACK_MS);
    return failure;
}

static drill *start_doomed(const char *hosts)
{
    drill *d = drill_start(&(drill_plan){.hosts = hosts,
                                         .rails = 2,
                                         .peer_timeout_ms = this_medium.is_rdma ? 8000 : 2000,
                                         .expects_failure = true});
    expect_carrying(d, first);
    expect_carrying(d, second);
    choke(d, first);
    return d;
}

/* Ranks that still hear each other agree on the higher. Without that, neither of two can tell a cut
 * from a stopped peer. */
TEST(losing_all_rails_for_good_fails_both_ranks)
{
    drill *d = start_doomed("ab");
    int64_t cut_at_ms = now_ms();
    set_fault(d, first, FAULT_NIC_DOWN, true);
    set_fault(d, second, FAULT_BLACK_HOLE, true);

    for (int rank = 0; rank < 2; rank++) {
        const drill_failure *failure = expect_cut_off(d, rank, cut_at_ms);
        expect_equal(failure->blamed, this_medium.is_rdma ? 1 : !rank);
        expect_contains(failure->message, this_medium.is_rdma ? "rxe_n" : "cut off");
    }
    drill_finish(d);
}

TEST(a_partition_fails_both_sides_and_names_the_host_that_is_cut_off)
{
    drill *d = start_doomed("acb");
    int64_t cut_at_ms = now_ms();
    expect_done(cluster_partition(d->network, 1U << first.host));
    lose_what_is_stuck(d, first);

    for (int rank = 0; rank < 3; rank++)
        expect_equal(expect_cut_off(d, rank, cut_at_ms)->blamed, 2);
    drill_finish(d);
}
