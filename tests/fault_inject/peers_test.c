/* Peers that die, stop, lag, leave or disagree, with host buffers. */
#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "scenarios/faults.h"

static void run_on_shm_and_tcp(void (*run)(job_rank *self))
{
    job_run(&(job_plan){.hosts = "aaa", .run = run});
    job_run(&(job_plan){.hosts = "abc", .run = run});
}

/* ---- Death ---- */

static void die_in_a_small_allreduce(job_rank *self)
{
    a_rank_killed_in_mid_flight_is_named(self, 100);
}

static void die_in_a_large_allreduce(job_rank *self)
{
    a_rank_killed_in_mid_flight_is_named(self, 150000);
}

TEST(a_rank_killed_in_mid_flight_is_named_and_every_ok_is_right)
{
    run_on_shm_and_tcp(die_in_a_small_allreduce);
    run_on_shm_and_tcp(die_in_a_large_allreduce);
    job_run(&(job_plan){.hosts = "ababa", .run = die_in_a_large_allreduce});
}

typedef struct verdict {
    belay_status cause;
    int rank;
} verdict;

static void stay_idle(job_rank *self)
{
    const verdict *expected = self->arg;
    job_put(self->job, "idle", true);
    expect_eventually(self->failures);
    expect_failure(self, expected->cause, expected->rank);
    job_put(self->job, "knows", true);
}

#define TWELVE_ON_FOUR_HOSTS "aaabbbcccddd"

TEST(idle_ranks_near_and_far_all_name_the_one_that_died)
{
    static const int victims[] = {0, 7};
    for (int i = 0; i < 2; i++) {
        verdict expected = {BELAY_ERR_PEER_DEAD, victims[i]};
        job *j = job_start(&(job_plan){.hosts = TWELVE_ON_FOUR_HOSTS,
                                       .options = "peer_timeout=1m log=error",
                                       .run = stay_idle,
                                       .arg = &expected});
        job_await_all(j, "idle");
        int64_t start = now_ms();
        job_kill(j, expected.rank);
        job_await_all(j, "knows");
        expect_took(start, 0);
        job_finish(j);
    }
}

TEST(idle_ranks_near_and_far_all_name_the_one_that_hangs)
{
    verdict expected = {BELAY_ERR_PEER_SILENT, 5};
    job *j = job_start(&(job_plan){.hosts = TWELVE_ON_FOUR_HOSTS,
                                   .options = "peer_timeout=1s log=error",
                                   .run = stay_idle,
                                   .arg = &expected});
    job_await_all(j, "idle");
    job_stop(j, expected.rank);
    for (int rank = 0; rank < 12; rank++)
        if (rank != expected.rank)
            job_get(j, rank, "knows");
    job_kill(j, expected.rank);
    job_finish(j);
}

static void lose_all_but_rank_1(job_rank *self)
{
    belay_token token = 0;
    if (self->rank != 1) {
        rank_meet(self);
        job_kill(self->job, self->rank);
    }
    expect_posted(belay_barrier(self->comm, NULL, &token));
    rank_meet(self);
    expect_ends(token, BELAY_ERR_PEER_DEAD);
    expect(expect_failure(self, BELAY_ERR_PEER_DEAD, ANY_RANK)->rank != 1);
}

TEST(the_last_survivor_blames_one_of_the_dead)
{
    job_run(&(job_plan){.hosts = "aaabb", .run = lose_all_but_rank_1});
}

static void die_and_leave_a_child(job_rank *self)
{
    if (self->rank == 0) {
        expect_failure(self, BELAY_ERR_PEER_DEAD, 1);
        job_put(self->job, "knows", true);
        return;
    }
    if (fork() == 0) {
        uint64_t knows = 0;
        expect_eventually(job_peek(self->job, 0, "knows", &knows));
        _exit(0);
    }
    job_kill(self->job, 1);
}

