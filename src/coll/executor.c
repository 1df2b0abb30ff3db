#include "coll/executor.h"

#include <stdlib.h>
#include <string.h>

#include "coll/runner.h"
#include "coll/transfers.h"
#include "util/refusal.h"

/* A poll's share of work, for the collectives and again for the sends and receives. */
#define POLL_BUDGET ((size_t)2 << 20)
/* Enough to broadcast from every root in turn, and to do much else. */
#define SCHEDULES_KEPT ((size_t)2 * RANKS_MAX)

typedef struct schedule_cache {
    schedule_choice choices[SCHEDULES_KEPT];
    schedule schedules[SCHEDULES_KEPT];
    size_t made; /* ever: the next takes the place of the oldest */
} schedule_cache;

struct executor {
    engine_part part;
    abort_part stopper;
    host host;
    topology group;
    int island[RANKS_MAX];

    bool is_running; /* the runner is at the queue's head */
    bool is_waiting; /* for a link, which will see to the next pass */
    runner runner;
    transfers transfers;
    schedule_cache cache;
};

/* Valid until the next call. NULL after failing the scope. */
static const schedule *schedule_for(executor *self, const op_signature *signature)
{
    schedule_cache *cache = &self->cache;
    schedule_choice choice = schedule_choose(&self->group, signature);

    for (size_t i = 0; i < cache->made && i < SCHEDULES_KEPT; i++)
        if (memcmp(&cache->choices[i], &choice, sizeof choice) == 0)
            return &cache->schedules[i];

    schedule fresh;
    belay_status status = schedule_make(&self->group, choice, &fresh);
    if (status != BELAY_OK) {
        abort_fail(self->host.scope,
                   status == BELAY_ERR_NO_MEMORY ? BELAY_ERR_SYSTEM : BELAY_ERR_INTERNAL,
                   self->host.rank, "rank %d cannot run %s: %s", self->host.rank,
                   signature_describe(signature).text, refusal_reason());
        return NULL;
    }

    size_t slot = cache->made++ % SCHEDULES_KEPT;
    schedule_free(&cache->schedules[slot]);
    cache->choices[slot] = choice;
    cache->schedules[slot] = fresh;
    return &cache->schedules[slot];
}

static const posted_op *runnable_op(const executor *self)
{
    return abort_is_halted(self->host.scope) ? NULL : ledger_head(self->host.ledger, QUEUE_HOST);
}

static bool run_collectives(executor *self, nanos now)
{
    size_t spent = 0;

    self->is_waiting = false;
    for (const posted_op *op; spent < POLL_BUDGET && (op = runnable_op(self));) {
        if (!self->is_running) {
            const schedule *steps = schedule_for(self, &op->signature);
            if (!steps)
                break;
            runner_start(&self->runner, op, steps);
            self->is_running = true;
        }

        runner_result result = runner_run(&self->runner, &spent, POLL_BUDGET);
        self->is_waiting = result == RUNNER_WAITING;
        if (result != RUNNER_DONE)
            break;
        self->is_running = false;
        spent += HOST_TOUCH_COST;
        host_finish(&self->host, op, now);
    }
    return spent > 0;
}

static bool poll_executor(engine_part *part, nanos now)
{
    executor *self = container_of(part, executor, part);
    bool has_moved = run_collectives(self, now);

    return transfers_run(&self->transfers, POLL_BUDGET, now) || has_moved;
}

static nanos rest_executor(engine_part *part, nanos now)
{
    const executor *self = container_of(part, executor, part);
    bool has_work = !self->is_waiting && runnable_op(self);

    return has_work || transfers_want_a_run(&self->transfers) ? now : NANOS_NEVER;
}

static void reclaim_executor(abort_part *part)
{
    executor *self = container_of(part, executor, stopper);

    for (size_t i = 0; i < SCHEDULES_KEPT; i++)
        schedule_free(&self->cache.schedules[i]);
    free(self->runner.scratch);
    free(self);
}

static int lowest_neighbour(const roster *ranks, int rank)
{
    int lowest = 0;

    while (lowest < rank && !roster_are_neighbours(ranks, lowest, rank))
        lowest++;
    return lowest;
}

belay_status executor_new(abort_scope *scope, const roster *ranks, ledger *operations, links *peers,
                          executor **made)
{
    executor *self = calloc(1, sizeof *self);
    char *scratch = aligned_alloc(64, PLAN_LANES * links_chunk_max(peers));
    if (!self || !scratch) {
        free(self);
        free(scratch);
        return refuse(BELAY_ERR_NO_MEMORY, "out of memory for the host executor");
    }

    self->part = (engine_part){.poll = poll_executor, .rest = rest_executor};
    self->stopper = (abort_part){.reclaim = reclaim_executor};
    self->host = (host){
        .scope = scope,
        .ledger = operations,
        .links = peers,
        .rank = ranks->rank,
        .size = ranks->size,
        .chunk_best = links_chunk_best(peers),
        .chunk_max = links_chunk_max(peers),
        .isa = reduce_best_isa(),
    };
    self->group = (topology){.rank = ranks->rank, .size = ranks->size, .island = self->island};
    for (int rank = 0; rank < ranks->size; rank++)
        self->island[rank] = lowest_neighbour(ranks, rank);
    self->runner.host = self->transfers.host = &self->host;
    self->runner.scratch = scratch;

    abort_add(scope, &self->stopper);
    *made = self;
    return BELAY_OK;
}

engine_part *executor_part(executor *self)
{
    return &self->part;
}
