/* Ranks die, hang, leave and are cut off, and the others go on. */
#include "scenarios/recovery.h"

#include <unistd.h>

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define SHARE 8
#else
#define SHARE 1
#endif

TEST(survivors_go_on_whichever_rank_is_killed)
{
    for (int victim = 0; victim < 4; victim++)
        job_run(&(job_plan){.hosts = victim % 2 ? "aabb" : "aaaa",
                            .options = "log=off",
                            .run = survivors_of_a_kill_go_on,
                            .arg = &victim});
}

TEST(a_rank_that_wakes_up_is_excluded_and_joins_again)
{
    job_run(&(job_plan){.hosts = "aabb",
                        .options = "log=off " SHORT_PEER_TIMEOUT,
                        .run = a_stopped_rank_is_left_out_and_may_join_again});
}

TEST(a_rank_may_leave_before_during_or_after_a_shrink)
{
    job_run(&(job_plan){.hosts = "abab",
                        .options = "log=off",
                        .run = shrink_needs_nothing_from_a_rank_that_leaves});
}

TEST(an_allreduce_that_fails_at_some_ranks_is_applied_by_none)
{
    job_run(&(job_plan){
        .hosts = "aabb", .options = "log=off", .run = a_step_counts_everywhere_or_nowhere});
}

TEST(a_job_grows_from_one_rank_and_shrinks_to_one)
{
    job_run(&(job_plan){.hosts = "aababb",
                        .options = "log=off",
                        .creates_itself = true,
                        .run = one_is_no_special_size});
}

static void cycle(job_rank *self)
{
    shrinks_and_grows_leave_nothing_behind(self, *(const int *)self->arg / SHARE);
}

TEST(a_thousand_shrinks_and_grows_leak_nothing)
{
    job_plan plan = {.options = "log=off", .creates_itself = true, .run = cycle};
    plan.hosts = "aa";
    plan.arg = &(int){800};
    job_run(&plan);
    plan.hosts = "ab";
    plan.arg = &(int){200};
    job_run(&plan);
}

/* ---- A second death, at any step of the recovery from the first ---- */

TEST(shrink_survives_the_loss_of_any_rank_at_any_step)
{
    for (int round = 0; round < 24 / (SHARE > 1 ? 2 : 1); round++)
        job_run(&(job_plan){.hosts = "aabbb",
                            .options = "log=off",
                            .run = shrink_survives_a_second_death,
                            .arg = &(second_death){round % 2 * 3, 20 * round * round}});
}

static void agree_while_ranks_die(job_rank *self)
{
    /* By round: what each rank was told, so that the dead are held to it too. */
    _Atomic uint64_t *told = job_scratch(self->job);
    for (int round = 0; round < 8; round++) {
        belay_agreement result;
        belay_token token = 0;
        expect_posted(
            belay_comm_agree(self->comm, ~((uint64_t)1 << self->rank), &result, NULL, &token));
        if (round == self->rank && self->rank < self->size - 1) {
            usleep((useconds_t)(*(const int *)self->arg * (1 + round % 3)));
            if (belay_test(token) != BELAY_OK)
                job_kill(self->job, self->rank);
        }
        expect_ok(token);
        uint64_t word = result.flags << 1 | (result.failed != 0);
        uint64_t before = atomic_exchange(&told[round], word);
        expect(before == 0 || before == word);
        if (round == self->rank && self->rank < self->size - 1)
            job_kill(self->job, self->rank);
    }
    expect_shrink(self);
    expect_slots(self, "7");
}

TEST(agree_is_uniform_while_one_proposer_after_another_dies)
{
    for (int delay_us = 0; delay_us <= 600; delay_us += 150)
        job_run(&(job_plan){.hosts = "aaaabbbb",
                            .options = "log=off",
                            .run = agree_while_ranks_die,
                            .arg = &delay_us});
}

/* ---- Quorum ---- */

