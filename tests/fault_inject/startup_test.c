/* Faults while a communicator is being created. */
#include <stdio.h>
#include <unistd.h>

#include "harness/trial.h"

#define RANK(number) ((uint64_t)1 << (number))

static void miss_a_rank(job_rank *self)
{
    const int *missing = self->arg;
    char name[16];
    snprintf(name, sizeof name, "rank %d", *missing);
    rank_meet(self);
    int64_t start = now_ms();
    expect_ends(rank_begin_create(self), BELAY_ERR_TIMEOUT);
    /* The deadline is that of whoever began first. */
    expect(now_ms() - start < 1000 + SLACK_MS);
    expect_contains(expect_failure(self, BELAY_ERR_TIMEOUT, *missing)->message, name);
    expect_status(belay_barrier(self->comm, NULL, NULL), BELAY_ERR_TIMEOUT);
}

TEST(create_ends_by_its_deadline_and_names_the_rank_that_never_came)
{
    for (int missing = 0; missing < 3; missing += 2)
        job_run(&(job_plan){.ranks = 3,
                            .held_back = RANK(missing),
                            .options = "init_timeout=1s",
                            .creates_itself = true,
                            .run = miss_a_rank,
                            .arg = &missing});
}

static void give_create_its_own_timeout(job_rank *self)
{
    belay_token create = 0;
    int64_t start = now_ms();
    expect_posted(
        belay_comm_create(self->config, &self->comm, BELAY_OPTS(.timeout_ms = 200), &create));
    expect_ends(create, BELAY_ERR_TIMEOUT);
    expect_took(start, 200);
    expect_contains(belay_comm_failure(self->comm)->message, "ranks 1-3");
}

TEST(a_timeout_in_the_call_beats_init_timeout_and_all_missing_ranks_are_named)
{
    job_run(&(job_plan){.ranks = 4,
                        .held_back = ~RANK(0),
                        .creates_itself = true,
                        .run = give_create_its_own_timeout});
}

static void give_up_waiting(job_rank *self)
{
    for (int aborts = 0; aborts < 2; aborts++) {
        belay_token create = rank_begin_create(self);
        expect_pending(create, aborts == self->rank ? 0 : 50);
        int64_t start = now_ms();
        if (aborts) {
            expect_abort(self->comm);
            expect_ends(create, BELAY_ERR_ABORTED);
        }
        rank_destroy(self);
        expect_status(belay_test(create), BELAY_ERR_ABORTED);
        expect_took(start, 0);
    }
}

TEST(a_create_that_waits_can_be_aborted_or_destroyed)
{
    for (int alone = 0; alone < 2; alone++)
        job_run(&(job_plan){
            .ranks = 2, .held_back = ~RANK(alone), .creates_itself = true, .run = give_up_waiting});
}

/* Long enough for a rank that has posted its create to reach the root. */
#define JOINING_MS 500

static void wait_for_a_third_rank(job_rank *self)
{
    const int *victim = self->arg;
    belay_token create = rank_begin_create(self);
    rank_meet(self);
    expect_pending(create, JOINING_MS);
    rank_meet(self);
    if (self->rank == *victim)
        job_kill(self->job, self->rank);
    expect_ends(create, BELAY_ERR_PEER_DEAD);
    expect_failure(self, BELAY_ERR_PEER_DEAD, *victim);
}

TEST(a_rank_or_root_that_dies_after_joining_is_named_at_once)
{
    for (int victim = 0; victim < 2; victim++)
        job_run(&(job_plan){.ranks = 4,
                            .held_back = RANK(3),
                            .creates_itself = true,
                            .run = wait_for_a_third_rank,
                            .arg = &victim});
}

typedef struct death {
    int rank;
    useconds_t after;
} death;

static void die_in_the_middle_of_create(job_rank *self)
{
    const death *plan = self->arg;
    rank_meet(self);
    belay_token token = rank_begin_create(self);
    if (self->rank == plan->rank) {
        usleep(plan->after);
        job_kill(self->job, self->rank);
    }
    if (belay_wait(token, PATIENCE_MS) == BELAY_OK)
        belay_barrier(self->comm, NULL, &token);

    /* One that died before its first word cannot be told from one that never came. */
    belay_status cause = belay_wait(token, PATIENCE_MS);
    if (cause != BELAY_ERR_TIMEOUT)
        expect_status(cause, BELAY_ERR_PEER_DEAD);
    note("rank %d died after %d us", plan->rank, (int)plan->after);
    expect_failure(self, cause, plan->rank);
}

TEST(a_rank_or_root_killed_at_any_moment_of_create_is_named)
{
    for (useconds_t after = 250; after <= 32000; after *= 2) {
        job *jobs[3];
        death deaths[3];
        for (int victim = 0; victim < 3; victim++) {
            deaths[victim] = (death){victim, after};
            jobs[victim] = job_start(&(job_plan){.hosts = "aab",
                                                 .options = "init_timeout=1s",
                                                 .creates_itself = true,
                                                 .run = die_in_the_middle_of_create,
                                                 .arg = &deaths[victim]});
        }
        for (int victim = 0; victim < 3; victim++)
            job_finish(jobs[victim]);
    }
}

static void create_and_reduce(job_rank *self)
{
    belay_token create = rank_begin_create(self);
    job_put(self->job, "creating", true);
    expect_ok(create);
    expect_allreduce(self, 1000, 1);
}

TEST(the_root_may_start_last)
{
    job *j = job_start(&(job_plan){
        .hosts = "aab", .held_back = RANK(0), .creates_itself = true, .run = create_and_reduce});
    job_await_all(j, "creating");
    sleep_ms(300);
    job_start_rank(j, 0);
    job_finish(j);
}

typedef struct confusion {
    const char *option;
    const char *value;
    const char *named[2];
} confusion;

static void disagree_on_who_is_who(job_rank *self)
{
    const confusion *c = self->arg;
    if (self->rank == 2) {
        rank_set(self, c->option, c->value);
        job_get(self->job, 0, "creating");
        job_get(self->job, 1, "creating");
        sleep_ms(JOINING_MS);
    }
    belay_token create = rank_begin_create(self);
    job_put(self->job, "creating", true);
    expect_ends(create, BELAY_ERR_MISMATCH);
    const belay_failure *failure = expect_failure(self, BELAY_ERR_MISMATCH, ANY_RANK);
    expect_contains(failure->message, c->named[0]);
    expect_contains(failure->message, c->named[1]);
}

static void expect_all_told(const confusion *c)
{
    job_run(
        &(job_plan){.ranks = 3, .creates_itself = true, .run = disagree_on_who_is_who, .arg = c});
}

TEST(two_ranks_with_one_number_are_named)
{
    expect_all_told(&(confusion){"rank", "1", {"rank 1", "pid"}});
}

TEST(two_roots_are_named)
{
    expect_all_told(&(confusion){"rank", "0", {"rank 0", "pid"}});
}

TEST(sizes_that_disagree_are_named)
{
    expect_all_told(&(confusion){"size", "17", {"rank 2", "17"}});
}
