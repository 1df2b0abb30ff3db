/* Shrink, grow and join with device buffers. */
#include "scenarios/recovery.h"

#include "harness/cuda_check.h"
#include "scenarios/cycles.h"

static void lose_one(const char *hosts, const char *options, int victim)
{
    job_run(&(job_plan){.hosts = hosts,
                        .on_gpu = true,
                        .options = options,
                        .run = survivors_of_a_kill_go_on,
                        .arg = &victim});
}

TEST_WITHIN(survivors_go_on_with_the_copy_engine, 40)
{
    lose_one("aaaa", "log=off gpu_engine=copy", 0);
}

TEST_WITHIN(survivors_go_on_with_the_kernel_engine, 40)
{
    lose_one("aabb", "log=off gpu_engine=kernel", 3);
}

TEST_WITHIN(a_rank_that_wakes_up_is_excluded_and_joins_again, 40)
{
    job_run(&(job_plan){.hosts = "aaaa",
                        .on_gpu = true,
                        .options = "log=off peer_timeout=2s",
                        .run = a_stopped_rank_is_left_out_and_may_join_again});
}

TEST_WITHIN(a_rank_may_leave_before_during_or_after_a_shrink, 40)
{
    job_run(&(job_plan){.hosts = "abab",
                        .on_gpu = true,
                        .options = "log=off",
                        .run = shrink_needs_nothing_from_a_rank_that_leaves});
}

TEST_WITHIN(an_allreduce_that_fails_at_some_ranks_is_applied_by_none, 60)
{
    job_run(&(job_plan){.hosts = "aabb",
                        .on_gpu = true,
                        .options = "log=off",
                        .run = a_step_counts_everywhere_or_nowhere});
}

TEST_WITHIN(a_job_grows_from_one_rank_and_shrinks_to_one, 40)
{
    job_run(&(job_plan){.hosts = "aaaaab",
                        .on_gpu = true,
                        .options = "log=off",
                        .creates_itself = true,
                        .run = one_is_no_special_size});
}

TEST_WITHIN(a_rank_that_dies_during_a_shrink_is_left_out_too, 40)
{
    job_run(&(job_plan){.hosts = "aaaaa",
                        .on_gpu = true,
                        .options = "log=off",
                        .run = shrink_survives_a_second_death,
                        .arg = &(second_death){.victim = 3, .delay_us = 8000}});
}

TEST_WITHIN(a_silent_partition_leaves_one_group, 60)
{
    a_partition_never_leaves_two_groups(BY_SILENT_DROP, true);
}

TEST_WITHIN(a_rejecting_firewall_leaves_one_group, 60)
{
    a_partition_never_leaves_two_groups(BY_RESET, true);
}

static void shrink_under_a_held_stream(job_rank *self)
{
    if (self->rank == 1) {
        job_get(self->job, 0, "posted");
        job_kill(self->job, 1);
    }
    trial t = trial_sum(self, 1000, 1);
    expect_posted(trial_post(&t, self->comm, &self->opts));
    job_put(self->job, "posted", 1);
    expect_ends(t.token, BELAY_ERR_PEER_DEAD);
    expect(expect_agree(self, 0).failed);
    expect(!device_stream_is_idle(self->opts.stream));

    belay_comm *made = NULL;
    belay_token token = 0;
    expect_posted(belay_comm_shrink(self->comm, NULL, 0, &made, NULL, &token));
    expect_stream_drains(self);
    expect_status(switch_to(self, made, token), BELAY_OK);
    trial_abandon(&t);
    expect_slots(self, "0");
}

TEST_WITHIN(shrink_lets_go_of_a_held_stream, 30)
{
    job_run(&(job_plan){.hosts = "aa",
                        .on_gpu = true,
                        .options = "log=off on_failure=hold",
                        .run = shrink_under_a_held_stream});
}

static void join_without_a_device(job_rank *self)
{
    found_job(self, 1);
    if (seat_of(self) == 0) {
        job_await_exit(self->job, 1);
        expect_equal(expect_agree(self, 0).joiners, 0);
        return;
    }
    belay_token token = 0;
    rank_set(self, "device", "none");
    expect_posted(belay_comm_join(self->config, &self->comm, NULL, &token));
    expect_ends(token, BELAY_ERR_MISMATCH);
    expect_contains(belay_comm_failure(self->comm)->message, "needs the option device");
}

TEST_WITHIN(a_joiner_without_a_gpu_is_refused, 30)
{
    job_run(&(job_plan){.hosts = "aa",
                        .on_gpu = true,
                        .options = "log=off",
                        .creates_itself = true,
                        .run = join_without_a_device});
}

static size_t free_bytes(void)
{
    size_t available = 0;
    size_t total = 0;
    expect_cuda(cudaMemGetInfo(&available, &total));
    return available;
}

/* The count is the whole GPU's. One communicator that was left behind would take more than this. */
static void cycle_and_count_gpu_bytes(job_rank *self)
{
    shrinks_and_grows_leave_nothing_behind(self, 1);
    size_t before = free_bytes();
    rank_meet(self);
    holdings_stay_flat(self, cycle_grow_and_shrink, 30);
    expect_eventually(free_bytes() + 8 * MiB >= before);
    rank_meet(self);
}

TEST_WITHIN(gpu_bytes_stay_flat_over_shrinks_and_grows, 60)
{
    job_run(&(job_plan){.hosts = "aa",
                        .on_gpu = true,
                        .options = "log=off",
                        .creates_itself = true,
                        .run = cycle_and_count_gpu_bytes});
}
