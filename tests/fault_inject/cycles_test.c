/* Many communicators, one after another: races with abort, and leaks. */
#include "scenarios/cycles.h"
#include "scenarios/faults.h"

/* A cycle takes several times as long under a sanitizer, which needs fewer to see a fault. */
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define SHARE 4
#else
#define SHARE 1
#endif

static void race(job_rank *self)
{
    abort_races_with_post_and_wait(self, *(const int *)self->arg);
}

static void race_on(const char *hosts, int rounds)
{
    job_run(&(job_plan){.hosts = hosts, .options = "log=error", .run = race, .arg = &rounds});
}

TEST(an_abort_at_a_random_instant_ends_each_token_once)
{
    race_on("a", 1000 / SHARE);
    race_on("aa", 700 / SHARE);
    race_on("ab", 300 / SHARE);
}

static void cycle_a_thousand_times(job_rank *self)
{
    void (*const *cycle)(job_rank *) = self->arg;
    holdings_stay_flat(self, *cycle, 500 / SHARE);
    rank_set(self, "host", self->rank ? "host-b" : "host-a");
    holdings_stay_flat(self, *cycle, 500 / SHARE);
}

static void expect_flat(void (*cycle)(job_rank *self))
{
    job_run(&(job_plan){.ranks = 2,
                        .options = "log=error",
                        .creates_itself = true,
                        .run = cycle_a_thousand_times,
                        .arg = (const void *)&cycle});
}

TEST(create_and_destroy_leave_nothing_behind)
{
    expect_flat(cycle_create_and_destroy);
}

TEST(create_and_abort_leave_nothing_behind)
{
    expect_flat(cycle_create_and_abort);
}

TEST(a_failed_create_leaves_nothing_behind)
{
    expect_flat(cycle_failed_create);
}
