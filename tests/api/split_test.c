/* belay_comm_split: who ends up where, and what fails with what. */
#include <string.h>

#include "harness/process.h"
#include "harness/trial.h"

static belay_comm *split_with(belay_comm *parent, int color, int key, const belay_config *config)
{
    belay_comm *child = NULL;
    belay_token token = 0;
    expect_posted(belay_comm_split(parent, color, key, config, &child, NULL, &token));
    expect_ok(token);
    return child;
}

static belay_comm *split(belay_comm *parent, int color, int key)
{
    return split_with(parent, color, key, NULL);
}

/* `members` are the job's ranks as digits, in the child's order. */
static void expect_members(const job_rank *self, belay_comm *child, const char *members)
{
    char digit = (char)('0' + self->rank);
    char gathered[JOB_RANKS_MAX + 1] = "";
    belay_token token = 0;
    expect_equal(belay_comm_size(child), strlen(members));
    expect_equal(members[belay_comm_rank(child)], digit);
    expect_posted(belay_allgather(child, &digit, gathered, 1, BELAY_U8, NULL, &token));
    expect_ok(token);
    expect_contains(gathered, members);
}

static const belay_failure *await_failure(const belay_comm *comm, belay_status cause)
{
    expect_eventually(belay_comm_failure(comm));
    note("%s", belay_comm_failure(comm)->message);
    expect_status(belay_comm_failure(comm)->cause, cause);
    return belay_comm_failure(comm);
}

static void run_on(const char *hosts, const char *options, void (*run)(job_rank *self))
{
    job_run(&(job_plan){.hosts = hosts, .options = options, .run = run});
}

static void sort_by_color_and_key(job_rank *self)
{
    static const int colors[] = {7, 0, 7, -1, 7, 0, 2000000000};
    static const int keys[] = {5, 0, INT32_MIN, 0, 5, 0, 0};
    static const char *const members[] = {"204", "15", "204", "", "204", "15", "6"};
    belay_comm *child = split(self->comm, colors[self->rank], keys[self->rank]);
    expect_equal(child == NULL, self->rank == 3);
    expect_allreduce(self, 100, 1);
    rank_destroy(self);
    if (!child)
        return;

    expect_members(self, child, members[self->rank]);
    belay_comm *reversed = split(child, 0, -belay_comm_rank(child));
    if (colors[self->rank] == 7)
        expect_members(self, reversed, "402");
    expect_destroy(child);
    expect_destroy(reversed);
}

TEST(children_are_ordered_by_key_then_rank_and_outlive_the_parent)
{
    run_on("abababa", "", sort_by_color_and_key);
}

static void post_splits_among_collectives(job_rank *self)
{
    belay_comm *children[2];
    belay_token tokens[2];
    trial between = trial_sum(self, 100000, 1);
    if (self->rank == 3)
        job_get(self->job, 0, "posted");
    expect_posted(
        belay_comm_split(self->comm, self->rank / 2, 0, NULL, &children[0], NULL, &tokens[0]));
    expect_posted(trial_post(&between, self->comm, NULL));
    expect_posted(
        belay_comm_split(self->comm, self->rank % 2, 0, NULL, &children[1], NULL, &tokens[1]));
    if (self->rank == 0) {
        expect_status(belay_comm_rank(children[0]), BELAY_ERR_AGAIN);
        expect_refused(belay_barrier(children[0], NULL, NULL), BELAY_ERR_INVALID, "not ready");
        job_put(self->job, "posted", true);
    }
    expect_ok(tokens[1]);
    expect_ok(tokens[0]);
    trial_finish(&between);
    expect_members(self, children[0], self->rank / 2 ? "23" : "01");
    expect_members(self, children[1], self->rank % 2 ? "13" : "02");
    expect_destroy(children[0]);
    expect_destroy(children[1]);
}

TEST(a_split_waits_for_nobody_and_keeps_its_place_in_the_order)
{
    run_on("aabb", "", post_splits_among_collectives);
}

static void expect_transport(belay_comm *child, const char *transport)
{
    belay_rail_stats stats = {.size = sizeof stats};
    expect_status(belay_comm_rail_stats(child, 1 - belay_comm_rank(child), 0, &stats), BELAY_OK);
    expect_contains(stats.transport, transport);
    expect_destroy(child);
}

static void inherit_and_override(job_rank *self)
{
    expect_transport(split(self->comm, 0, 0), "tcp");
    /* It also has the parent's rank, size and root. */
    rank_set(self, "transports", "shm");
    belay_comm *child = split_with(self->comm, 0, -self->rank, self->config);
    expect_members(self, child, "10");
    expect_transport(child, "shm");
}

TEST(a_child_has_the_parents_options_unless_the_config_sets_them)
{
    run_on("aa", "transports=tcp", inherit_and_override);
}

