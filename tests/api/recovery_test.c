/* The calls of recovery where nobody dies: results, refusals, and the lives of the handles. */
#include "scenarios/regroup.h"

#include <stdlib.h>

static void run_quietly(const char *hosts, void (*run)(job_rank *self))
{
    job_run(&(job_plan){.hosts = hosts, .options = "log=off", .run = run});
}

static void vote_often(job_rank *self)
{
    for (int round = 0; round < 40; round++) {
        uint64_t bit = (uint64_t)1 << round;
        belay_agreement result =
            expect_agree(self, round % self->size == self->rank ? ~bit : ~0ULL);
        expect_equal(result.flags, ~bit);
        expect_equal(result.failed, 0);
        expect_equal(result.joiners, 0);
    }
    expect_healthy(self);
}

TEST(agree_gives_every_rank_the_and_of_the_votes)
{
    run_quietly("a", vote_often);
    run_quietly("ab", vote_often);
    run_quietly("aaaaaabbbbbbcccccc", vote_often);
}

static void agree_around_an_allreduce(job_rank *self)
{
    trial t = trial_sum(self, 1000, 1);
    if (self->rank == 0)
        expect_posted(trial_post(&t, self->comm, &self->opts));
    expect(!expect_agree(self, 0).failed);
    if (self->rank != 0)
        expect_posted(trial_post(&t, self->comm, &self->opts));
    trial_finish(&t);
}

TEST(agree_has_no_place_among_the_collectives)
{
    run_quietly("aab", agree_around_an_allreduce);
}

static void recover_from_an_abort(job_rank *self)
{
    if (self->rank == self->size - 1)
        expect_abort(self->comm);
    expect(expect_agree(self, 0).failed);
    expect_equal(belay_comm_failure(self->comm)->cause, BELAY_ERR_ABORTED);
    expect_shrink(self);
    expect_equal(belay_comm_loss_count(self->comm), 0);
    expect_slots(self, self->size == 1 ? "0" : "012");
}

TEST(an_aborted_communicator_agrees_and_shrinks_to_a_whole_one)
{
    run_quietly("a", recover_from_an_abort);
    run_quietly("aab", recover_from_an_abort);
}

static void abort_as_create_ends(job_rank *self)
{
    for (int round = 0; round < 16; round++) {
        self->rank = seat_of(self);
        rank_create(self);
        if (self->rank == round % self->size)
            expect_abort(self->comm);
        expect_shrink(self);
        expect_equal(self->size, 4);
        rank_destroy(self);
        rank_meet(self);
    }
}

TEST(a_failure_just_after_one_create_has_ended_fails_no_other)
{
    job_run(&(job_plan){.hosts = "aabb",
                        .options = "log=off",
                        .creates_itself = true,
                        .run = abort_as_create_ends});
}

static void shrink_a_half(job_rank *self)
{
    belay_comm *whole = self->comm;
    belay_comm *half = NULL;
    belay_token token = 0;
    int seat = seat_of(self);
    expect_posted(belay_comm_split(whole, seat % 2, -seat, NULL, &half, NULL, &token));
    self->comm = NULL;
    expect_status(switch_to(self, half, token), BELAY_OK);
    expect_slots(self, "012");
    expect_agree(self, 0);

    bool stays = seat % 2 == 0 || self->rank == 1;
    int named = seat % 2 == 1 && self->rank == 1 ? 2 : 0;
    expect_status(try_shrink(self, (int[]){0, 2}, named, 0), stays ? BELAY_OK : BELAY_ERR_EXCLUDED);
    if (stays)
        expect_slots(self, seat % 2 ? "1" : "012");
    expect_barrier(whole, NULL);
    expect_destroy(whole);
}

TEST(a_child_of_a_split_shrinks_and_leaves_its_parent_alone)
{
    run_quietly("aaabbb", shrink_a_half);
}

