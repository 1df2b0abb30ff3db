/* A rank leaves while a slower one still has device work with it. */
#include <stdlib.h>

#include "gpu/engines.h"
#include "scenarios/transfers.h"

#define SENDS_MAX 8

/* The first sends reach the peer, the next wait in the proxy, and the rest wait in their kernels.
 */
static void send_and_destroy(job_rank *self, int sends, int64_t receiver_delay_ms)
{
    trial trials[SENDS_MAX];
    for (int i = 0; i < sends; i++)
        trials[i] = transfer_from(self, 0, 10 + (size_t)i, (uint64_t)i);
    rank_meet(self);
    if (self->rank == 1)
        sleep_ms(receiver_delay_ms);
    for (int i = 0; i < sends; i++)
        expect_posted(trial_post(&trials[i], self->comm, &self->opts));
    if (self->rank == 0)
        rank_destroy(self);
    for (int i = 0; i < sends; i++)
        trial_finish(&trials[i]);
    if (self->rank == 1)
        expect_healthy(self);
}

static void send_ever_more_and_destroy(job_rank *self)
{
    for (int sends = 1; sends <= SENDS_MAX; sends *= 2) {
        rank_renew(self);
        send_and_destroy(self, sends, 300);
    }
}

TEST_WITHIN(small_sends_arrive_though_the_sender_has_called_destroy, 20)
{
    run_on_gpu("ab", send_ever_more_and_destroy);
}

static void send_and_destroy_long_before(job_rank *self)
{
    send_and_destroy(self, 4, 2000);
}

TEST_WITHIN(small_sends_arrive_though_the_receiver_is_later_than_peer_timeout, 20)
{
    job_run(&(job_plan){.hosts = "ab",
                        .on_gpu = true,
                        .options = "peer_timeout=1s op_timeout=10s",
                        .run = send_and_destroy_long_before});
}

/* ---- The copy engine ---- */

/* So that stopping rank 1 leaves it in the middle of an operation, with the end not enqueued. */
static void make_launches_block_on_rank_1(job_rank *self)
{
    if (self->rank == 1)
        expect(setenv("CUDA_LAUNCH_BLOCKING", "1", 1) == 0);
}

static void run_ahead_and_exit(job_rank *self, trial *shared, trial *next)
{
    job_get(self->job, 1, "posting");
    sleep_ms(300);
    job_stop(self->job, 1);
    expect_posted(trial_post(shared, self->comm, &self->opts));
    expect_ok(shared->token);
    expect_posted(trial_post(next, self->comm, &self->opts));
    /* The process exits without a destroy. */
    self->comm = NULL;
}

static void fall_behind(job_rank *self, trial *shared, trial *next)
{
    job_put(self->job, "posting", true);
    trial_post(shared, self->comm, &self->opts);
    bool is_ok = belay_wait(shared->token, PATIENCE_MS) == BELAY_OK;
    if (!is_ok)
        expect_ends(shared->token, BELAY_ERR_PEER_DEAD);
    trial_post(next, self->comm, &self->opts);
    expect_ends(next->token, BELAY_ERR_PEER_DEAD);
    expect_failure(self, BELAY_ERR_PEER_DEAD, 0);
    int64_t resumed_at = (int64_t)job_get(self->job, JOB_PARENT, "resumed at");
    expect(now_ms() - resumed_at < 2000 + SLACK_MS);

    expect_stream_drains(self);
    if (is_ok)
        trial_check(shared);
    trial_abandon(shared);
    trial_abandon(next);
}

static void part_ways(job_rank *self)
{
    expect_allreduce(self, 1000, 1);
    trial shared = trial_plain(self, DO_BROADCAST, 1000, 0);
    trial next = trial_sum(self, 1000, 2);
    rank_meet(self);
    if (self->rank == 0)
        run_ahead_and_exit(self, &shared, &next);
    else
        fall_behind(self, &shared, &next);
}

TEST_WITHIN(a_slow_rank_gets_an_error_when_its_peer_posts_once_more_and_exits, 25)
{
    job *j = job_start(&(job_plan){.ranks = 2,
                                   .on_gpu = true,
                                   .options = "peer_timeout=2s",
                                   .prepare = make_launches_block_on_rank_1,
                                   .run = part_ways});
    job_await_exit(j, 0);
    job_put(j, "resumed at", (uint64_t)now_ms());
    job_resume(j, 1);
    job_finish(j);
}
