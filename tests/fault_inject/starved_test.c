/* A rank whose data path gets no CPU while its watchdog does is slow, not lost. */
#include "harness/trial.h"
#include "progress/loop.h"

#define PEER_TIMEOUT "1s"
#define STARVED_MS 2000

static job *own_job;

static void stand_still(loop_task *task)
{
    (void)task;
    job_put(own_job, "starved", true);
    sleep_ms(STARVED_MS);
    job_put(own_job, "fed", true);
}

/* Ranks post when they please, but the starved one may not help by waiting. */
static void starve_rank_1(job_rank *self, operation_kind kind, uint64_t seed)
{
    static loop_task starve = {.run = stand_still};
    own_job = self->job;
    trial t = trial_plain(self, kind, 1000, seed);
    if (self->rank == 1)
        loop_call(LOOP_PROGRESS, &starve);
    job_get(self->job, 1, "starved");
    expect_posted(trial_post(&t, self->comm, NULL));
    if (self->rank == 1)
        job_get(self->job, 1, "fed");
    trial_finish(&t);
    expect_healthy(self);
    rank_meet(self);
}

static void be_starved_at_first_use(job_rank *self)
{
    starve_rank_1(self, DO_ALLTOALL, 1);
}

static void be_starved_on_open_links(job_rank *self)
{
    expect_allreduce(self, 1000, 1);
    starve_rank_1(self, DO_ALLREDUCE, 2);
}

TEST(a_slow_peer_is_not_blamed_whether_or_not_its_links_are_open)
{
    job_plan plan = {.hosts = "abc", .options = "peer_timeout=" PEER_TIMEOUT};
    plan.run = be_starved_at_first_use;
    job *opening = job_start(&plan);
    plan.run = be_starved_on_open_links;
    job_run(&plan);
    job_finish(opening);
}
