/* Faults in every operation, and transfers that wait, with device buffers. */
#include <stdio.h>
#include <string.h>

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

static void abort_each_operation(job_rank *self)
{
    for (operation_kind kind = 0; kind < DO_KINDS; kind++) {
        if (kind)
            rank_renew(self);
        an_abort_strikes(self, kind, 100 + kind);
    }
}

TEST_WITHIN(abort_in_each_operation_on_one_host, 40)
{
    run_on_each_engine("aa", abort_each_operation);
}

TEST_WITHIN(abort_in_each_operation_between_hosts, 25)
{
    run_on_gpu("ab", abort_each_operation);
}

/* The survivors of each death go on as a smaller job. */
static void lose_a_rank(job_rank *self, int engine, operation_kind kind, uint64_t seed)
{
    char size[8];
    snprintf(size, sizeof size, "%d", self->size);
    rank_set(self, "size", size);
    use_engine(self, engine_names[engine]);
    a_kill_strikes(self, kind, seed);
    self->size--;
}

static void lose_a_rank_on_each_engine(job_rank *self)
{
    for (int engine = 0; self->size > 1; engine++)
        lose_a_rank(self, engine, DO_EACH_KIND, (uint64_t)self->size);
}

TEST_WITHIN(kill_on_one_host, 20)
{
    run_on_gpu("aaaa", lose_a_rank_on_each_engine);
}

TEST_WITHIN(kill_between_hosts, 20)
{
    run_on_gpu("abab", lose_a_rank_on_each_engine);
}

static void lose_a_rank_in_each_operation(job_rank *self)
{
    for (operation_kind kind = *(const operation_kind *)self->arg; self->size > 1; kind++)
        lose_a_rank(self, (int)kind % ENGINE_COUNT, kind, 100 + kind);
}

/* Each death costs a process, so a job covers one operation fewer than it has ranks. */
static void kill_in_operations(const char *hosts, operation_kind first, operation_kind last)
{
    expect_equal(strlen(hosts), last - first + 2);
    job_run(&(job_plan){.hosts = hosts,
                        .on_gpu = true,
                        .options = "op_timeout=15s",
                        .creates_itself = true,
                        .run = lose_a_rank_in_each_operation,
                        .arg = &first});
}

TEST_WITHIN(kill_in_each_reduction, 20)
{
    kill_in_operations("aaaa", DO_ALLREDUCE, DO_REDUCE_SCATTER);
}

TEST_WITHIN(kill_in_each_gather_scatter_and_broadcast, 25)
{
    kill_in_operations("aaabb", DO_ALLGATHER, DO_BROADCAST);
}

TEST_WITHIN(kill_in_each_alltoall_and_barrier, 20)
{
    kill_in_operations("aaaa", DO_ALLTOALL, DO_BARRIER);
}

TEST_WITHIN(kill_in_each_transfer, 20)
{
    kill_in_operations("aaba", DO_SEND, DO_EXCHANGE);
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
