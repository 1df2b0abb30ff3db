#include "scenarios/recovery.h"

#include <malloc.h>
#include <stdio.h>
#include <unistd.h>

#include "scenarios/cycles.h"

#define HANDLE_BYTES 1400

/* Runs allreduces until one fails. */
static void work_until_failure(job_rank *self, int victim)
{
    trial t = trial_sum(self, 10000, 1);
    belay_status status = BELAY_OK;
    for (int step = 0; status == BELAY_OK; step++) {
        status = trial_post(&t, self->comm, &self->opts);
        if (self->rank == victim && step == 3)
            job_kill(self->job, victim);
        if (status == BELAY_IN_PROGRESS)
            status = belay_wait(t.token, PATIENCE_MS);
    }
    expect_status(status, BELAY_ERR_PEER_DEAD);
    expect_stream_drains(self);
    trial_abandon(&t);
}

void survivors_of_a_kill_go_on(job_rank *self)
{
    static const char *const slots[] = {"123", "023", "013", "012"};
    int victim = *(const int *)self->arg;
    work_until_failure(self, victim);

    belay_agreement result = expect_agree(self, ~((uint64_t)1 << self->rank));
    expect_equal(result.flags, ~(uint64_t)0xf | (uint64_t)1 << victim);
    expect(result.failed);
    expect_shrink(self);
    expect_slots(self, slots[victim]);

    char name[64];
    snprintf(name, sizeof name, "pid %d) died", (int)job_pid(self->job, victim));
    belay_loss loss = expect_loss(self, 0, victim, BELAY_ERR_PEER_DEAD);
    expect_contains(loss.message, name);
    expect_equal(loss.slot, victim);
    expect_equal(belay_comm_loss_count(self->comm), 1);
    expect(!expect_agree(self, 0).failed);
}

void a_stopped_rank_is_left_out_and_may_join_again(job_rank *self)
{
    int seat = seat_of(self);
    if (seat == 1) {
        belay_agreement result;
        job_get(self->job, 0, "shrunk");
        expect_status(try_shrink(self, NULL, 0, 0), BELAY_ERR_EXCLUDED);
        expect_status(try_agree(self, 0, 0, &result), BELAY_ERR_EXCLUDED);
        expect(belay_barrier(self->comm, &self->opts, NULL) <= BELAY_ERR_TIMEOUT);
        expect_join(self);
    } else {
        if (seat == 0) {
            job_stop(self->job, 1);
            job_put(self->job, "stopped", 1);
        }
        job_get(self->job, 0, "stopped");
        expect_shrink(self);
        expect_loss(self, 0, 1, BELAY_ERR_PEER_SILENT);
        expect_slots(self, "023");
        job_put(self->job, "shrunk", 1);
        if (seat == 0)
            job_resume(self->job, 1);
        await_joiners(self, 1);
        expect_grow(self, 8);
    }
    expect_slots(self, "0231");
    expect_equal(self->rank == 3, seat == 1);
}

void shrink_needs_nothing_from_a_rank_that_leaves(job_rank *self)
{
    belay_comm *made = NULL;
    belay_token token = 0;
    int seat = seat_of(self);
    if (seat == 3)
        return;
    job_await_exit(self->job, 3);
    expect_shrink(self);
    expect_loss(self, 0, 3, BELAY_ERR_PEER_DEAD);
    expect_slots(self, "012");

    if (seat == 2) {
        job_get(self->job, 0, "shrinking");
        job_get(self->job, 1, "shrinking");
        return;
    }
    expect_posted(belay_comm_shrink(self->comm, NULL, 0, &made, NULL, &token));
    expect_pending(token, 20);
    job_put(self->job, "shrinking", 1);
    expect_status(switch_to(self, made, token), BELAY_OK);
    expect_slots(self, "01");
    rank_meet(self);

    if (seat == 1) {
        job_get(self->job, 0, "alone");
        expect_status(try_shrink(self, NULL, 0, 0), BELAY_ERR_EXCLUDED);
        expect_abort(self->comm);
        return;
    }
    /* The old communicator fails in every way that it can, and the new one hears nothing of it. */
    belay_comm *old = self->comm;
    expect_posted(belay_comm_shrink(old, (int[]){1}, 1, &made, NULL, &token));
    self->comm = NULL;
    expect_status(switch_to(self, made, token), BELAY_OK);
    job_put(self->job, "alone", 1);
    job_await_exit(self->job, 1);
    expect_abort(old);
    expect_destroy(old);
    expect_slots(self, "0");
    expect(!belay_comm_failure(self->comm));
}

static int apply_step(job_rank *self, bool has_sum)
{
    belay_agreement result = expect_agree(self, has_sum);
    if (result.failed)
        expect_shrink(self);
    return result.flags != 0;
}