static void be_refused(job_rank *self)
{
    belay_comm *child = self->comm;
    belay_token first = 0;
    if (self->rank == 0) {
        expect_refused(belay_comm_split(self->comm, -2, 0, NULL, &child, NULL, NULL),
                       BELAY_ERR_INVALID, "color");
        expect(!child);
        expect_refused(belay_comm_split(self->comm, 0, 0, NULL, NULL, NULL, NULL),
                       BELAY_ERR_INVALID, "child");
        expect_refused(belay_comm_split(NULL, 0, 0, NULL, &child, NULL, NULL), BELAY_ERR_INVALID,
                       "comm");
        expect_refused(belay_comm_split(self->comm, 0, 0, NULL, &child, BELAY_STREAM(NULL), NULL),
                       BELAY_ERR_INVALID, "flags");
        expect_status(belay_group_begin(), BELAY_OK);
        expect_refused(belay_comm_split(self->comm, 0, 0, NULL, &child, NULL, NULL),
                       BELAY_ERR_INVALID, "group");
        expect(belay_group_end(NULL, NULL) >= 0);
        expect_posted(belay_barrier(self->comm, NULL, &first));
        expect_refused(belay_comm_split(self->comm, 0, 0, NULL, &child, NULL, NULL),
                       BELAY_ERR_AGAIN, "max_in_flight");
    }
    rank_meet(self);
    if (self->rank == 1)
        expect_posted(belay_barrier(self->comm, NULL, &first));
    expect_ok(first);
    child = split(self->comm, 0, 0);
    expect_members(self, child, "01");
    expect_destroy(child);
}

TEST(a_refused_split_takes_no_place_in_the_order)
{
    run_on("aa", "max_in_flight=1", be_refused);
}

static void give_up_early(job_rank *self)
{
    /* The quitter is the child's rank 0 in the first round, and its rank 1 in the second. */
    for (int quitter = 0; quitter < 2; quitter++) {
        belay_comm *child = NULL;
        belay_token token = 0;
        if (self->rank != quitter)
            rank_meet(self);
        expect_posted(belay_comm_split(self->comm, self->rank / 2, 0, NULL, &child, NULL, &token));
        if (self->rank == quitter) {
            expect_destroy(child);
            rank_meet(self);
        }
        expect_ends(token, self->rank < 2 ? BELAY_ERR_ABORTED : BELAY_OK);
        if (self->rank == 1 - quitter)
            expect_equal(belay_comm_failure(child)->rank, quitter);
        if (self->rank != quitter)
            expect_destroy(child);
        expect_allreduce(self, 100, 1);
    }
}

TEST(a_child_destroyed_before_the_colors_are_known_fails_only_its_color)
{
    run_on("aba", "", give_up_early);
}

static void miss_the_split(job_rank *self)
{
    belay_comm *child = NULL;
    belay_token token = 0;
    if (self->rank < 2) {
        expect_posted(belay_comm_split(self->comm, self->rank - 1, 0, NULL, &child,
                                       BELAY_OPTS(.timeout_ms = 300), &token));
        expect_ends(token, BELAY_ERR_TIMEOUT);
    }
    expect_failure(self, BELAY_ERR_TIMEOUT, 2);
    if (child) {
        expect_contains(belay_comm_failure(child)->message, "rank 2");
        expect_destroy(child);
    }
}

TEST(a_rank_that_never_calls_split_is_named_at_the_deadline)
{
    run_on("aab", "", miss_the_split);
}

static void split_while_one_dies(job_rank *self)
{
    const int *death = self->arg;
    belay_comm *child = NULL;
    belay_token token = 0;
    rank_meet(self);
    if (self->rank == death[0] && death[1] < 0)
        job_kill(self->job, self->rank);
    belay_comm_split(self->comm, 0, 0, NULL, &child, NULL, &token);
    if (self->rank == death[0]) {
        sleep_ms(death[1]);
        job_kill(self->job, self->rank);
    }
    if (belay_wait(token, PATIENCE_MS) == BELAY_OK)
        belay_barrier(child, NULL, &token);
    expect_ends(token, BELAY_ERR_PEER_DEAD);
    if (child)
        expect_destroy(child);
}

TEST(a_death_at_any_moment_of_a_split_ends_every_token)
{
    static const int delays[] = {-1, 0, 1, 3, 8};
    for (int victim = 0; victim < 3; victim += 2)
        for (size_t i = 0; i < sizeof delays / sizeof *delays; i++)
            job_run(&(job_plan){
                .hosts = "aab", .run = split_while_one_dies, .arg = (int[]){victim, delays[i]}});
}

