/* Ways to create and destroy a communicator, and what can be asked of one. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/trial.h"

static void set_number(belay_config *config, const char *name, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    expect_status(belay_config_set(config, name, text), BELAY_OK);
}

static void create_from_nothing(job_rank *self)
{
    belay_token create = 0;
    expect_posted(belay_comm_create(NULL, &self->comm, NULL, &create));
    expect_equal(belay_comm_rank(self->comm), self->rank);
    expect_equal(belay_comm_size(self->comm), self->size);
    expect_ok(create);
    expect_allreduce(self, 1000, 1);
}

static void empty_the_environment(job_rank *self)
{
    (void)self;
    expect(clearenv() == 0);
}

TEST(with_no_config_and_no_launcher_a_process_is_a_group_of_one)
{
    job_run(&(job_plan){.ranks = 1,
                        .prepare = empty_the_environment,
                        .creates_itself = true,
                        .run = create_from_nothing});
}

static void move_options_to_the_environment(job_rank *self)
{
    static const char *const pairs[][2] = {
        {"rank", "BELAY_RANK"}, {"size", "BELAY_SIZE"}, {"root", "BELAY_ROOT"}};
    char value[300];
    for (int i = 0; i < 3; i++) {
        expect_status(belay_config_get(self->config, pairs[i][0], value, sizeof value), BELAY_OK);
        expect(setenv(pairs[i][1], value, 1) == 0);
    }
    snprintf(value, sizeof value, "the secret of the job at port %d", job_root_port(self->job));
    expect(setenv("BELAY_SECRET", value, 1) == 0);
}

TEST(the_environment_alone_describes_a_job)
{
    job_run(&(job_plan){.ranks = 3,
                        .prepare = move_options_to_the_environment,
                        .creates_itself = true,
                        .run = create_from_nothing});
}

static void create_by_unique_id(job_rank *self)
{
    belay_unique_id *id = job_scratch(self->job);
    if (self->rank == *(const int *)self->arg)
        expect_status(belay_unique_id_new(id), BELAY_OK);
    rank_meet(self);

    belay_config *config = belay_config_new();
    set_number(config, "rank", self->rank);
    set_number(config, "size", self->size);
    expect_status(belay_config_set(config, "host", self->host ? "b" : "a"), BELAY_OK);
    expect_status(belay_config_set_unique_id(config, id), BELAY_OK);
    belay_token create = 0;
    expect_posted(belay_comm_create(config, &self->comm, NULL, &create));
    belay_config_free(config);
    expect_ok(create);
    expect_allreduce(self, 1000, 1);
}

TEST(a_unique_id_made_by_any_rank_replaces_root_and_secret)
{
    for (int maker = 0; maker < 3; maker += 2)
        job_run(&(job_plan){
            .hosts = "aab", .creates_itself = true, .run = create_by_unique_id, .arg = &maker});
}

static void create_many_at_once(job_rank *self)
{
    enum {
        COMMS = 6
    };
    belay_comm *comms[COMMS];
    belay_token creates[COMMS];
    trial trials[COMMS];
    for (int i = 0; i < COMMS; i++)
        expect_posted(belay_comm_create(self->config, &comms[i], NULL, &creates[i]));

    /* Communicators are independent, so each rank may take them in an order of its own. */
    for (int step = 0; step < COMMS; step++) {
        int i = (step + 2 * self->rank) % COMMS;
        expect_ok(creates[i]);
        trials[i] = trial_sum(self, 50000 + (size_t)i, (uint64_t)i);
        expect_posted(trial_post(&trials[i], comms[i], NULL));
    }
    for (int i = 0; i < COMMS; i++)
        trial_finish(&trials[i]);

    rank_meet(self);
    expect_abort(comms[0]);
    expect_barrier(comms[1], NULL);
    for (int step = 0; step < COMMS; step++)
        expect_destroy(comms[(step + self->rank) % COMMS]);
}

TEST(creates_on_one_root_match_in_calling_order_and_fail_apart)
{
    job_run(&(job_plan){.hosts = "aab", .creates_itself = true, .run = create_many_at_once});
}

static void be_four_ranks_on_one_thread(job_rank *self)
{
    enum {
        RANKS = 4
    };
    belay_comm *comms[RANKS];
    belay_token creates[RANKS];
    trial trials[RANKS];
    set_number(self->config, "size", RANKS);
    for (int rank = RANKS - 1; rank >= 0; rank--) {
        set_number(self->config, "rank", rank);
        rank_set(self, "host", rank % 2 ? "odd" : "even");
        expect_posted(belay_comm_create(self->config, &comms[rank], NULL, &creates[rank]));
    }
    for (int rank = 0; rank < RANKS; rank++) {
        expect_ok(creates[rank]);
        trials[rank] =
            trial_new(rank, RANKS, (reduction){BELAY_F64, BELAY_SUM, 300000, 1}, (placement){0});
        expect_posted(trial_post(&trials[rank], comms[rank], NULL));
    }
    for (int rank = 0; rank < RANKS; rank++)
        trial_finish(&trials[rank]);
    for (int rank = 0; rank < RANKS; rank++)
        expect_destroy(comms[rank]);
}

TEST(one_thread_can_be_several_ranks)
{
    job_run(&(job_plan){.ranks = 1, .creates_itself = true, .run = be_four_ranks_on_one_thread});
}

static void *add_ones(void *arg)
{
    job_rank *self = arg;
    for (int i = 0; i < 200; i++) {
        int32_t value = 1;
        belay_token token = 0;
        expect_posted(
            belay_allreduce(self->comm, &value, &value, 1, BELAY_I32, BELAY_SUM, NULL, &token));
        expect_ok(token);
        expect_equal(value, self->size);
    }
    return NULL;
}

