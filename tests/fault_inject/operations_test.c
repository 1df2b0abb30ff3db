/* Faults in every operation, and transfers that wait, with host buffers. */
#include "scenarios/strikes.h"
#include "scenarios/transfers.h"

static void abort_each_operation(job_rank *self)
{
    for (operation_kind kind = 0; kind <= DO_EACH_KIND; kind++) {
        rank_renew(self);
        an_abort_strikes(self, kind, kind + 100 * (uint64_t)self->size);
    }
}

TEST(an_abort_in_any_operation_ends_each_token_and_every_ok_is_right)
{
    static const char *const layouts[] = {"aa", "abc", "abab"};
    for (int i = 0; i < 3; i++)
        job_run(&(job_plan){.hosts = layouts[i],
                            .options = "log=error",
                            .creates_itself = true,
                            .run = abort_each_operation});
}

static void kill_in_the_planned_operation(job_rank *self)
{
    operation_kind kind = *(const operation_kind *)self->arg;
    a_kill_strikes(self, kind, kind + 100 * (uint64_t)self->size);
}

TEST(a_kill_in_any_operation_ends_each_token_and_every_ok_is_right)
{
    for (operation_kind kind = 0; kind <= DO_EACH_KIND; kind++)
        for (int apart = 0; apart < 2; apart++)
            job_run(&(job_plan){.hosts = apart ? "abab" : "aaa",
                                .options = "log=error",
                                .run = kill_in_the_planned_operation,
                                .arg = &kind});
}

static void pull_a_rail_in_each_operation(job_rank *self)
{
    for (operation_kind kind = 0; kind < DO_KINDS; kind++)
        a_pulled_rail_strikes(self, kind, kind);
}

TEST(a_rail_pulled_in_any_operation_changes_no_bit)
{
    run_on_two_rails((job_plan){.hosts = "aba",
                                .options = "log=error",
                                .creates_itself = true,
                                .run = pull_a_rail_in_each_operation});
}

static void send_large_then_small(job_rank *self)
{
    expect_allreduce(self, 300000, 1);
    for (int slow = 0; slow < 2; slow++) {
        trial large = transfer_from(self, 0, 300000, 1);
        trial small = transfer_from(self, 0, 1, 2);
        for (int rail = 0; rail < 2 && self->rank == 0; rail++)
            if (!cluster_limit_rate((cluster *)self->arg, (cable){1, rail},
                                    rail == slow ? 40 : 800))
                skip(cluster_problem());
        rank_meet(self);
        expect_posted(trial_post(&large, self->comm, NULL));
        expect_posted(trial_post(&small, self->comm, NULL));
        expect_ok(small.token);
        expect_status(belay_test(large.token), BELAY_OK);
        trial_finish(&large);
        trial_finish(&small);
        rank_meet(self);
    }
}

TEST(sends_stay_first_in_first_out_over_a_delayed_rail)
{
    run_on_two_rails((job_plan){.hosts = "ab", .run = send_large_then_small});
}

static void run_on_shm_and_tcp(void (*run)(job_rank *self))
{
    job_run(&(job_plan){.hosts = "aa", .run = run});
    job_run(&(job_plan){.hosts = "ab", .run = run});
}

TEST(receives_posted_ahead_and_a_send_with_no_receiver_block_nothing)
{
    run_on_shm_and_tcp(waiting_transfers_block_nothing_else);
}

static void send_first_alone_and_in_a_group(job_rank *self)
{
    both_ranks_send_first(self, false);
    rank_renew(self);
    both_ranks_send_first(self, true);
}

TEST(ranks_that_both_begin_with_a_large_send_finish)
{
    run_on_shm_and_tcp(send_first_alone_and_in_a_group);
}

static void send_too_much_and_too_little(job_rank *self)
{
    transfers_of_different_sizes_are_a_mismatch(self, 1000000, 10);
    rank_renew(self);
    transfers_of_different_sizes_are_a_mismatch(self, 10, 11);
}

TEST(a_send_and_receive_of_different_sizes_overrun_nothing)
{
    run_on_shm_and_tcp(send_too_much_and_too_little);
}
