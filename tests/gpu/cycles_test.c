/* Communicators with a device come and go, and leave nothing behind. */
#include "scenarios/cycles.h"

#include "harness/cuda_check.h"

static void cycle_every_way(job_rank *self)
{
    cycle_create_and_destroy(self);
    cycle_create_and_abort(self);
    cycle_failed_create(self);
}

static size_t free_bytes(void)
{
    size_t available = 0;
    size_t total = 0;
    expect_cuda(cudaMemGetInfo(&available, &total));
    return available;
}

/* The count is the whole GPU's, and it moves in steps of 2 MiB. */
static bool has_as_much_free_as(size_t before)
{
    size_t now = free_bytes();
    note("%zu MiB of the GPU are free; %zu were", now / MiB, before / MiB);
    return now + 8 * MiB >= before;
}

static void cycle_and_count_gpu_bytes(job_rank *self)
{
    for (int apart = 0; apart < 2; apart++) {
        rank_set(self, "host", apart && self->rank ? "host-b" : "host-a");
        cycle_every_way(self);
        rank_meet(self);
        size_t before = free_bytes();
        rank_meet(self);
        holdings_stay_flat(self, cycle_every_way, 5);
        rank_meet(self);
        expect_eventually(has_as_much_free_as(before));
        rank_meet(self);
    }
}

TEST_WITHIN(gpu_bytes_stay_flat_over_cycles, 30)
{
    job_run(&(job_plan){
        .ranks = 2, .on_gpu = true, .creates_itself = true, .run = cycle_and_count_gpu_bytes});
}

/* Alone, no operation gets stuck: the abort races with it. */
static void cycle_create_and_abort_alone(job_rank *self)
{
    belay_token barrier = 0;
    rank_create(self);
    expect_posted(belay_barrier(self->comm, &self->opts, &barrier));
    expect_abort(self->comm);
    expect(belay_test(barrier) == BELAY_OK || belay_test(barrier) == BELAY_ERR_ABORTED);
    rank_destroy(self);
}

static void cycle_a_thousand_times(job_rank *self)
{
    void (*const *cycle)(job_rank *) = self->arg;
    (*cycle)(self);
    size_t before = free_bytes();
    holdings_stay_flat(self, *cycle, 1000);
    expect_stream_drains(self);
    expect_eventually(has_as_much_free_as(before));
}

static void expect_flat_alone(void (*cycle)(job_rank *self))
{
    job_run(&(job_plan){.ranks = 1,
                        .on_gpu = true,
                        .options = "log=error",
                        .creates_itself = true,
                        .run = cycle_a_thousand_times,
                        .arg = (const void *)&cycle});
}

TEST_WITHIN(a_thousand_creates_and_destroys_leave_nothing_behind, 60)
{
    expect_flat_alone(cycle_create_and_destroy);
}

TEST_WITHIN(a_thousand_creates_and_aborts_leave_nothing_behind, 60)
{
    expect_flat_alone(cycle_create_and_abort_alone);
}
