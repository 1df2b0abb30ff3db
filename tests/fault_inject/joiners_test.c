/* How joiners find a job, and how the job takes those that fail. */
#include "scenarios/regroup.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void run_with_joiners(const char *hosts, const char *options, void (*run)(job_rank *self),
                             const void *arg)
{
    job_run(&(job_plan){
        .hosts = hosts, .options = options, .creates_itself = true, .run = run, .arg = arg});
}

/* ---- Finding the job ---- */

static void join_without_the_first_root(job_rank *self)
{
    char *addresses = job_scratch(self->job);
    const char *folder = self->arg;
    char path[128];
    int seat = seat_of(self);
    snprintf(path, sizeof path, "%s/%d", folder, seat < 3 ? seat : 2);
    if (seat != 3)
        rank_set(self, "members_file", path);
    found_job(self, 3);
    if (seat == 0) {
        expect_status(
            belay_comm_address(self->comm, BELAY_ALL_RANKS, addresses, BELAY_ADDRESSES_MAX),
            BELAY_OK);
        job_put(self->job, "listed", 1);
        job_kill(self->job, 0);
    }

    if (seat < 3) {
        char before[BELAY_ADDRESSES_MAX];
        char after[BELAY_ADDRESSES_MAX];
        expect_status(belay_comm_address(self->comm, self->rank, before, sizeof before), BELAY_OK);
        expect_shrink(self);
        expect_status(belay_comm_address(self->comm, self->rank, after, sizeof after), BELAY_OK);
        expect(strcmp(before, after) == 0);
        await_joiners(self, 2);
        expect_grow(self, 2);
    } else {
        job_await_exit(self->job, 0);
        if (seat == 3)
            rank_set(self, "root", addresses);
        expect_join(self);
    }
    expect_slots(self, "1203");
    rank_meet(self);
}

TEST(a_joiner_finds_the_job_by_a_list_or_a_file_once_the_first_root_is_dead)
{
    char folder[] = "/tmp/belay-members-XXXXXX";
    expect(mkdtemp(folder));
    run_with_joiners("abbab", "log=off", join_without_the_first_root, folder);
    for (int seat = 0; seat < 3; seat++) {
        char path[128];
        snprintf(path, sizeof path, "%s/%d", folder, seat);
        expect(unlink(path) == 0 || seat == 0);
    }
    (void)rmdir(folder);
}

static void join_through_a_stopped_member(job_rank *self)
{
    char *addresses = job_scratch(self->job);
    int seat = seat_of(self);
    found_job(self, 3);
    if (seat == 0) {
        expect_status(
            belay_comm_address(self->comm, BELAY_ALL_RANKS, addresses, BELAY_ADDRESSES_MAX),
            BELAY_OK);
        job_put(self->job, "listed", 1);
    }
    job_get(self->job, 0, "listed");
    if (seat == 3) {
        rank_set(self, "root", addresses);
        expect_join(self);
    } else {
        /* It waits at the first of its list, which now hangs. */
        await_joiners(self, 1);
        job_put(self->job, "seen", 1);
        if (seat == 0)
            job_get(self->job, JOB_PARENT, "never");
        job_get(self->job, 0, "seen");
        if (seat == 1)
            job_stop(self->job, 0);
        expect_shrink(self);
        await_joiners(self, 1);
        expect_grow(self, 1);
    }
    expect_slots(self, "120");
    if (seat == 1)
        job_kill(self->job, 0);
}

TEST(a_joiner_moves_on_from_a_member_that_hangs)
{
    run_with_joiners("aabb", "log=off " SHORT_PEER_TIMEOUT, join_through_a_stopped_member, NULL);
}

static void keep_a_child_while_left_out(job_rank *self)
{
    char addresses[BELAY_ADDRESSES_MAX];
    belay_comm *child = NULL;
    belay_token token = 0;
    int seat = seat_of(self);
    found_job(self, 3);
    expect_status(belay_comm_address(self->comm, BELAY_ALL_RANKS, addresses, sizeof addresses),
                  BELAY_OK);
    expect_posted(belay_comm_split(self->comm, seat, 0, NULL, &child, NULL, &token));
    expect_ok(token);
    rank_meet(self);

    expect_status(try_shrink(self, (int[]){0}, 1, 0), seat ? BELAY_OK : BELAY_ERR_EXCLUDED);
    if (seat == 0) {
        /* Its own address is the first of the list. */
        rank_set(self, "root", addresses);
        expect_join(self);
    } else {
        await_joiners(self, 1);
        expect_grow(self, 1);
    }
    expect_slots(self, "120");
    expect_destroy(child);
}

TEST(a_member_that_is_left_out_holds_no_joiner_though_it_has_other_communicators)
{
    run_with_joiners("aab", "log=off", keep_a_child_while_left_out, NULL);
}