static void exclude_in_every_way(job_rank *self)
{
    /* Rank 1 excludes itself, rank 0 excludes rank 2, which never calls, and rank 4 rank 3. */
    static const int named[] = {2, 1, -1, -1, 3, -1};
    int seat = seat_of(self);
    if (seat == 2)
        job_get(self->job, 0, "shrunk");
    belay_status status = try_shrink(self, &named[seat], named[seat] >= 0, 0);
    expect_status(status, seat >= 1 && seat <= 3 ? BELAY_ERR_EXCLUDED : BELAY_OK);
    if (status != BELAY_OK)
        return;
    job_put(self->job, "shrunk", 1);
    expect_slots(self, "045");
    for (int i = 0; i < 3; i++)
        expect_contains(expect_loss(self, i, 1 + i, BELAY_ERR_EXCLUDED).message, "was excluded");
}

TEST(shrink_leaves_out_those_that_any_caller_excludes)
{
    run_quietly("ababab", exclude_in_every_way);
}

static void call_differently(job_rank *self)
{
    belay_agreement result;
    expect_status(self->rank == 0 ? try_agree(self, 0, 0, &result) : try_shrink(self, NULL, 0, 0),
                  BELAY_ERR_MISMATCH);
    expect_healthy(self);
    expect_shrink(self);
    expect_slots(self, "012");
}

TEST(ranks_that_make_different_calls_are_all_told_and_may_call_again)
{
    run_quietly("aab", call_differently);
}

/* ---- Handles ---- */

static void destroy_the_parent_early(job_rank *self)
{
    belay_comm *made = NULL;
    belay_token token = 0;
    belay_token destroyed = 0;
    if (self->rank == 1)
        job_get(self->job, 0, "destroying");
    expect_posted(belay_comm_shrink(self->comm, NULL, 0, &made, NULL, &token));
    expect_posted(belay_comm_destroy(self->comm, NULL, &destroyed));
    job_put(self->job, "destroying", 1);
    self->comm = NULL;
    expect_status(switch_to(self, made, token), BELAY_OK);
    expect_ok(destroyed);
    expect_slots(self, "01");
}

TEST(destroy_lets_a_pending_shrink_finish)
{
    run_quietly("ab", destroy_the_parent_early);
}

/* Ranks 1 to 3 each drop a pending call in another way, and ranks 0 and 4 go on without them. */
static void drop_a_pending_call(job_rank *self)
{
    belay_comm *made = NULL;
    belay_token token = 0;
    belay_agreement result;
    int seat = seat_of(self);
    if (seat == 1 || seat == 2) {
        expect_posted(belay_comm_shrink(self->comm, NULL, 0, &made, NULL, &token));
        expect_equal(belay_comm_slot(made, 0), BELAY_ERR_AGAIN);
        if (seat == 1)
            expect_abort(made);
        expect_destroy(made);
        expect_ends(token, BELAY_ERR_ABORTED);
    } else if (seat == 3) {
        expect_posted(belay_comm_agree(self->comm, 0, &result, NULL, &token));
        expect_abort(self->comm);
        expect_pending(token, 20);
        rank_destroy(self);
        expect_ends(token, BELAY_ERR_ABORTED);
    }
    rank_meet(self);
    if (seat == 0 || seat == 4) {
        expect_shrink(self);
        expect_slots(self, "04");
    }
    rank_meet(self);
}

TEST(a_rank_that_drops_a_pending_call_has_left)
{
    run_quietly("aabbb", drop_a_pending_call);
}

static void exit_during_a_shrink(job_rank *self)
{
    belay_comm *made = NULL;
    if (self->rank == 0) {
        expect_posted(belay_comm_shrink(self->comm, NULL, 0, &made, NULL, NULL));
        belay_config_free(self->config);
        exit(0);
    }
    job_await_exit(self->job, 0);
    expect_shrink(self);
    expect_slots(self, "1");
}

TEST(a_rank_may_exit_with_a_shrink_pending)
{
    run_quietly("ab", exit_during_a_shrink);
}

