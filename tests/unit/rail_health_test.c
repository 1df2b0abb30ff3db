#include <errno.h>

#include "harness/check.h"
#include "link/rail_health.h"

#define TIMEOUT (400 * MILLISECOND)

/* A rail, and what its surroundings answer when it asks. */
typedef struct bench {
    rail_health rail;
    nanos now;
    bool is_last;
    bool peer_answers_elsewhere;
    bool progresses;
    bool is_stuck;
} bench;

/* Follows the alarms up to the next step that the owner would have to act on. */
static rail_step next_step(bench *b, nanos limit)
{
    nanos until = b->now + limit;
    for (;;) {
        nanos alarm = nanos_max(rail_health_alarm(&b->rail, b->is_last), b->now);
        b->now = nanos_min(alarm, until);
        if (alarm > until)
            return STEP_NONE;
        rail_step step = rail_health_step(&b->rail, b->now, b->is_last);
        if (step == STEP_TAKE_PULSE)
            rail_health_on_pulse(&b->rail, b->now, b->progresses, b->is_stuck);
        else if (step == STEP_ASK_OTHERS && b->peer_answers_elsewhere)
            rail_health_on_witness(&b->rail, b->now);
        else if (step != STEP_ASK_OTHERS && step != STEP_NONE)
            return step;
    }
}

static nanos time_to(bench *b, rail_step step)
{
    nanos start = b->now;
    expect_equal(next_step(b, 60 * SECOND), step);
    return b->now - start;
}

static void connect_rail(bench *b)
{
    time_to(b, STEP_DIAL);
    rail_health_on_wire(&b->rail, b->now, b->rail.loss != LOSS_NONE, false);
    rail_health_on_answer(&b->rail, b->now, true);
}

static bench new_rail(void)
{
    bench b = {.now = SECOND};
    rail_health_init(&b.rail, &(rail_timing){.timeout = TIMEOUT, .gives_way = true});
    return b;
}

static bench working_rail(void)
{
    bench b = new_rail();
    connect_rail(&b);
    expect_equal(next_step(&b, 10 * SECOND), STEP_NONE);
    expect_equal(rail_health_state(&b.rail), BELAY_RAIL_UP);
    return b;
}

/* Returns how long it was held down. */
static nanos lose_and_regain(bench *b)
{
    rail_health_on_loss(&b->rail, b->now, true);
    expect_equal(time_to(b, STEP_REPORT_LOSS), 0);
    connect_rail(b);
    expect_equal(rail_health_state(&b->rail), BELAY_RAIL_HELD_DOWN);
    return time_to(b, STEP_REPORT_RETURN);
}

TEST(an_idle_rail_sets_no_alarm)
{
    bench b = working_rail();
    rail_health_on_ask(&b.rail, b.now);
    rail_health_on_answer(&b.rail, b.now, true);
    expect_equal(rail_health_alarm(&b.rail, false), NANOS_NEVER);
}

TEST(silence_kills_a_rail_on_time_if_the_peer_answers_elsewhere)
{
    bench b = working_rail();
    b.peer_answers_elsewhere = true;
    rail_health_on_ask(&b.rail, b.now);
    expect_equal(time_to(&b, STEP_ASK_AGAIN), TIMEOUT / 2);
    expect_equal(time_to(&b, STEP_GIVE_UP), TIMEOUT / 2);
}

TEST(silence_everywhere_costs_no_wire)
{
    bench b = working_rail();
    rail_health_on_ask(&b.rail, b.now);
    expect_equal(time_to(&b, STEP_ASK_AGAIN), TIMEOUT / 2);
    expect_equal(next_step(&b, 60 * SECOND), STEP_NONE);
}

TEST(a_peer_that_wakes_up_may_answer_on_another_rail_first)
{
    bench b = working_rail();
    rail_health_on_ask(&b.rail, b.now);
    time_to(&b, STEP_ASK_AGAIN);
    expect_equal(next_step(&b, TIMEOUT), STEP_NONE);
    rail_health_on_witness(&b.rail, b.now);
    expect_equal(next_step(&b, TIMEOUT), STEP_NONE);
}