static void lose_only_a_child(job_rank *self)
{
    found_job(self, 1);
    if (seat_of(self) == 1) {
        job_get(self->job, 0, "left");
        expect_join(self);
    } else {
        belay_comm *whole = self->comm;
        belay_token token = 0;
        expect_posted(belay_comm_split(whole, 0, 0, NULL, &self->comm, NULL, &token));
        expect_ok(token);
        expect_status(try_shrink(self, (int[]){0}, 1, 0), BELAY_ERR_EXCLUDED);
        rank_destroy(self);
        self->comm = whole;
        job_put(self->job, "left", 1);
        await_joiners(self, 1);
        expect_grow(self, 1);
    }
    expect_slots(self, "01");
}

TEST(a_member_that_is_left_out_of_one_communicator_still_admits_to_another)
{
    run_with_joiners("aa", "log=off", lose_only_a_child, NULL);
}

static void admit_one_at_a_time(job_rank *self)
{
    int seat = seat_of(self);
    found_job(self, 2);
    if (seat < 2) {
        await_joiners(self, 3);
        expect_grow(self, 0);
        expect_slots(self, "01");
        expect_grow(self, 1 + seat);
    } else {
        expect_join(self);
    }
    while (self->size < 5) {
        int size = self->size;
        expect_equal(expect_agree(self, 0).joiners, 5 - size);
        expect_grow(self, 1);
        expect_equal(self->size, size + 1);
    }
    expect_slots(self, "01234");
}

TEST(grow_admits_no_more_than_the_smallest_limit_and_the_rest_keep_waiting)
{
    run_with_joiners("ababa", "log=off", admit_one_at_a_time, NULL);
}

static void hold_two_ranks(job_rank *self)
{
    belay_comm *old[2];
    belay_comm *grown[2];
    belay_token tokens[2];
    rank_set(self, "size", "2");
    for (int rank = 0; rank < 2; rank++) {
        rank_set(self, "rank", rank ? "1" : "0");
        expect_posted(belay_comm_create(self->config, &old[rank], NULL, &tokens[rank]));
    }
    expect_ok(tokens[0]);
    expect_ok(tokens[1]);

    belay_agreement news[2] = {0};
    for (; !news[0].joiners; sleep_ms(1)) {
        for (int rank = 0; rank < 2; rank++)
            expect_posted(belay_comm_agree(old[rank], 0, &news[rank], NULL, &tokens[rank]));
        expect_ok(tokens[0]);
        expect_ok(tokens[1]);
    }
    expect_equal(news[0].joiners, 1);

    for (int rank = 0; rank < 2; rank++)
        expect_posted(belay_comm_grow(old[rank], 8, &grown[rank], NULL, &tokens[rank]));
    for (int rank = 0; rank < 2; rank++) {
        expect_ok(tokens[rank]);
        expect_equal(belay_comm_size(grown[rank]), 3);
    }
    for (int rank = 0; rank < 2; rank++) {
        expect_destroy(old[rank]);
        expect_destroy(grown[rank]);
    }
}

static void join_two_ranks_of_one_process(job_rank *self)
{
    if (seat_of(self) == 0) {
        hold_two_ranks(self);
        return;
    }
    expect_join(self);
    expect_equal(self->rank, 2);
}

TEST(ranks_of_one_process_count_a_joiner_once)
{
    run_with_joiners("aa", "log=off", join_two_ranks_of_one_process, NULL);
}

/* ---- Joiners that are turned away ---- */

static const char *expect_join_fails(job_rank *self, int64_t timeout_ms, belay_status cause)
{
    belay_comm *comm = NULL;
    belay_token token = 0;
    expect_posted(
        belay_comm_join(self->config, &comm, BELAY_OPTS(.timeout_ms = timeout_ms), &token));
    expect_equal(belay_comm_rank(comm), BELAY_ERR_AGAIN);
    expect_ends(token, cause);
    expect_destroy(comm);
    return belay_comm_failure(comm)->message;
}

static void knock_in_vain(job_rank *self)
{
    if (seat_of(self) < 2) {
        job_get(self->job, 2, "tried alone");
        found_job(self, 2);
        job_put(self->job, "founded", 1);
        job_await_exit(self->job, 2);
        await_joiners(self, 0);
        expect_grow(self, 1);
        expect_slots(self, "01");
        return;
    }
    int64_t start = now_ms();
    expect_contains(expect_join_fails(self, 100, BELAY_ERR_TIMEOUT),
                    "cannot reach a member at 127.");
    expect_took(start, 100);
    job_put(self->job, "tried alone", 1);
    job_get(self->job, 0, "founded");
    expect_contains(expect_join_fails(self, 1000, BELAY_ERR_TIMEOUT), "no grow has admitted it");

    belay_token token = 0;
    expect_posted(belay_comm_join(self->config, &self->comm, NULL, &token));
    expect_abort(self->comm);
    expect_ends(token, BELAY_ERR_ABORTED);
    expect_contains(belay_comm_failure(self->comm)->message, "a joiner");
    rank_destroy(self);

    rank_set(self, "secret", "another job's");
    expect_contains(expect_join_fails(self, 0, BELAY_ERR_MISMATCH), "another secret");
}