static void post_from_four_threads(job_rank *self)
{
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        expect(pthread_create(&threads[i], NULL, add_ones, self) == 0);
    for (int i = 0; i < 4; i++)
        expect(pthread_join(threads[i], NULL) == 0);
}

TEST(several_threads_can_share_a_communicator)
{
    job_run(&(job_plan){.hosts = "aab", .run = post_from_four_threads});
}

/* ---- Destroy ---- */

static void destroy_with_work_posted(job_rank *self)
{
    trial t = trial_sum(self, 1000000, 1);
    if (self->rank == 1)
        job_get(self->job, 0, "destroying");
    expect_posted(trial_post(&t, self->comm, NULL));
    if (self->rank == 0) {
        belay_token destroy = 0;
        expect_posted(belay_comm_destroy(self->comm, NULL, &destroy));
        expect_status(belay_barrier(self->comm, NULL, NULL), BELAY_ERR_STALE);
        self->comm = NULL;
        expect_pending(destroy, 50);
        job_put(self->job, "destroying", true);
        expect_ok(destroy);
        expect_status(belay_test(t.token), BELAY_OK);
        job_put(self->job, "destroyed", true);
    }
    trial_finish(&t);
    job_get(self->job, 0, "destroyed");
    expect_equal(self->failures, 0);
}

TEST(destroy_lets_posted_work_finish_and_needs_no_peer_to_call_it)
{
    job_run(&(job_plan){.hosts = "aa", .run = destroy_with_work_posted});
    job_run(&(job_plan){.hosts = "ab", .run = destroy_with_work_posted});
}

static void destroy_with_stuck_work(job_rank *self)
{
    bool aborts = *(const bool *)self->arg;
    if (self->rank == 0) {
        belay_token stuck = 0;
        belay_token destroy = 0;
        expect_posted(belay_barrier(self->comm, NULL, &stuck));
        int64_t start = now_ms();
        expect_posted(
            belay_comm_destroy(self->comm, BELAY_OPTS(.timeout_ms = aborts ? 0 : 200), &destroy));
        if (aborts)
            expect_abort(self->comm);
        expect_ok(destroy);
        expect_took(start, aborts ? 0 : 200);
        expect_status(belay_test(stuck), BELAY_ERR_ABORTED);
        self->comm = NULL;
    } else {
        expect_failure(self, BELAY_ERR_ABORTED, 0);
    }
}

TEST(a_destroy_that_waits_is_ended_by_its_deadline_or_an_abort)
{
    job_run(&(job_plan){.hosts = "aab", .run = destroy_with_stuck_work, .arg = &(bool){false}});
    job_run(&(job_plan){.hosts = "aab", .run = destroy_with_stuck_work, .arg = &(bool){true}});
}

static void abort_with_a_reason(job_rank *self)
{
    static char reason[5000] = "100%s %n of it: ";
    memset(reason + strlen(reason), 'x', sizeof reason - strlen(reason) - 1);
    if (self->rank == 1)
        expect_posted(belay_comm_abort(self->comm, reason, NULL, NULL));
    const belay_failure *failure = expect_failure(self, BELAY_ERR_ABORTED, 1);
    expect_contains(failure->message, "rank 1");
    expect_contains(failure->message, "100%s %n of it: xxx");

    belay_token token = 0;
    expect_abort(self->comm);
    expect_refused(belay_barrier(self->comm, NULL, &token), BELAY_ERR_ABORTED, "100%s");
    expect_status(belay_test(token), BELAY_ERR_ABORTED);
    expect_failure(self, BELAY_ERR_ABORTED, 1);
}

TEST(the_first_abort_reaches_every_rank_with_its_reason_as_text)
{
    job_run(&(job_plan){.hosts = "aab", .run = abort_with_a_reason});
}

/* ---- Rails ---- */

static void must_not_lose_a_rail(belay_comm *comm, const belay_rail_event *event, void *arg)
{
    (void)comm, (void)arg;
    fail("a rail event in a healthy job: %s", event->message);
}

static void expect_carried(job_rank *self, int peer, const char *transport, uint64_t bytes)
{
    belay_rail_stats stats = {.size = sizeof stats};
    expect_equal(belay_comm_rail_count(self->comm, peer), 1);
    expect_status(belay_comm_rail_stats(self->comm, peer, 0, &stats), BELAY_OK);
    expect_contains(stats.transport, transport);
    expect(stats.bytes_sent >= bytes && stats.bytes_sent <= 4 * bytes);
    expect(stats.bytes_received >= bytes && stats.bytes_received <= 4 * bytes);
    expect(stats.replays == 0 && stats.failovers == 0);
    if (!belay_comm_failure(self->comm))
        expect_equal(stats.state, BELAY_RAIL_UP);
}

static void count_bytes_by_rail(job_rank *self)
{
    const char *transport = self->arg;
    expect_status(belay_comm_on_rail(self->comm, must_not_lose_a_rail, NULL), BELAY_OK);
    expect_equal(belay_comm_rail_count(self->comm, self->rank), 0);
    expect_allreduce(self, MiB / 4, 1);
    rank_meet(self);
    expect_carried(self, !self->rank, transport, MiB);
    rank_meet(self);
    expect_abort(self->comm);
    expect_carried(self, !self->rank, transport, MiB);
}

TEST(rail_counters_show_the_transport_and_its_bytes_also_after_a_failure)
{
    job_run(&(job_plan){.hosts = "aa", .run = count_bytes_by_rail, .arg = "shm"});
    job_run(&(job_plan){.hosts = "ab", .run = count_bytes_by_rail, .arg = "tcp"});
}
