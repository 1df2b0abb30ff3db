#include "scenarios/cycles.h"

#include "harness/process.h"

#define WARM_UP_CYCLES 4
/* The allocator and the cache of thread stacks keep some private mappings, up to a limit. */
#define CACHED_MAPPINGS 200

void cycle_create_and_destroy(job_rank *self)
{
    rank_create(self);
    expect_allreduce(self, 100, 1);
    rank_destroy(self);
}

void cycle_create_and_abort(job_rank *self)
{
    belay_token stuck = 0;
    rank_create(self);
    rank_meet(self);
    if (self->rank == 0)
        expect_posted(belay_barrier(self->comm, &self->opts, &stuck));
    rank_meet(self);
    expect_abort(self->comm);
    if (self->rank == 0)
        expect_status(belay_test(stuck), BELAY_ERR_ABORTED);
    expect_stream_drains(self);
    rank_destroy(self);
}

void cycle_failed_create(job_rank *self)
{
    rank_set(self, "transports", self->rank == 0 ? "shm" : "tcp");
    expect_ends(rank_begin_create(self), BELAY_ERR_LINK);
    rank_destroy(self);
    rank_set(self, "transports", "shm,verbs,tcp");
}

static bool is_within(holdings now, holdings before)
{
    note("descriptors %d (were %d), threads %d (%d), shared mappings %d (%d), mappings %d (%d)",
         now.descriptors, before.descriptors, now.threads, before.threads, now.shared_mappings,
         before.shared_mappings, now.mappings, before.mappings);
    return now.descriptors <= before.descriptors && now.threads <= before.threads &&
           now.shared_mappings <= before.shared_mappings &&
           now.mappings <= before.mappings + CACHED_MAPPINGS;
}

void holdings_stay_flat(job_rank *self, void (*cycle)(job_rank *self), int cycles)
{
    for (int i = 0; i < WARM_UP_CYCLES; i++)
        cycle(self);
    holdings before = process_holdings();
    /* No rank goes on while another counts: its next call would hold a descriptor there. */
    rank_meet(self);
    for (int i = 0; i < cycles; i++)
        cycle(self);
    expect_eventually(is_within(process_holdings(), before));
    rank_meet(self);
}
