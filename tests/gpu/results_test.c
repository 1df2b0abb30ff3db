/* Allreduces on the kernel engine. A CUDA process is slow to start, so a job checks much. */
#include "gpu/engines.h"
#include "scenarios/results.h"

static void large_buffers_are_exact(job_rank *self)
{
    size_t odd = 4 * (size_t)self->rank;
    trial trials[] = {
        trial_new(self->rank, self->size, (reduction){BELAY_F32, BELAY_SUM, 6 * MiB, 1},
                  (placement){.on_gpu = true}),
        trial_new(self->rank, self->size, (reduction){BELAY_I64, BELAY_MAX, 5 * MiB + 3, 2},
                  (placement){.on_gpu = true, .in_place = true, .recv_offset = 2 * odd}),
        trial_new(self->rank, self->size, (reduction){BELAY_BF16, BELAY_AVG, 3 * MiB - 1, 3},
                  (placement){.on_gpu = true, .send_offset = odd + 2, .recv_offset = odd}),
    };
    rank_meet(self);
    for (int i = 0; i < 3; i++)
        expect_posted(trial_post(&trials[i], self->comm, &self->opts));
    for (int i = 0; i < 3; i++)
        trial_finish(&trials[i]);
}

static void check_briefly(job_rank *self)
{
    expect_allreduce(self, 1, 1);
    barrier_waits_for_the_last_rank(self);
    empty_allreduces_keep_their_place(self);
    sizes_around_powers_of_two_are_exact(self, 256 * KiB, 1 * MiB);
    random_operations_are_exact(self, 1, 13, 256 * KiB);
    expect_stream_drains(self);
}

static void check_thoroughly(job_rank *self)
{
    check_briefly(self);
    prime_counts_stay_inside_their_buffers(self);
    sizes_around_powers_of_two_are_exact(self, 16, 128 * KiB);
    delays_do_not_change_the_bits(self, 6);
    large_buffers_are_exact(self);
}

static void check_everything(job_rank *self)
{
    check_thoroughly(self);
    every_type_and_operator_is_exact(self, MiB / 4 + 5);
    sizes_around_powers_of_two_are_exact(self, 2 * MiB, 4 * MiB);
}

TEST_WITHIN(two_ranks_on_one_host_are_exact, 25)
{
    run_on_gpu("aa", check_everything);
}

TEST_WITHIN(three_ranks_on_one_host_are_exact, 25)
{
    run_on_gpu("aaa", check_thoroughly);
}

TEST_WITHIN(two_hosts_are_exact_through_the_proxy, 25)
{
    run_on_gpu("ab", check_everything);
}

TEST_WITHIN(hosts_of_one_and_two_ranks_are_exact, 25)
{
    run_on_gpu("aba", check_thoroughly);
}

TEST_WITHIN(hosts_of_three_and_four_ranks_are_exact, 30)
{
    run_on_gpu("abababa", check_briefly);
}