static void outlive_all(job_rank *self)
{
    if (self->rank != 5)
        job_kill(self->job, self->rank);
    expect_shrink(self);
    expect_equal(belay_comm_loss_count(self->comm), 7);
    expect_slots(self, "5");
}

TEST(the_dead_are_not_counted)
{
    job_run(&(job_plan){.ranks = 8, .options = "log=off", .run = outlive_all});
}

typedef struct halves {
    int first_stopped; /* it and the next */
    belay_status outcome;
} halves;

static void stop_half(job_rank *self)
{
    const halves *plan = self->arg;
    int first = plan->first_stopped;
    int warden = (first + 2) % 4;
    int seat = seat_of(self);
    if (seat == warden) {
        job_stop(self->job, first);
        job_stop(self->job, first + 1);
        job_put(self->job, "stopped", 1);
    }
    job_get(self->job, warden, "stopped");
    if (seat / 2 == first / 2) {
        job_get(self->job, JOB_PARENT, "never");
        return;
    }
    expect_status(try_shrink(self, NULL, 0, 0), plan->outcome);
    if (plan->outcome == BELAY_OK)
        expect_slots(self, first ? "01" : "23");
    rank_meet(self);
    job_kill(self->job, first + seat % 2);
}

static void run_halves(const char *options, int first_stopped, belay_status outcome)
{
    job_run(&(job_plan){.hosts = "aabb",
                        .options = options,
                        .run = stop_half,
                        .arg = &(halves){first_stopped, outcome}});
}

TEST(half_goes_on_only_with_the_lowest_rank_or_with_no_quorum)
{
    run_halves("log=off " SHORT_PEER_TIMEOUT, 2, BELAY_OK);
    run_halves("log=off " SHORT_PEER_TIMEOUT, 0, BELAY_ERR_NO_QUORUM);
    run_halves("log=off quorum=none " SHORT_PEER_TIMEOUT, 0, BELAY_OK);
}

TEST(a_silent_partition_leaves_one_group)
{
    a_partition_never_leaves_two_groups(BY_SILENT_DROP, false);
}

TEST(a_rejecting_firewall_leaves_one_group)
{
    a_partition_never_leaves_two_groups(BY_RESET, false);
}

/* ---- Deadlines ---- */

static void leave_out_the_late(job_rank *self)
{
    int seat = seat_of(self);
    if (seat == 4)
        job_stop(self->job, 2);
    rank_meet(self);
    if (seat == 0 || seat == 2) {
        job_get(self->job, 4, "shrunk");
        expect_status(try_shrink(self, NULL, 0, 0), BELAY_ERR_EXCLUDED);
        return;
    }
    int64_t start = now_ms();
    expect_status(try_shrink(self, NULL, 0, 3000), BELAY_OK);
    expect_took(start, seat == 4 ? 2000 : 1000);
    expect_contains(expect_loss(self, 0, 0, BELAY_ERR_TIMEOUT).message, "had not called");
    expect_loss(self, 1, 2, BELAY_ERR_PEER_SILENT);
    expect_slots(self, "134");
    job_put(self->job, "shrunk", 1);
    if (seat == 4)
        job_resume(self->job, 2);
}

TEST(the_deadline_leaves_out_the_late_and_the_stopped_before_peer_timeout)
{
    job_run(&(job_plan){
        .hosts = "aabbb", .options = "log=off peer_timeout=1m", .run = leave_out_the_late});
}

static void be_impatient(job_rank *self)
{
    belay_agreement result;
    if (self->rank == 1) {
        int64_t start = now_ms();
        expect_status(try_agree(self, 0, 1000, &result), BELAY_ERR_NO_QUORUM);
        expect_took(start, 1000);
        job_put(self->job, "gave up", 1);
        return;
    }
    job_get(self->job, 1, "gave up");
    expect_shrink(self);
    expect_slots(self, "02");
}

TEST(a_lone_caller_has_no_quorum_and_costs_the_job_only_itself)
{
    job_run(&(job_plan){.ranks = 3, .options = "log=off", .run = be_impatient});
}
