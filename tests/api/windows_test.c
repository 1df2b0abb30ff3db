/* Host windows, over shared memory, over TCP, and over both at once. */
#include "scenarios/windows.h"

static void run_scenario(job_rank *self)
{
    void (*const *scenario)(job_rank *) = self->arg;
    (*scenario)(self);
}

static void run_on(const char *hosts, void (*scenario)(job_rank *self))
{
    job_run(&(job_plan){
        .hosts = hosts, .options = "log=off", .run = run_scenario, .arg = (const void *)&scenario});
}

static void run_on_each_layout(void (*scenario)(job_rank *self))
{
    run_on("ab", scenario);
    run_on("aab", scenario);
}

TEST(puts_are_exact_and_signals_count)
{
    run_on("a", odd_puts_are_exact);
    run_on_each_layout(puts_and_signals_are_exact);
}

static void exchange_at_each_size(job_rank *self)
{
    no_signal_is_ahead_of_its_data(self, 128, 1000);
    no_signal_is_ahead_of_its_data(self, 64 * KiB + 1, 40);
    no_signal_is_ahead_of_its_data(self, 4 * MiB + 3, 4);
}

TEST(a_signal_is_never_ahead_of_its_data)
{
    run_on("aa", exchange_at_each_size);
    run_on("ab", exchange_at_each_size);
}

TEST(bad_calls_are_refused_and_write_nothing)
{
    run_on("aba", bad_window_calls_are_refused);
}

TEST(a_shortage_on_one_rank_fails_the_window_and_not_the_communicator)
{
    run_on("aba", a_window_that_one_rank_cannot_get_fails_for_all);
}

TEST(puts_into_a_destroyed_window_are_lost_and_harm_nothing)
{
    run_on_each_layout(a_window_may_go_while_peers_put);
}

TEST(departures_and_failures_end_with_their_cause)
{
    run_on_each_layout(windows_fail_with_their_cause);
}

TEST(a_death_ends_every_wait_and_put)
{
    run_on_each_layout(a_death_ends_waits_and_puts);
}

/* More than a communicator can have at a time. */
static void cycle_many_windows(job_rank *self)
{
    windows_leave_nothing_behind(self, BELAY_MAX_WINDOWS + 10);
}

TEST(windows_come_and_go_and_leave_nothing_behind)
{
    run_on("aba", cycle_many_windows);
}

static void open_too_many_windows(job_rank *self)
{
    rank_window windows[BELAY_MAX_WINDOWS];
    for (int i = 0; i < BELAY_MAX_WINDOWS; i++)
        windows[i] = window_open(self, 8, 1);
    belay_window *extra = NULL;
    belay_token create = 0;
    belay_window_create(self->comm, 8, 1, &extra, NULL, &create);
    expect_ends(create, BELAY_ERR_NO_MEMORY);

    window_close(&windows[7]);
    windows[7] = window_open(self, 8, 1);
    for (uint64_t i = 0; i < BELAY_MAX_WINDOWS; i++) {
        belay_token put = window_put(&windows[i], &i, 8, rank_after(self), 0, 0);
        expect_ok(window_wait(&windows[i], rank_before(self), 0, 1));
        expect_window_holds(&windows[i], 0, &i, 8);
        expect_ok(put);
    }
    expect_healthy(self);
}

TEST(one_window_too_many_fails_until_another_has_gone)
{
    run_on("aa", open_too_many_windows);
}

static void wait_for_more_than_a_counter_holds(job_rank *self)
{
    rank_window w = window_open(self, 0, 1);
    belay_token endless = 0;
    expect_ok(window_signal(&w, 0, 0));
    expect_posted(belay_wait_next_signals(w.handle, 0, 0, 1, NULL, NULL));
    expect_posted(belay_wait_next_signals(w.handle, 0, 0, UINT64_MAX, NULL, &endless));
    expect_pending(endless, 20);
    expect_abort(self->comm);
    expect_ends(endless, BELAY_ERR_ABORTED);
}

TEST(the_sum_of_the_next_signals_does_not_wrap)
{
    job_run(&(job_plan){.ranks = 1, .run = wait_for_more_than_a_counter_holds});
}
