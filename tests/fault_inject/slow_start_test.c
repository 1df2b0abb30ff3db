/* A rank stalls, or cannot be reached, while a communicator is being built. */
#include "scenarios/recovery.h"

#include "fault_inject/stalls.h"
#include "harness/cluster.h"

static void shrink_before_all_have_created(job_rank *self)
{
    stall_root_after_telling(2);
    rank_create(self);
    if (self->rank == 1)
        expect_abort(self->comm);
    expect_shrink(self);
    expect_slots(self, "012");
}

TEST(an_abort_fails_no_create_that_only_waits_for_a_slow_roots_last_word)
{
    job_run(&(job_plan){.hosts = "abc",
                        .options = "log=off",
                        .creates_itself = true,
                        .run = shrink_before_all_have_created});
}

static void be_slow_to_answer(job_rank *self)
{
    if (self->rank == 1)
        stall_after_roster();
    rank_create(self);
    expect_slots(self, "012");
}

TEST(a_rank_that_is_slow_to_answer_its_first_call_is_not_taken_for_a_cut)
{
    cluster *network = cluster_open(&(cluster_plan){.hosts = 3, .rails = 1});
    if (!network)
        skip(cluster_problem());
    job_run(&(job_plan){.hosts = "abc",
                        .options = "peer_timeout=1s",
                        .creates_itself = true,
                        .prepare = enter_cluster_host,
                        .run = be_slow_to_answer,
                        .arg = network});
    cluster_close(network);
}

static void shrink_through_an_outage(job_rank *self)
{
    int attempts = *(const int *)self->arg;
    refuse_calls_for(attempts);
    bool gives_up = attempts > 1 && self->rank == 1;
    expect_status(try_shrink(self, NULL, 0, 0), gives_up ? BELAY_ERR_LINK : BELAY_OK);
    if (!gives_up)
        expect_slots(self, attempts > 1 ? "0" : "01");
}

TEST(a_shrink_costs_the_higher_of_two_ranks_only_if_they_stay_apart)
{
    for (int attempts = 1; attempts <= 2; attempts++)
        job_run(&(job_plan){.hosts = "ab",
                            .options = "log=off peer_timeout=1s",
                            .run = shrink_through_an_outage,
                            .arg = &attempts});
}
