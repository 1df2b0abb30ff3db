#include "scenarios/strikes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define QUEUE_DEPTH DO_KINDS
#define RAIL_MEGABITS 800

typedef struct queue {
    trial trials[QUEUE_DEPTH];
} queue;

static queue queue_new(job_rank *self, operation_kind kind, uint64_t seed)
{
    static const size_t counts[] = {3, 2000, 30011, 90001};
    queue q;
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        operation op = {.kind = kind == DO_EACH_KIND ? (seed + (uint64_t)i) % DO_KINDS : kind,
                        .what = {BELAY_I32, BELAY_SUM, counts[(seed + (uint64_t)i) % 4],
                                 seed * QUEUE_DEPTH + (uint64_t)i},
                        .root = i % self->size,
                        .pattern = (uint64_t)i};
        placement where = {.on_gpu = self->on_gpu, .in_place = i % 3 == 0};
        q.trials[i] = trial_of(self->rank, self->size, op, where);
    }
    return q;
}

/* Once the fault has struck, a post is refused, and its token says so. */
static void queue_post(queue *q, job_rank *self, int from, int to)
{
    for (int i = from; i < to; i++)
        trial_post(&q->trials[i], self->comm, &self->opts);
}

/* The striker runs with the others up to a random operation, and strikes with the rest under way,
 * however fast or slow the machine. */
static void run_until_a_random_moment(queue *q, job_rank *self, uint64_t seed)
{
    int finished = (int)(random_next(&seed) % (QUEUE_DEPTH - 3));
    queue_post(q, self, 0, finished);
    for (int i = 0; i < finished; i++)
        expect_ok(q->trials[i].token);
    queue_post(q, self, finished, QUEUE_DEPTH);
    usleep((useconds_t)(random_next(&seed) % (self->on_gpu ? 5000 : 500)));
}

static void expect_right_or_failed(queue *q, job_rank *self, belay_status cause, int blamed)
{
    expect_failure(self, cause, blamed);
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        trial_note(&q->trials[i], "waited for");
        if (belay_wait(q->trials[i].token, PATIENCE_MS) != BELAY_OK)
            expect_ends(q->trials[i].token, cause);
    }
    expect_stream_drains(self);
    expect_abort(self->comm);
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        if (belay_test(q->trials[i].token) == BELAY_OK)
            trial_check(&q->trials[i]);
        trial_abandon(&q->trials[i]);
    }
}

void an_abort_strikes(job_rank *self, operation_kind kind, uint64_t seed)
{
    int striker = (int)(seed % (uint64_t)self->size);
    queue q = queue_new(self, kind, seed);
    rank_meet(self);
    if (self->rank == striker) {
        run_until_a_random_moment(&q, self, seed);
        expect_abort(self->comm);
    } else {
        queue_post(&q, self, 0, QUEUE_DEPTH);
    }
    expect_right_or_failed(&q, self, BELAY_ERR_ABORTED, striker);
}

void a_kill_strikes(job_rank *self, operation_kind kind, uint64_t seed)
{
    int victim = self->size - 1;
    queue q = queue_new(self, kind, seed);
    rank_meet(self);
    if (self->rank == victim) {
        run_until_a_random_moment(&q, self, seed);
        job_kill(self->job, victim);
    }
    queue_post(&q, self, 0, QUEUE_DEPTH);
    expect_right_or_failed(&q, self, BELAY_ERR_PEER_DEAD, victim);
}

/* ---- Rails ---- */

static void move_onto_own_host(job_rank *self)
{
    const cluster *network = self->arg;
    if (!cluster_enter(network, self->host))
        fail("%s", cluster_problem());
    char root[80];
    snprintf(root, sizeof root, "%s:%d", cluster_address(network, (cable){0, 0}).text,
             job_root_port(self->job));
    rank_set(self, "root", root);
    rank_set(self, "transports", "shm,tcp");
    rank_set(self, "rail_timeout", "100ms");
}

void run_on_two_rails(job_plan plan)
{
    cluster *network = cluster_open(&(cluster_plan){.hosts = 2, .rails = 2});
    const char *ci = getenv("CI");
    if (!network && ci && strcmp(ci, "true") == 0)
        fail("%s, and CI may not skip this", cluster_problem());
    if (!network)
        skip(cluster_problem());

    /* Slow rails keep bytes in flight. Without them the test still holds, but finds less. */
    for (int i = 0; i < 4; i++)
        cluster_limit_rate(network, (cable){i / 2, i % 2}, RAIL_MEGABITS);
    plan.arg = network;
    plan.prepare = move_onto_own_host;
    job_run(&plan);
    cluster_close(network);
}

static uint64_t failovers_of_all_ranks(job_rank *self)
{
    uint64_t own = 0;
    for (int peer = 0; peer < self->size; peer++) {
        for (int rail = 0; rail < belay_comm_rail_count(self->comm, peer); rail++) {
            belay_rail_stats stats = {.size = sizeof stats};
            expect_status(belay_comm_rail_stats(self->comm, peer, rail, &stats), BELAY_OK);
            own += stats.failovers;
        }
    }
    job_put(self->job, "failovers", own);
    rank_meet(self);
    uint64_t all = 0;
    for (int rank = 0; rank < self->size; rank++)
        all += job_get(self->job, rank, "failovers");
    rank_meet(self);
    return all;
}

static void set_pulled(const job_rank *self, cable at, bool is_pulled)
{
    if (!cluster_drop_all((cluster *)self->arg, at, is_pulled))
        fail("%s", cluster_problem());
}

void a_pulled_rail_strikes(job_rank *self, operation_kind kind, uint64_t seed)
{
    cable at = {(int)(seed % 2), (int)(seed / 2 % 2)};
    rank_renew(self);
    /* Links open on first use. */
    trial warm_up = trial_plain(self, DO_ALLTOALL, 100000, 1);
    expect_posted(trial_post(&warm_up, self->comm, &self->opts));
    expect_ok(warm_up.token);
    queue q = queue_new(self, kind, seed);
    rank_meet(self);

    if (self->rank == 0) {
        run_until_a_random_moment(&q, self, seed);
        set_pulled(self, at, true);
    } else {
        queue_post(&q, self, 0, QUEUE_DEPTH);
    }
    for (int i = 0; i < QUEUE_DEPTH; i++)
        trial_finish(&q.trials[i]);

    /* Small operations may have kept to the other rail; large ones prove that this one is cut. */
    for (int tries = 0; failovers_of_all_ranks(self) == 0; tries++) {
        expect(tries < 50);
        expect_posted(trial_post(&warm_up, self->comm, &self->opts));
        expect_ok(warm_up.token);
        sleep_ms(20);
    }
    trial_finish(&warm_up);
    expect_healthy(self);
    if (self->rank == 0)
        set_pulled(self, at, false);
}