TEST(a_child_that_lives_on_does_not_hide_a_death)
{
    job_run(&(job_plan){.hosts = "ab", .options = "peer_timeout=1m", .run = die_and_leave_a_child});
}

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    expect(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void mount_a_tiny_dev_shm(void)
{
    char user[32];
    char group[32];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    if (unshare(CLONE_NEWNS) != 0) {
        if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0)
            skip("cannot make a mount namespace");
        write_file("/proc/self/setgroups", "deny");
        write_file("/proc/self/uid_map", user);
        write_file("/proc/self/gid_map", group);
    }
    if (mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=1m") != 0)
        skip("cannot mount a private /dev/shm");
}

static void reduce_until_killed(job_rank *self)
{
    expect_allreduce(self, 1 * MiB, 1);
    belay_rail_stats rail = {.size = sizeof rail};
    expect_status(belay_comm_rail_stats(self->comm, !self->rank, 0, &rail), BELAY_OK);
    expect_contains(rail.transport, "shm");
    job_put(self->job, "reduced", true);
    sleep_ms(PATIENCE_MS);
}

TEST(a_tiny_dev_shm_is_enough_and_killed_ranks_leave_no_file)
{
    mount_a_tiny_dev_shm();
    job *j = job_start(&(job_plan){.ranks = 4, .run = reduce_until_killed});
    job_await_all(j, "reduced");
    for (int rank = 0; rank < 4; rank++)
        job_stop(j, rank);
    for (int rank = 0; rank < 4; rank++)
        job_kill(j, rank);
    job_finish(j);
    glob_t files;
    expect_equal(glob("/dev/shm/{*,.[!.]*}", GLOB_BRACE, NULL, &files), GLOB_NOMATCH);
}

/* ---- Stopped and slow ranks ---- */

TEST(a_stopped_rank_is_named_after_peer_timeout)
{
    run_on_shm_and_tcp(a_stopped_rank_is_named_as_silent);
}

TEST(abort_is_local_and_a_resumed_peer_gets_an_error)
{
    run_on_shm_and_tcp(abort_needs_nothing_from_a_stopped_peer);
}

TEST(a_flood_of_posts_to_a_stopped_peer_never_blocks)
{
    job_run(&(job_plan){.hosts = "aa", .run = a_flood_of_posts_ends_with_an_abort});
    job_run(&(job_plan){.hosts = "ab", .run = a_flood_of_posts_ends_with_an_abort});
}

static void be_paused_with_work_pending(job_rank *self)
{
    trial t = trial_sum(self, 300000, 1);
    if (self->rank == 0)
        expect_posted(trial_post(&t, self->comm, NULL));
    job_put(self->job, "ready", true);
    job_get(self->job, JOB_PARENT, "resumed");
    if (self->rank != 0)
        expect_posted(trial_post(&t, self->comm, NULL));
    trial_finish(&t);
    sleep_ms(300);
    expect_barrier(self->comm, NULL);
    expect_healthy(self);
}

TEST(a_job_that_is_paused_for_longer_than_every_timeout_blames_nobody)
{
    job *j = job_start(&(job_plan){.hosts = "aabb",
                                   .options = "peer_timeout=1s op_timeout=1500ms",
                                   .run = be_paused_with_work_pending});
    job_await_all(j, "ready");
    for (int rank = 0; rank < 4; rank++)
        job_stop(j, rank);
    sleep_ms(2000);
    for (int rank = 0; rank < 4; rank++)
        job_resume(j, rank);
    job_put(j, "resumed", true);
    job_finish(j);
}

static void compute_for_longer_than_peer_timeout(job_rank *self)
{
    if (self->rank == 1)
        for (int64_t until = now_ms() + 1500; now_ms() < until;)
            continue;
    expect_allreduce(self, 300000, 1);
    expect_healthy(self);
}

TEST(a_slow_rank_is_not_dead)
{
    job_run(&(job_plan){
        .hosts = "aab", .options = "peer_timeout=1s", .run = compute_for_longer_than_peer_timeout});
}

TEST(a_late_rank_is_named_by_all_at_the_deadline)
{
    run_on_shm_and_tcp(a_late_rank_is_named_at_the_deadline);
    job_run(&(job_plan){.hosts = TWELVE_ON_FOUR_HOSTS,
                        .options = "log=error",
                        .run = a_late_rank_is_named_at_the_deadline});
}

static void run_into_op_timeout(job_rank *self)
{
    if (self->rank == 0) {
        job_stop(self->job, 1);
        int64_t start = now_ms();
        /* Nobody tests or waits: the deadline needs no help. */
        expect_posted(belay_barrier(self->comm, NULL, NULL));
        expect_failure(self, BELAY_ERR_TIMEOUT, 1);
        expect_took(start, 200);
        job_resume(self->job, 1);
    }
    expect_failure(self, BELAY_ERR_TIMEOUT, 1);
}

TEST(a_deadline_before_peer_timeout_names_the_stopped_rank)
{
    job_run(&(job_plan){.hosts = "aa", .options = "op_timeout=200ms", .run = run_into_op_timeout});
    job_run(&(job_plan){.hosts = "ab", .options = "op_timeout=200ms", .run = run_into_op_timeout});
}

/* ---- Ranks that leave ---- */

static void leave_at_once(job_rank *self)
{
    a_rank_that_leaves_at_once_harms_no_slower_one(self, 12);
}

TEST(ranks_that_destroy_as_soon_as_they_finish_harm_nobody)
{
    run_on_shm_and_tcp(leave_at_once);
    job_run(&(job_plan){.hosts = "ababa", .run = leave_at_once});
}

static void leave_a_stopped_peer_behind(job_rank *self)
{
    expect_barrier(self->comm, NULL);
    trial t = trial_sum(self, 100, 1);
    if (self->rank == 1) {
        expect_posted(trial_post(&t, self->comm, NULL));
        expect_pending(t.token, 50);
        job_put(self->job, "posted", true);
        job_get(self->job, JOB_PARENT, "resumed");
    } else {
        job_get(self->job, 1, "posted");
        job_stop(self->job, 1);
        expect_posted(trial_post(&t, self->comm, NULL));
    }
    trial_finish(&t);
    job_put(self->job, "finished", true);
    if (self->rank == 1) {
        job_await_exit(self->job, 0);
        sleep_ms(100);
    }
    expect_healthy(self);
}

TEST(a_slow_rank_finishes_after_the_fast_one_has_called_destroy)
{
    for (int apart = 0; apart < 2; apart++) {
        job *j = job_start(
            &(job_plan){.hosts = apart ? "ab" : "aa", .run = leave_a_stopped_peer_behind});
        job_get(j, 0, "finished");
        /* Over a network, destroy stays until its data is acknowledged. */
        if (apart)
            sleep_ms(200);
        else
            job_await_exit(j, 0);
        job_resume(j, 1);
        job_put(j, "resumed", true);
        job_finish(j);
    }
}

static void leave_while_still_needed(job_rank *self)
{
    belay_token token = 0;
    expect_barrier(self->comm, NULL);
    if (self->rank == 0)
        expect_posted(belay_barrier(self->comm, NULL, &token));
    rank_meet(self);
    if (self->rank == 2)
        return;
    if (self->rank == 0)
        expect_ends(token, BELAY_ERR_PEER_DEAD);
    expect_contains(expect_failure(self, BELAY_ERR_PEER_DEAD, 2)->message, "left");
}

TEST(a_rank_that_leaves_while_it_is_needed_is_named)
{
    run_on_shm_and_tcp(leave_while_still_needed);
}

/* ---- Disagreement ---- */

TEST(ranks_that_differ_get_both_descriptions_and_overrun_nothing)
{
    job_run(&(job_plan){.hosts = "aa", .run = every_mismatch_is_described});
    job_run(&(job_plan){.hosts = "ab", .run = every_mismatch_is_described});
    job_run(&(job_plan){.hosts = "ababa", .run = every_mismatch_is_described});
}

TEST(ranks_that_differ_in_the_root_get_both_descriptions)
{
    job_run(&(job_plan){.hosts = "aa", .run = every_mismatch_in_root_is_described});
    job_run(&(job_plan){.hosts = "aab", .run = every_mismatch_in_root_is_described});
    job_run(&(job_plan){.hosts = "ababa", .run = every_mismatch_in_root_is_described});
}
