/* Finding the rails, and who is on which host. */
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/trial.h"
#include "strike.h"

static const cable first = {.host = 1, .rail = 0};
static const cable second = {.host = 1, .rail = 1};

TEST(docker0_and_a_dead_end_are_passed_over)
{
    drill *d = drill_start(&(drill_plan){.rails = 1, .decoys = true});
    expect_carrying(d, first);
    drill_await_rounds(d, 1);

    belay_rail_stats dead_end = drill_rail_over(d, 0, 1, "tcp");
    expect_contains(dead_end.name, "deadend");
    expect(dead_end.state != BELAY_RAIL_UP && dead_end.bytes_sent == 0);
    expect_equal(dead_end.failovers, 0);
    drill_finish(d);
}

TEST(ipv6_alone_is_enough_and_fails_over)
{
    drill *d = drill_start(&(drill_plan){.rails = 2, .ipv6 = true, .decoys = true});
    expect_carrying(d, second);
    expect_failover_and_back(d, first, FAULT_NIC_DOWN);
    drill_finish(d);
}

static void meet_by_unique_id(job_rank *self)
{
    belay_unique_id *id = job_scratch(self->job);
    if (self->rank == 0)
        expect_status(belay_unique_id_new(id), BELAY_OK);
    rank_meet(self);
    expect_status(belay_config_set_unique_id(self->config, id), BELAY_OK);
    rank_create(self);
    expect_allreduce(self, 100003, 1);
}

TEST(a_unique_id_leads_past_docker0_and_a_dead_end)
{
    drill_finish(drill_start(&(drill_plan){
        .rails = 1, .decoys = true, .run = meet_by_unique_id, .creates_itself = true}));
}

static void fail_to_connect(job_rank *self)
{
    rank_set(self, "rails", "docker0,deadend");
    belay_status status = belay_wait(rank_begin_create(self), PATIENCE_MS);
    if (status == BELAY_OK) {
        belay_token token = 0;
        belay_barrier(self->comm, NULL, &token);
        status = belay_wait(token, PATIENCE_MS);
    }
    expect(status != BELAY_OK && status != BELAY_IN_PROGRESS);
    expect_contains(expect_failure(self, status, ANY_RANK)->message, "deadend");
}

TEST(when_no_rail_answers_the_error_lists_what_was_tried)
{
    drill_finish(drill_start(&(drill_plan){.rails = 1,
                                           .decoys = true,
                                           .peer_timeout_ms = 1000,
                                           .options = "init_timeout=10s",
                                           .run = fail_to_connect,
                                           .creates_itself = true}));
}

static void misspell_a_rail(job_rank *self)
{
    belay_status status = belay_config_set(self->config, "rails", "n0r0,eht0");
    if (status == BELAY_OK)
        status = belay_comm_create(self->config, &self->comm, NULL, NULL);
    expect_refused(status, BELAY_ERR_INVALID, "\"eht0\"");
    expect_contains(belay_last_error(), "n0r0, n0r1");
}

TEST(a_rail_that_does_not_exist_is_refused_with_those_that_do)
{
    drill_finish(drill_start(
        &(drill_plan){.hosts = "a", .rails = 2, .run = misspell_a_rail, .creates_itself = true}));
}

static void keep_to_the_second_rail(job_rank *self)
{
    cluster_text name = cluster_nic_name((cable){self->host, 1});
    rank_set(self, "rails", name.text);
}

TEST(only_the_rails_that_are_named_are_used)
{
    drill *d = drill_start(&(drill_plan){.rails = 2, .prepare = keep_to_the_second_rail});
    set_fault(d, first, FAULT_NIC_DOWN, true);
    expect_carrying(d, second);
    expect_contains(drill_rail_over(d, 0, 1, "tcp").name, "n0r1");
    drill_finish(d);
}

static void reduce_as_process_one(job_rank *self)
{
    expect(getpid() == 1 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    rank_set(self, "host", "box");
    rank_create(self);
    expect_allreduce(self, 100003, 1);

    /* Ranks 0 and 1 share a network stack, as in one pod. */
    for (int peer = 0; peer < self->size; peer++) {
        belay_rail_stats rail = {.size = sizeof rail};
        if (peer == self->rank)
            continue;
        expect_status(belay_comm_rail_stats(self->comm, peer, 0, &rail), BELAY_OK);
        expect_contains(rail.transport, self->rank + peer == 1 ? "shm" : "tcp");
    }
    rank_destroy(self);
}

static void reduce_in_a_container(job_rank *self)
{
    if (unshare(CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWPID) != 0 ||
        mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0)
        drill_skip("cannot make a container's namespaces");
    expect(mount("shm", "/dev/shm", "tmpfs", 0, NULL) == 0);
    expect(sethostname("box", 3) == 0);

    pid_t child = fork();
    expect(child >= 0);
    if (child == 0) {
        reduce_as_process_one(self);
        _exit(0);
    }
    int status = 0;
    expect(waitpid(child, &status, 0) == child);
    expect_equal(status, 0);
    /* With its namespace's first process gone, it could start no leak checker. */
    _exit(0);
}

TEST(containers_with_one_name_and_one_pid_are_told_apart)
{
    drill_finish(drill_start(&(drill_plan){
        .hosts = "aab", .rails = 1, .run = reduce_in_a_container, .creates_itself = true}));
}