/* ---- Refusals ---- */

static void refuse_bad_calls(belay_comm *comm)
{
    belay_comm *made = comm;
    belay_agreement result;
    belay_status invalid = BELAY_ERR_INVALID;
    expect_refused(belay_comm_agree(NULL, 0, &result, NULL, NULL), invalid, "comm is NULL");
    expect_refused(belay_comm_agree(comm, 0, NULL, NULL, NULL), invalid, "result is NULL");
    expect_refused(belay_comm_agree(comm, 0, &result, BELAY_STREAM(NULL), NULL), invalid, "flags");
    expect_refused(belay_comm_shrink(comm, NULL, 0, NULL, NULL, NULL), invalid,
                   "survivors is NULL");
    expect_refused(belay_comm_shrink(comm, NULL, 1, &made, NULL, NULL), invalid, "exclude is NULL");
    expect_refused(belay_comm_shrink(comm, NULL, -1, &made, NULL, NULL), invalid, "n_exclude: -1");
    expect_refused(belay_comm_shrink(comm, (int[]){0, 2}, 2, &made, NULL, NULL), invalid, "[1]: 2");
    expect_refused(belay_comm_grow(comm, -1, &made, NULL, NULL), invalid, "max_new: -1");
    expect(!made);
    expect_status(belay_group_begin(), BELAY_OK);
    expect_refused(belay_comm_agree(comm, 0, &result, NULL, NULL), invalid, "end the group");
    expect_posted(belay_group_end(NULL, NULL));
}

static void refuse_bad_queries(belay_comm *comm)
{
    char text[4];
    belay_loss loss = {.size = sizeof loss};
    belay_status invalid = BELAY_ERR_INVALID;
    expect_refused(belay_comm_slot(comm, 2), invalid, "rank: 2");
    expect_refused(belay_comm_address(comm, 2, text, sizeof text), invalid, "rank: 2");
    expect_refused(belay_comm_address(comm, 0, text, sizeof text), invalid, "capacity of");
    expect_refused(belay_comm_get_loss(comm, 0, &loss), invalid, "index: 0");
    expect_refused(belay_comm_get_loss(comm, 0, &(belay_loss){0}), invalid, "loss->size");
}

static void make_bad_calls(job_rank *self)
{
    refuse_bad_calls(self->comm);
    refuse_bad_queries(self->comm);

    belay_comm *made = NULL;
    belay_agreement result;
    belay_token token = 0;
    if (self->rank == 1)
        job_get(self->job, 0, "refused");
    expect_posted(belay_comm_agree(self->comm, 1, &result, NULL, &token));
    if (self->rank == 0)
        expect_refused(belay_comm_grow(self->comm, 1, &made, NULL, NULL), BELAY_ERR_AGAIN,
                       "pending");
    job_put(self->job, "refused", 1);
    expect_ok(token);
    expect_healthy(self);

    belay_comm *old = self->comm;
    rank_destroy(self);
    expect_refused(belay_comm_agree(old, 0, &result, NULL, NULL), BELAY_ERR_STALE, "destroyed");
    expect_equal(belay_comm_slot(old, 1), 1);

    belay_config *config = belay_config_new();
    expect_refused(belay_comm_join(config, &made, NULL, NULL), BELAY_ERR_INVALID, "root: not set");
    expect_refused(belay_config_set(config, "root", "a:1, b"), BELAY_ERR_INVALID, "\"b\" is not");
    expect_status(belay_config_set(config, "root", " a:1 ,\n[::1]:2,"), BELAY_OK);
    expect_refused(belay_comm_create(config, &made, NULL, NULL), BELAY_ERR_INVALID, "for a join");
    expect(!belay_should_join(config));
    expect(setenv("BELAY_JOIN", " Yes", 1) == 0 && belay_should_join(NULL));
    belay_config_free(config);
}

TEST(bad_calls_are_refused_and_harm_nothing)
{
    run_quietly("aa", make_bad_calls);
}
