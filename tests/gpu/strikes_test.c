/* Faults in every operation, and transfers that wait, with device buffers. */
#include <stdio.h>

#include "gpu/engines.h"
#include "scenarios/strikes.h"
#include "scenarios/transfers.h"

static void abort_at_several_moments(job_rank *self)
{
    for (uint64_t seed = 0; seed < 5; seed++) {
        if (seed)
            rank_renew(self);
        an_abort_strikes(self, DO_EACH_KIND, 3 * seed + 1);
    }
}

TEST_WITHIN(abort_on_one_host, 25)
{
    run_on_each_engine("aaa", abort_at_several_moments);
}

TEST_WITHIN(abort_between_hosts, 20)
{
    run_on_gpu("aba", abort_at_several_moments);
}

/* The survivors of each death go on as a smaller job, on the next engine. */
static void lose_a_rank_on_each_engine(job_rank *self)
{
    for (int engine = 0; self->size > 1; engine++) {
        char size[8];
        snprintf(size, sizeof size, "%d", self->size);
        rank_set(self, "size", size);
        use_engine(self, engine_names[engine]);
        a_kill_strikes(self, DO_EACH_KIND, (uint64_t)self->size);
        self->size--;
    }
}

TEST_WITHIN(kill_on_one_host, 20)
{
    run_on_gpu("aaaa", lose_a_rank_on_each_engine);
}

TEST_WITHIN(kill_between_hosts, 20)
{
    run_on_gpu("abab", lose_a_rank_on_each_engine);
}

static void pull_each_cable(job_rank *self)
{
    for (uint64_t seed = 0; seed < 4; seed++)
        a_pulled_rail_strikes(self, DO_EACH_KIND, 5 * seed);
}

TEST_WITHIN(pulled_rail, 25)
{
    run_on_two_rails(
        (job_plan){.hosts = "aba", .on_gpu = true, .creates_itself = true, .run = pull_each_cable});
}

static void make_transfers_wait_and_fail(job_rank *self)
{
    both_ranks_send_first(self, true);
    rank_renew(self);
    a_cycle_on_a_stream_ends_at_its_deadline(self);
    rank_renew(self);
    transfers_of_different_sizes_are_a_mismatch(self, 1000000, 10);
    rank_renew(self);
    transfers_of_different_sizes_are_a_mismatch(self, 10, 11);
    rank_renew(self);
    waiting_transfers_block_nothing_else(self);
}

TEST_WITHIN(transfers_on_one_host, 20)
{
    run_on_gpu("aa", make_transfers_wait_and_fail);
}

TEST_WITHIN(transfers_between_hosts, 20)
{
    run_on_gpu("ab", make_transfers_wait_and_fail);
}
