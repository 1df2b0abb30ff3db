#include "scenarios/faults.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static int last_rank(const job_rank *self)
{
    return self->size - 1;
}

static void expect_names_last_rank(const job_rank *self, const belay_failure *failure)
{
    char name[64];
    snprintf(name, sizeof name, "rank %d (host-", last_rank(self));
    expect_contains(failure->message, name);
    snprintf(name, sizeof name, "pid %d)", (int)job_pid(self->job, last_rank(self)));
    expect_contains(failure->message, name);
}

void a_late_rank_is_named_at_the_deadline(job_rank *self)
{
    expect_allreduce(self, 1000, 1);
    trial t = trial_sum(self, 1000, 2);
    rank_meet(self);
    if (self->rank != last_rank(self)) {
        /* Only rank 0 runs out of time, and only once the others have posted. */
        belay_opts opts = rank_opts_within(self, self->rank == 0 ? 300 : 0);
        if (self->rank == 0)
            rank_meet(self);
        int64_t start = now_ms();
        expect_posted(trial_post(&t, self->comm, &opts));
        if (self->rank != 0)
            rank_meet(self);
        expect_ends(t.token, BELAY_ERR_TIMEOUT);
        if (self->rank == 0)
            expect_took(start, 300);
    } else {
        rank_meet(self);
    }

    const belay_failure *failure = expect_failure(self, BELAY_ERR_TIMEOUT, last_rank(self));
    expect_names_last_rank(self, failure);
    expect_contains(failure->message, "has not posted allreduce #1");
    expect_equal(failure->op, 1);
    expect_stream_drains(self);
    expect_status(trial_post(&t, self->comm, &self->opts), BELAY_ERR_TIMEOUT);
    trial_abandon(&t);
}

void a_rank_killed_in_mid_flight_is_named(job_rank *self, size_t count)
{
    enum {
        DEPTH = 12
    };
    trial trials[DEPTH];
    for (int i = 0; i < DEPTH; i++)
        trials[i] = trial_sum(self, count, (uint64_t)i);
    bool is_victim = self->rank == last_rank(self);

    rank_meet(self);
    /* The victim leaves one out, so that the others cannot finish however fast they are. */
    for (int i = 0; i < DEPTH - is_victim; i++)
        trial_post(&trials[i], self->comm, &self->opts);
    if (is_victim) {
        expect_ok(trials[1].token);
        job_kill(self->job, self->rank);
    }

    expect_ends(trials[DEPTH - 1].token, BELAY_ERR_PEER_DEAD);
    const belay_failure *failure = expect_failure(self, BELAY_ERR_PEER_DEAD, last_rank(self));
    expect_names_last_rank(self, failure);
    expect_stream_drains(self);
    for (int i = 0; i < DEPTH; i++) {
        if (belay_wait(trials[i].token, PATIENCE_MS) == BELAY_OK) {
            trial_finish(&trials[i]);
        } else {
            expect_ends(trials[i].token, BELAY_ERR_PEER_DEAD);
            expect((uint64_t)i >= failure->op);
            trial_abandon(&trials[i]);
        }
    }
    expect_abort(self->comm);
    expect_failure(self, BELAY_ERR_PEER_DEAD, last_rank(self));
}

/* ---- A stopped peer ---- */

static uint64_t stops;

/* Rank 0 stops the last rank. True in that one, once it has been resumed. */
static bool stop_last_rank(job_rank *self)
{
    stops++;
    rank_meet(self);
    if (self->rank == 0) {
        job_stop(self->job, last_rank(self));
        job_put(self->job, "stopped", stops);
    }
    const char *awaited = self->rank == last_rank(self) ? "resumed" : "stopped";
    expect_eventually(job_get(self->job, 0, awaited) == stops);
    return self->rank == last_rank(self);
}

/* Once every other rank has come here. */
static void resume_last_rank(job_rank *self)
{
    job_put(self->job, "done without it", stops);
    if (self->rank == 0) {
        for (int rank = 1; rank < last_rank(self); rank++)
            expect_eventually(job_get(self->job, rank, "done without it") == stops);
        job_resume(self->job, last_rank(self));
        job_put(self->job, "resumed", stops);
    }
    expect_eventually(job_get(self->job, 0, "resumed") == stops);
}

