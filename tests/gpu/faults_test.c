/* Peers that differ, lag, stop, die or break their context, with device buffers. */
#include <stdlib.h>
#include <string.h>

#include "gpu/app_kernels.h"
#include "gpu/engines.h"
#include "harness/cuda_check.h"
#include "scenarios/faults.h"

static void suffer_all_but_death(job_rank *self)
{
    a_late_rank_is_named_at_the_deadline(self);
    rank_renew(self);
    abort_needs_nothing_from_a_stopped_peer(self);
    a_stopped_rank_is_named_as_silent(self);
    a_rank_that_leaves_at_once_harms_no_slower_one(self, 4);
}

static void suffer_every_fault(job_rank *self)
{
    if (self->size == 2) {
        on_each_engine(self, suffer_all_but_death);
        use_engine(self, "auto");
    } else {
        suffer_all_but_death(self);
        rank_renew(self);
    }
    a_rank_killed_in_mid_flight_is_named(self, 1000000);
}

TEST_WITHIN(late_stopped_and_killed_ranks_are_named_on_one_host, 30)
{
    run_on_gpu("aa", suffer_every_fault);
}

TEST_WITHIN(late_stopped_and_killed_ranks_are_named_between_hosts, 20)
{
    run_on_gpu("aab", suffer_every_fault);
}

TEST_WITHIN(every_mismatch_is_described_on_one_host, 40)
{
    run_on_each_engine("aa", every_mismatch_is_described);
}

TEST_WITHIN(every_mismatch_is_described_between_hosts, 25)
{
    run_on_gpu("aab", every_mismatch_is_described);
}

TEST_WITHIN(a_mismatch_in_root_is_described_on_one_host, 30)
{
    run_on_each_engine("aa", every_mismatch_in_root_is_described);
}

TEST_WITHIN(a_mismatch_in_root_is_described_between_hosts, 20)
{
    run_on_gpu("aab", every_mismatch_in_root_is_described);
}

static void expect_stuck_copy(const char *message)
{
    static const char lead[] = "at rank 0, copy ";
    expect_contains(message, lead);
    char *rest = NULL;
    long copy = strtol(strstr(message, lead) + strlen(lead), &rest, 10);
    expect_contains(rest, " has not finished");
    long copies = strtol(rest + strlen(" of "), NULL, 10);
    /* The first copy goes into a free slot, so it needs nothing from the peer. */
    expect(copy > 1 && copy <= copies);
}

static void leave_copies_waiting(job_rank *self)
{
    use_engine(self, "copy");
    expect_allreduce(self, 1000000, 1);
    trial t = trial_sum(self, 1000000, 2);
    belay_opts opts = rank_opts_within(self, 300);
    rank_meet(self);
    if (self->rank == 0) {
        expect_posted(trial_post(&t, self->comm, &opts));
        expect_ends(t.token, BELAY_ERR_TIMEOUT);
    }
    expect_stuck_copy(expect_failure(self, BELAY_ERR_TIMEOUT, 1)->message);
    expect_stream_drains(self);
    trial_abandon(&t);
}

TEST_WITHIN(a_timeout_names_the_copy_that_is_stuck, 15)
{
    run_on_gpu("aa", leave_copies_waiting);
}

static void be_blocked_in_cuda_when_a_peer_dies(job_rank *self)
{
    void *scratch = NULL;
    expect_cuda(cudaMalloc(&scratch, 4 * MiB));
    trial t = trial_sum(self, 1000000, 1);
    rank_meet(self);
    if (self->rank == 1) {
        job_get(self->job, 0, "blocking");
        job_get(self->job, 2, "blocking");
        sleep_ms(200);
        job_kill(self->job, self->rank);
    }

    expect_posted(trial_post(&t, self->comm, &self->opts));
    job_put(self->job, "blocking", true);
    /* It waits for the whole device, and keeps every other thread out of CUDA meanwhile. */
    expect_cuda(cudaFree(scratch));
    expect(belay_comm_failure(self->comm));
    expect_cuda(cudaStreamSynchronize(self->opts.stream));
    expect_ends(t.token, BELAY_ERR_PEER_DEAD);
    expect_failure(self, BELAY_ERR_PEER_DEAD, 1);
    trial_abandon(&t);
}

TEST_WITHIN(a_death_frees_a_thread_that_is_blocked_in_cuda, 15)
{
    run_on_gpu("aab", be_blocked_in_cuda_when_a_peer_dies);
}

static void break_the_context(job_rank *self)
{
    bool is_ahead_of_the_collective = *(const bool *)self->arg;
    app_kernels_load();
    void *other_stream = device_new_stream();
    trial t = trial_sum(self, 1000, 1);
    rank_meet(self);

    if (self->rank == 0) {
        if (is_ahead_of_the_collective) {
            app_launch_busy(self->opts.stream, 200);
            app_launch_illegal_access(self->opts.stream);
        }
        expect_posted(trial_post(&t, self->comm, &self->opts));
        if (!is_ahead_of_the_collective) {
            expect_pending(t.token, 50);
            app_launch_illegal_access(other_stream);
        }
        int64_t start = now_ms();
        expect_ends(t.token, BELAY_ERR_DEVICE);
        expect(now_ms() - start < 1000 + SLACK_MS);
    }
    expect_contains(expect_failure(self, BELAY_ERR_DEVICE, 0)->message, "rank 0");
    expect_abort(self->comm);
    trial_free(&t);

    /* The processes live on, and can still work with host buffers. */
    self->on_gpu = false;
    self->opts = *BELAY_OPTS(.flags = 0);
    rank_set(self, "device", "none");
    rank_renew(self);
    expect_allreduce(self, 1000, 1);
}

TEST_WITHIN(an_illegal_access_beside_a_collective_is_a_device_error, 15)
{
    job_run(&(job_plan){
        .hosts = "aa", .on_gpu = true, .run = break_the_context, .arg = &(bool){false}});
}

TEST_WITHIN(an_illegal_access_ahead_of_a_collective_is_a_device_error, 15)
{
    job_run(
        &(job_plan){.hosts = "ab", .on_gpu = true, .run = break_the_context, .arg = &(bool){true}});
}