void a_step_counts_everywhere_or_nowhere(job_rank *self)
{
    int applied = 0;
    int split_steps = 0;
    for (int step = 0; split_steps < 3; step++) {
        trial t = trial_sum(self, 100000, (uint64_t)applied);
        expect_posted(trial_post(&t, self->comm, &self->opts));
        /* The first rank to have its sum takes the communicator down under the others. */
        bool has_sum = belay_wait(t.token, PATIENCE_MS) == BELAY_OK;
        if (step % 4 != 0)
            expect_abort(self->comm);
        if (has_sum)
            trial_check(&t);
        expect_stream_drains(self);
        trial_abandon(&t);

        bool has_none = expect_agree(self, !has_sum).flags != 0;
        int is_applied = apply_step(self, has_sum);
        expect(has_sum || !is_applied);
        applied += is_applied;
        split_steps += !is_applied && !has_none;
    }
    job_put(self->job, "applied", (uint64_t)applied);
    expect_equal(job_get(self->job, 0, "applied"), applied);
    expect(applied > 0);
}

void shrink_survives_a_second_death(job_rank *self)
{
    const second_death *plan = self->arg;
    int seat = seat_of(self);
    if (seat == 2)
        job_kill(self->job, 2);
    job_await_exit(self->job, 2);
    rank_meet(self);

    belay_comm *made = NULL;
    belay_token token = 0;
    if (seat == plan->victim) {
        expect_posted(belay_comm_shrink(self->comm, NULL, 0, &made, NULL, &token));
        usleep((useconds_t)plan->delay_us);
        job_kill(self->job, seat);
    }
    expect_shrink(self);
    job_put(self->job, "size", (uint64_t)self->size);
    expect_equal(job_get(self->job, 4, "size"), self->size);
    /* The victim may have lived to be a member. */
    belay_agreement first = expect_agree(self, 1);
    expect_equal(first.failed != 0, self->size == 4);
    if (first.failed)
        expect_shrink(self);
    expect_slots(self, plan->victim == 0 ? "134" : "014");
}

static void grow_by(job_rank *self, int count, const char *cue)
{
    job_put(self->job, cue, 1);
    await_joiners(self, count);
    expect_grow(self, count);
}

void one_is_no_special_size(job_rank *self)
{
    int seat = seat_of(self);
    found_job(self, 1);
    if (seat == 0) {
        expect_slots(self, "0");
        expect_equal(expect_agree(self, 5).flags, 5);
        expect_shrink(self);
        grow_by(self, 2, "first");
        expect_slots(self, "012");
        expect_status(try_shrink(self, (int[]){1, 2}, 2, 0), BELAY_OK);
        expect_loss(self, 1, 2, BELAY_ERR_EXCLUDED);
        expect_slots(self, "0");
        grow_by(self, 3, "second");
        expect_slots(self, "0123");
        return;
    }
    job_get(self->job, 0, seat < 3 ? "first" : "second");
    expect_join(self);
    expect(self->rank > 0);
    if (seat < 3) {
        expect_equal(self->size, 3);
        trial t = trial_sum(self, 1000, 3);
        expect_posted(trial_post(&t, self->comm, &self->opts));
        /* Rank 0 may have its sum, and exclude this rank, first. */
        if (belay_wait(t.token, PATIENCE_MS) == BELAY_OK)
            trial_check(&t);
        expect_status(try_shrink(self, NULL, 0, 0), BELAY_ERR_EXCLUDED);
        expect_stream_drains(self);
        trial_abandon(&t);
    } else {
        expect_slots(self, "0123");
    }
}

void cycle_grow_and_shrink(job_rank *self)
{
    if (seat_of(self) == 0) {
        while (self->size == 1) {
            await_joiners(self, 1);
            expect_grow(self, 1);
        }
    } else {
        expect_join(self);
    }
    expect_slots(self, "01");
    expect_agree(self, 0);
    expect_status(try_shrink(self, (int[]){1}, self->rank, 0),
                  self->rank ? BELAY_ERR_EXCLUDED : BELAY_OK);
    if (self->rank)
        rank_destroy(self);
    rank_meet(self);
}

void shrinks_and_grows_leave_nothing_behind(job_rank *self, int cycles)
{
    found_job(self, 1);
    holdings_stay_flat(self, cycle_grow_and_shrink, 0);
    size_t before = mallinfo2().uordblks;
    holdings_stay_flat(self, cycle_grow_and_shrink, cycles);
    /* A cycle makes two handles, which are never freed. A sanitizer has a heap of its own. */
    size_t after = mallinfo2().uordblks;
    note("the heap has grown from %zu to %zu bytes", before, after);
    expect(self->on_gpu || after < before + (size_t)cycles * 2 * HANDLE_BYTES + 256 * KiB);
}
