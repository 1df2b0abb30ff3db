/* The property test of every operation on device buffers, by engine and layout. */
#include <stdio.h>

#include "scenarios/results.h"

/* Each size is that of a segment. The kernels change at about 256 KiB and 4 MiB. */
static void check_briefly(job_rank *self)
{
    every_operation_is_exact(self, 1000);
    every_operation_is_exact(self, 0);
    every_operation_is_exact(self, 300 * KiB);
    random_operations_are_exact(self, (uint64_t)self->size, 24, 1 * MiB);
    expect_stream_drains(self);
}

static void check_thoroughly(job_rank *self)
{
    check_briefly(self);
    every_type_and_operator_is_exact(self, 1031);
    every_operation_is_exact(self, 48 * KiB);
    random_operations_are_exact(self, 100 + (uint64_t)self->size, 48, 2 * MiB);
    if (self->size > 1)
        special_values_follow_one_rule_on_each_rank(self);
    if (self->size == 2)
        every_operation_is_exact(self, 4 * MiB + 64 * KiB);
}

static void run(const char *hosts, const char *engine, void (*check)(job_rank *self))
{
    char options[64];
    snprintf(options, sizeof options, "gpu_engine=%s op_timeout=10s", engine);
    job_run(&(job_plan){.hosts = hosts, .on_gpu = true, .options = options, .run = check});
}

TEST_WITHIN(kernel_one, 20)
{
    run("a", "kernel", check_thoroughly);
}

TEST_WITHIN(kernel_two, 30)
{
    run("aa", "kernel", check_thoroughly);
}

TEST_WITHIN(kernel_three, 30)
{
    run("aaa", "kernel", check_thoroughly);
}

TEST_WITHIN(auto_two, 30)
{
    run("aa", "auto", check_thoroughly);
}

TEST_WITHIN(auto_three, 30)
{
    run("aaa", "auto", check_thoroughly);
}

TEST_WITHIN(copy_two, 30)
{
    run("aa", "copy", check_thoroughly);
}

TEST_WITHIN(copy_four, 30)
{
    run("aaaa", "copy", check_thoroughly);
}

TEST_WITHIN(proxy_two, 30)
{
    run("ab", "auto", check_thoroughly);
}

TEST_WITHIN(proxy_one_and_two, 30)
{
    run("aba", "kernel", check_briefly);
}

TEST_WITHIN(proxy_three_and_two, 30)
{
    run("ababa", "kernel", check_briefly);
}

/* ---- gpu_p2p=off ---- */

static bool has_p2p_off(const job_rank *self, int rank)
{
    return *(const unsigned *)self->arg >> rank & 1;
}

static void turn_p2p_off(job_rank *self)
{
    if (has_p2p_off(self, self->rank))
        rank_set(self, "gpu_p2p", "off");
}

static uint64_t bytes_sent_by_link(const job_rank *self, int peer)
{
    uint64_t bytes = 0;
    for (int rail = 0; rail < belay_comm_rail_count(self->comm, peer); rail++) {
        belay_rail_stats stats = {.size = sizeof stats};
        expect_status(belay_comm_rail_stats(self->comm, peer, rail, &stats), BELAY_OK);
        expect_contains(stats.transport, "shm");
        bytes += stats.bytes_sent;
    }
    return bytes;
}

static void check_paths_and_results(job_rank *self)
{
    for (int places = 1; places < self->size; places++) {
        int peer = (self->rank + places) % self->size;
        trial t = trial_plain(self, DO_SHIFT, MiB / sizeof(float), (uint64_t)places);
        expect_posted(trial_post(&t, self->comm, &self->opts));
        trial_finish(&t);
        rank_meet(self);
        expect_equal(bytes_sent_by_link(self, peer) >= MiB,
                     has_p2p_off(self, self->rank) || has_p2p_off(self, peer));
    }
    check_briefly(self);
}

static void run_without_p2p(int ranks, unsigned bits_of_ranks)
{
    job_run(&(job_plan){.ranks = ranks,
                        .on_gpu = true,
                        .options = "op_timeout=10s",
                        .prepare = turn_p2p_off,
                        .run = check_paths_and_results,
                        .arg = &bits_of_ranks});
}

TEST_WITHIN(p2p_off_everywhere, 30)
{
    run_without_p2p(2, 1 << 0 | 1 << 1);
}

TEST_WITHIN(p2p_off_on_one_rank_of_three, 30)
{
    run_without_p2p(3, 1 << 1);
}