void a_stopped_rank_is_named_as_silent(job_rank *self)
{
    rank_set(self, "peer_timeout", "1s");
    rank_renew(self);
    rank_set(self, "peer_timeout", "10s");
    expect_allreduce(self, 1000, 1);
    trial t = trial_sum(self, 300000, 2);

    if (stop_last_rank(self)) {
        trial_post(&t, self->comm, &self->opts);
        expect_eventually(self->failures == 1);
        expect(belay_wait(t.token, PATIENCE_MS) < BELAY_OK);
    } else {
        int64_t start = now_ms();
        /* Rank 1 stays idle, and must learn of it all the same. */
        if (self->rank != 1) {
            trial_post(&t, self->comm, &self->opts);
            expect_ends(t.token, BELAY_ERR_PEER_SILENT);
        }
        expect_names_last_rank(self, expect_failure(self, BELAY_ERR_PEER_SILENT, last_rank(self)));
        expect(now_ms() - start < 1000 + SLACK_MS);
        expect_stream_drains(self);
        expect_abort(self->comm);
        resume_last_rank(self);
    }
    expect_stream_drains(self);
    trial_abandon(&t);
}

/* What it finds waiting may complete an operation, but never the second: rank 0 did not post it. */
static void wake_to_an_abort(job_rank *self, trial *t)
{
    belay_token second = 0;
    trial_post(t, self->comm, &self->opts);
    belay_barrier(self->comm, &self->opts, &second);
    expect_ends(second, BELAY_ERR_ABORTED);
    expect_contains(expect_failure(self, BELAY_ERR_ABORTED, 0)->message, "the test says so");
    expect_stream_drains(self);
    if (belay_wait(t->token, PATIENCE_MS) == BELAY_OK)
        trial_check(t);
}

void abort_needs_nothing_from_a_stopped_peer(job_rank *self)
{
    expect_allreduce(self, 1000, 1);
    trial t = trial_sum(self, 1000000, 2);
    if (stop_last_rank(self)) {
        wake_to_an_abort(self, &t);
        trial_abandon(&t);
        return;
    }

    if (self->rank == 0) {
        expect_posted(trial_post(&t, self->comm, &self->opts));
        expect_pending(t.token, 100);
        int64_t start = now_ms();
        expect_abort(self->comm);
        expect_status(belay_test(t.token), BELAY_ERR_ABORTED);
        expect_stream_drains(self);
        expect_took(start, 0);
        /* The buffers are the application's again. */
        buffer_fill(&t.send, 0x11);
        buffer_fill(&t.recv, 0x22);
    }
    expect_failure(self, BELAY_ERR_ABORTED, 0);
    resume_last_rank(self);
    if (self->rank == 0) {
        sleep_ms(100);
        expect(buffer_is_filled(&t.send, 0x11) && buffer_is_filled(&t.recv, 0x22));
    }
    trial_abandon(&t);
}

/* ---- The launch flood ---- */

#define FLOOD_POSTS 2500

typedef struct flood {
    job_rank *self;
    belay_token tokens[FLOOD_POSTS];
    belay_status posted[FLOOD_POSTS];
    atomic_int posts;
    atomic_int ends;
} flood;

static void count_aborted(belay_status status, void *ends)
{
    expect_status(status, BELAY_ERR_ABORTED);
    ++*(atomic_int *)ends;
}

static void *abort_after_the_flood(void *arg)
{
    flood *f = arg;
    for (int64_t give_up = now_ms() + 8000; f->posts < FLOOD_POSTS; sleep_ms(1))
        if (now_ms() > give_up)
            fail("post %d has blocked", (int)f->posts);
    expect_abort(f->self->comm);
    return NULL;
}