static void abort_one_child_alone(job_rank *self)
{
    belay_comm *pair = split(self->comm, self->rank / 2, 0);
    belay_comm *across = split(self->comm, self->rank % 2, 0);
    rank_meet(self);
    if (self->rank == 0)
        expect_abort(pair);
    if (self->rank < 2)
        await_failure(pair, BELAY_ERR_ABORTED);
    expect_allreduce(self, 100, 1);

    rank_meet(self);
    expect_abort(self->comm);
    expect_members(self, across, self->rank % 2 ? "13" : "02");
    expect_equal(belay_comm_failure(pair) != NULL, self->rank < 2);
    expect_destroy(pair);
    expect_destroy(across);
}

TEST(by_default_children_and_parent_fail_alone)
{
    run_on("aabb", "", abort_one_child_alone);
}

static void abort_one_child_of_a_family(job_rank *self)
{
    belay_comm *pair = split(self->comm, self->rank / 2, -self->rank);
    rank_set(self, "split_failure", "alone");
    belay_comm *apart = split_with(self->comm, 0, 0, self->config);
    belay_comm *brief = split(self->comm, 0, 0);
    rank_meet(self);
    expect_destroy(brief);
    expect_allreduce(self, 100, 1);

    rank_meet(self);
    if (self->rank == 1)
        expect_posted(belay_comm_abort(pair, "stage 1 gave up", NULL, NULL));
    const belay_failure *failure = await_failure(pair, BELAY_ERR_ABORTED);
    expect_contains(failure->message, "stage 1 gave up");
    expect_equal(failure->rank, self->rank < 2 ? 0 : -1);
    expect_failure(self, BELAY_ERR_ABORTED, 1);
    expect_members(self, apart, "0123");
    expect_destroy(pair);
    expect_destroy(apart);
}

TEST(together_a_failure_reaches_the_parent_and_the_other_colors)
{
    run_on("abab", "split_failure=together", abort_one_child_of_a_family);
}

static void lose_the_first_stage(job_rank *self)
{
    /* Ranks 0-1 and 2-3, then 1-2. */
    belay_comm *outer = split(self->comm, self->rank / 2, 0);
    belay_comm *inner = split(self->comm, self->rank == 1 || self->rank == 2 ? 0 : -1, 0);
    belay_token waiting = 0;
    rank_destroy(self);
    if (self->rank == 3)
        expect_posted(belay_barrier(outer, NULL, &waiting));
    rank_meet(self);
    if (self->rank == 0)
        job_kill(self->job, 0);
    if (self->rank == 3)
        expect_ends(waiting, BELAY_ERR_PEER_DEAD);
    expect_contains(await_failure(outer, BELAY_ERR_PEER_DEAD)->message, "rank 0");
    expect_destroy(outer);
    if (inner)
        expect_destroy(inner);
}

TEST(together_a_pipeline_hears_of_a_death_three_stages_away_without_the_parent)
{
    run_on("aabb", "split_failure=together", lose_the_first_stage);
}

static void be_every_rank(job_rank *self)
{
    enum {
        SIZE = 3
    };
    belay_comm *parents[SIZE];
    belay_comm *children[SIZE];
    belay_token tokens[SIZE];
    rank_set(self, "size", "3");
    for (int rank = 0; rank < SIZE; rank++) {
        rank_set(self, "rank", (char[]){(char)('0' + rank), '\0'});
        expect_posted(belay_comm_create(self->config, &parents[rank], NULL, &tokens[rank]));
    }
    for (int rank = 0; rank < SIZE; rank++) {
        expect_ok(tokens[rank]);
        expect_posted(belay_comm_split(parents[rank], rank % 2, -rank, NULL, &children[rank], NULL,
                                       &tokens[rank]));
    }
    for (int rank = 0; rank < SIZE; rank++) {
        expect_ok(tokens[rank]);
        expect_equal(belay_comm_rank(children[rank]), rank == 0);
        expect_posted(belay_barrier(children[rank], NULL, &tokens[rank]));
    }
    for (int rank = 0; rank < SIZE; rank++) {
        expect_ok(tokens[rank]);
        expect_destroy(parents[rank]);
        expect_destroy(children[rank]);
    }
}

TEST(one_thread_can_split_for_several_ranks)
{
    job_run(&(job_plan){.ranks = 1, .creates_itself = true, .run = be_every_rank});
}

static void split_again_and_again(job_rank *self)
{
    expect_destroy(split(self->comm, 0, 0));
    expect_allreduce(self, 100, 1);
    holdings before = process_holdings();
    for (int round = 0; round < 30; round++) {
        belay_comm *child =
            split(self->comm, round % 3 == self->rank ? -1 : 0, round % 2 * -self->rank);
        if (child)
            expect_destroy(child);
    }
    expect_eventually(process_holdings().descriptors <= before.descriptors &&
                      process_holdings().threads <= before.threads);
}

TEST(splits_leave_nothing_behind)
{
    run_on("aa", "", split_again_and_again);
}