TEST(a_joiner_that_is_not_admitted_is_told_why_and_harms_nobody)
{
    run_with_joiners("aab", "log=off", knock_in_vain, NULL);
}

static void join_by_name(job_rank *self)
{
    int seat = seat_of(self);
    rank_set(self, "name", seat == 2 ? "another" : "trainer");
    found_job(self, 1);
    if (seat == 2) {
        job_get(self->job, 0, "founded");
        expect_join_fails(self, 300, BELAY_ERR_TIMEOUT);
        job_put(self->job, "refused", 1);
        return;
    }
    if (seat == 0) {
        job_put(self->job, "founded", 1);
        for (uint64_t refused; !job_peek(self->job, 2, "refused", &refused); sleep_ms(5))
            expect_equal(expect_agree(self, 0).joiners, 0);
        job_put(self->job, "counted", 1);
        await_joiners(self, 1);
        expect_grow(self, 2);
    } else {
        job_get(self->job, 0, "counted");
        expect_join(self);
    }
    expect_slots(self, "01");
}

TEST(a_joiner_gets_only_into_a_communicator_of_its_name)
{
    run_with_joiners("aaa", "log=off", join_by_name, NULL);
}

/* ---- Losses during a grow ---- */

typedef struct mishap {
    int victim; /* a seat: 0 to 2 are members, and 3 and 4 join */
    int signal;
    int delay_us;
} mishap;

static void count_failure(belay_comm *comm, const belay_failure *failure, void *count)
{
    (void)comm;
    (void)failure;
    ++*(atomic_int *)count;
}

/* The first decision is sure to count on the victim, since it cannot be noticed any sooner. */
static void lose_a_joiner(job_rank *self)
{
    static atomic_int failures;
    const mishap *plan = self->arg;
    int seat = seat_of(self);
    found_job(self, 3);
    if (seat >= 3) {
        expect_join(self);
    } else {
        belay_comm *made = NULL;
        belay_token token = 0;
        await_joiners(self, 2);
        if (seat == 0)
            job_stop(self->job, plan->victim);
        expect_posted(belay_comm_grow(self->comm, 2, &made, NULL, &token));
        expect_status(belay_comm_on_failure(made, count_failure, &failures), BELAY_OK);
        if (seat == 0 && plan->signal == SIGKILL) {
            expect_pending(token, 50);
            job_kill(self->job, plan->victim);
        }
        while (belay_wait(token, 1) == BELAY_IN_PROGRESS)
            expect(!belay_comm_failure(made));
        expect(!belay_comm_failure(self->comm));
        expect_status(switch_to(self, made, token), BELAY_OK);
    }
    expect_slots(self, "0123");
    expect_equal(belay_comm_loss_count(self->comm), 0);
    expect_equal(failures, 0);
    rank_meet(self);
    if (seat == 0 && plan->signal == SIGSTOP)
        job_kill(self->job, plan->victim);
}

TEST(a_joiner_that_dies_or_hangs_on_its_way_in_harms_nobody)
{
    run_with_joiners("aabab", "log=off", lose_a_joiner, &(mishap){.victim = 3, .signal = SIGKILL});
    run_with_joiners("aabab", "log=off peer_timeout=1s", lose_a_joiner,
                     &(mishap){.victim = 4, .signal = SIGSTOP});
}

static void lose_a_member(job_rank *self)
{
    const mishap *plan = self->arg;
    char *addresses = job_scratch(self->job);
    int seat = seat_of(self);
    found_job(self, 3);
    if (seat == 0) {
        expect_status(
            belay_comm_address(self->comm, BELAY_ALL_RANKS, addresses, BELAY_ADDRESSES_MAX),
            BELAY_OK);
        job_put(self->job, "listed", 1);
    }
    job_get(self->job, 0, "listed");
    rank_set(self, "root", addresses);
    if (seat == 3)
        expect_join(self);
    else
        await_joiners(self, 1);
    if (seat == plan->victim) {
        belay_comm *made = NULL;
        expect_posted(belay_comm_grow(self->comm, 1, &made, NULL, NULL));
        usleep((useconds_t)plan->delay_us);
        job_kill(self->job, seat);
    }
    if (seat != 3)
        expect_grow(self, 1);

    /* The usual loop puts right whatever the grow has missed. */
    for (belay_agreement news; (news = expect_agree(self, 0)).failed || self->size < 3;)
        if (news.failed || news.joiners)
            expect_grow(self, 1);
    expect_equal(self->size, 3);
    expect_equal(self->rank == 2, seat == 3);
    expect_allreduce(self, 100, 1);
}

TEST(grow_survives_the_loss_of_any_member_at_any_step)
{
    for (int round = 0; round < 12; round++)
        run_with_joiners("aabb", "log=off", lose_a_member,
                         &(mishap){.victim = round % 3, .delay_us = 60 * round * round});
}
