/* What is not the loss of a rail. */
#include "strike.h"

static const cable first = {.host = 1, .rail = 0};
static const cable second = {.host = 1, .rail = 1};

TEST(a_stopped_peer_costs_no_rail)
{
    drill *d = drill_start(&(drill_plan){.rails = 2});
    expect_carrying(d, first);
    expect_carrying(d, second);

    choke(d, first);
    job_stop(d->job, 1);
    unchoke(d, first);
    sleep_ms(this_medium.rail_timeout_ms + 750);
    job_resume(d->job, 1);

    drill_await_rounds(d, 1);
    expect_losses(d, first, 0);
    expect_losses(d, second, 0);
    drill_finish(d);
}

TEST(a_killed_peer_is_blamed_and_not_its_rails)
{
    drill *d = drill_start(&(drill_plan){.rails = 2, .expects_failure = true});
    expect_carrying(d, first);
    choke(d, first);
    job_kill(d->job, 1);

    const drill_failure *failure = drill_await_failure(d, 0);
    expect_equal(failure->cause, BELAY_ERR_PEER_DEAD);
    expect_equal(failure->blamed, 1);
    drill_finish(d);
}