static void post_a_flood(job_rank *self, const buffer *data)
{
    static flood f;
    f = (flood){.self = self};
    belay_opts opts = self->opts;
    opts.on_done = count_aborted;
    opts.arg = &f.ends;
    pthread_t monitor;
    expect(pthread_create(&monitor, NULL, abort_after_the_flood, &f) == 0);

    for (int i = 0; i < FLOOD_POSTS; i++) {
        f.posted[i] = belay_allreduce(self->comm, data->data, data->data, data->bytes / 4,
                                      BELAY_F32, BELAY_SUM, &opts, &f.tokens[i]);
        f.posts++;
    }
    expect_stream_drains(self);
    expect(pthread_join(monitor, NULL) == 0);

    int accepted = 0;
    for (int i = 0; i < FLOOD_POSTS; i++) {
        bool is_accepted = f.posted[i] == BELAY_IN_PROGRESS;
        if (!is_accepted)
            expect_status(f.posted[i], BELAY_ERR_AGAIN);
        expect_status(belay_test(f.tokens[i]), is_accepted ? BELAY_ERR_ABORTED : BELAY_ERR_AGAIN);
        accepted += is_accepted;
    }
    /* On a GPU the launch queue sets a lower limit, and an operation may take many entries. */
    expect(accepted >= (self->on_gpu ? 8 : FLOOD_POSTS));
    expect_eventually(f.ends >= accepted);
    expect_equal(f.ends, accepted);
}

void a_flood_of_posts_ends_with_an_abort(job_rank *self)
{
    rank_set(self, "max_in_flight", "4096");
    rank_renew(self);
    expect_allreduce(self, 1000, 1);
    buffer data = buffer_new(self->on_gpu, 16 * MiB, 0);
    if (!stop_last_rank(self)) {
        if (self->rank == 0)
            post_a_flood(self, &data);
        resume_last_rank(self);
    }
    expect_failure(self, BELAY_ERR_ABORTED, 0);
    buffer_free(&data);
}

/* ---- Races ---- */

void a_rank_that_leaves_at_once_harms_no_slower_one(job_rank *self, int rounds)
{
    for (int round = 0; round < rounds; round++) {
        trial t = trial_sum(self, round % 3 ? 10 : 300000, (uint64_t)round);
        rank_renew(self);
        expect_posted(trial_post(&t, self->comm, &self->opts));
        /* On odd rounds it does not even wait: destroy lets posted work finish. */
        if (round % 2 == 0)
            expect_ok(t.token);
        const belay_comm *gone = self->comm;
        rank_destroy(self);
        expect_status(belay_test(t.token), BELAY_OK);
        expect(self->failures == 0 && !belay_comm_failure(gone));
        trial_finish(&t);
    }
}

typedef struct race {
    belay_comm *comm;
    useconds_t delay;
    atomic_int ends;
} race;

static void *abort_soon(void *arg)
{
    race *r = arg;
    usleep(r->delay);
    expect_abort(r->comm);
    return NULL;
}

static void count_end(belay_status status, void *ends)
{
    if (status != BELAY_OK)
        expect_status(status, BELAY_ERR_ABORTED);
    ++*(atomic_int *)ends;
}

/* Returns how many posts were accepted. */
static int post_until_aborted(job_rank *self, trial *t, race *r)
{
    belay_opts opts = self->opts;
    opts.on_done = count_end;
    opts.arg = &r->ends;
    for (int accepted = 0;;) {
        accepted += trial_post(t, self->comm, &opts) == BELAY_IN_PROGRESS;
        belay_status status = belay_wait(t->token, PATIENCE_MS);
        expect_status(belay_test(t->token), status);
        if (status != BELAY_OK) {
            expect_status(status, BELAY_ERR_ABORTED);
            return accepted;
        }
        trial_check(t);
        buffer_fill(&t->recv, 0);
    }
}

void abort_races_with_post_and_wait(job_rank *self, int rounds)
{
    uint64_t own = (uint64_t)self->rank;
    for (int round = 0; round < rounds; round++) {
        trial t = trial_sum(self, round % 16 ? 16 : 100000, (uint64_t)round);
        rank_renew(self);
        /* Ranks that share a GPU take milliseconds for an exchange. */
        race r = {.comm = self->comm, .delay = random_next(&own) % (self->on_gpu ? 20000 : 1000)};
        pthread_t aborter;
        expect(pthread_create(&aborter, NULL, abort_soon, &r) == 0);
        int accepted = post_until_aborted(self, &t, &r);
        expect(pthread_join(aborter, NULL) == 0);

        expect_failure(self, BELAY_ERR_ABORTED, ANY_RANK);
        expect_eventually(r.ends >= accepted);
        expect_stream_drains(self);
        rank_destroy(self);
        expect_equal(r.ends, accepted);
        trial_abandon(&t);
    }
}