TEST(a_lone_rail_that_retransmits_in_vain_is_redialled_once_per_timeout)
{
    bench b = working_rail();
    b.is_stuck = true;
    rail_health_on_ask(&b.rail, b.now);
    expect_equal(time_to(&b, STEP_ASK_AGAIN), TIMEOUT / 2);
    expect_equal(time_to(&b, STEP_GIVE_UP), TIMEOUT / 2);

    rail_health_on_loss(&b.rail, b.now, true);
    time_to(&b, STEP_REPORT_LOSS);
    time_to(&b, STEP_DIAL);
    for (int attempt = 0; attempt < 4; attempt++) {
        expect_equal(rail_health_patience(&b.rail), TIMEOUT);
        expect_equal(next_step(&b, TIMEOUT), STEP_NONE);
        rail_health_on_dial_failed(&b.rail, b.now, ETIMEDOUT);
        expect_equal(time_to(&b, STEP_DIAL), 0);
    }
}

TEST(slow_is_not_dead)
{
    bench b = working_rail();
    b.peer_answers_elsewhere = true;
    b.progresses = true;
    rail_health_on_ask(&b.rail, b.now);
    expect_equal(next_step(&b, 60 * SECOND), STEP_NONE);
}

TEST(a_broken_wire_is_reported_only_after_the_watchdog_has_had_time)
{
    bench b = working_rail();
    rail_health_on_loss(&b.rail, b.now, false);
    nanos until_dial = time_to(&b, STEP_DIAL);
    expect_equal(rail_health_state(&b.rail), BELAY_RAIL_UP);
    expect_equal(until_dial + time_to(&b, STEP_REPORT_LOSS), TIMEOUT);
    expect_equal(rail_health_state(&b.rail), BELAY_RAIL_DOWN);
}

TEST(a_wire_that_broke_because_it_was_replaced_is_no_loss)
{
    bench b = working_rail();
    rail_health_on_loss(&b.rail, b.now, false);
    rail_health_on_wire(&b.rail, b.now, false, true);
    rail_health_on_answer(&b.rail, b.now, true);
    expect_equal(next_step(&b, 60 * SECOND), STEP_NONE);
    expect_equal(b.rail.phase, RAIL_UP);
}

TEST(wires_that_die_at_their_first_write_are_retried_for_ever_with_backoff)
{
    bench b = new_rail();
    nanos last_wait = 0;
    for (int attempt = 0; attempt < 2000; attempt++) {
        nanos wait = time_to(&b, STEP_DIAL);
        expect(wait >= last_wait && wait <= (attempt < 20 ? 1 : 20) * SECOND);
        last_wait = wait;
        rail_health_on_wire(&b.rail, b.now, false, false);
        rail_health_on_loss(&b.rail, b.now, false);
    }
    expect_equal(last_wait, 20 * SECOND);
    expect_equal(rail_health_state(&b.rail), BELAY_RAIL_DOWN);

    rail_health_on_nic_up(&b.rail, b.now, false);
    expect_equal(time_to(&b, STEP_DIAL), 0);
}

TEST(a_rail_that_keeps_dying_before_it_carries_anything_is_held_ever_longer)
{
    bench b = working_rail();
    expect_equal(lose_and_regain(&b), 0);
    for (nanos hold = 500 * MILLISECOND; hold <= 16 * SECOND; hold *= 2)
        expect_equal(lose_and_regain(&b), hold);

    rail_health_on_carried(&b.rail);
    expect_equal(lose_and_regain(&b), SECOND);
    b.is_last = true;
    expect_equal(lose_and_regain(&b), 0);
    b.is_last = false;
    b.now += 10 * SECOND;
    expect_equal(lose_and_regain(&b), 0);
}

TEST(a_silent_loss_soon_after_a_return_is_a_flap_however_long_the_timeout)
{
    bench b = working_rail();
    b.rail.timing.timeout = 3 * SECOND;
    expect_equal(lose_and_regain(&b), 0);
    b.now += b.rail.timing.timeout;
    expect(lose_and_regain(&b) > 0);
}
