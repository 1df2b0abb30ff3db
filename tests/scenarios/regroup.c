#include "scenarios/regroup.h"

#include <stdio.h>
#include <string.h>

int seat_of(const job_rank *self)
{
    static int seat = -1;
    if (seat < 0)
        seat = self->rank;
    return seat;
}

belay_status try_agree(job_rank *self, uint64_t vote, int64_t timeout_ms, belay_agreement *result)
{
    belay_token token = 0;
    expect_posted(
        belay_comm_agree(self->comm, vote, result, BELAY_OPTS(.timeout_ms = timeout_ms), &token));
    return belay_wait(token, PATIENCE_MS);
}

belay_agreement expect_agree(job_rank *self, uint64_t vote)
{
    belay_agreement result;
    expect_status(try_agree(self, vote, 0, &result), BELAY_OK);
    return result;
}

belay_status switch_to(job_rank *self, belay_comm *made, belay_token token)
{
    seat_of(self);
    belay_status status = belay_wait(token, PATIENCE_MS);
    expect(status != BELAY_IN_PROGRESS);
    if (status != BELAY_OK) {
        expect_equal(belay_comm_failure(made)->cause, status);
        note("%s", belay_comm_failure(made)->message);
        expect_destroy(made);
        return status;
    }
    if (self->comm)
        expect_destroy(self->comm);
    self->comm = made;
    self->rank = belay_comm_rank(made);
    self->size = belay_comm_size(made);
    self->failures = 0;
    return status;
}

belay_status try_shrink(job_rank *self, const int *exclude, int n_exclude, int64_t timeout_ms)
{
    belay_comm *made = NULL;
    belay_token token = 0;
    expect_posted(belay_comm_shrink(self->comm, exclude, n_exclude, &made,
                                    BELAY_OPTS(.timeout_ms = timeout_ms), &token));
    return switch_to(self, made, token);
}

void expect_grow(job_rank *self, int max_new)
{
    belay_comm *made = NULL;
    belay_token token = 0;
    expect_posted(belay_comm_grow(self->comm, max_new, &made, NULL, &token));
    expect_status(switch_to(self, made, token), BELAY_OK);
}

void await_joiners(job_rank *self, int count)
{
    expect_eventually(expect_agree(self, 0).joiners == count);
}

void expect_join(job_rank *self)
{
    if (self->comm)
        rank_destroy(self);
    belay_comm *made = NULL;
    belay_token token = 0;
    expect_posted(belay_comm_join(self->config, &made, NULL, &token));
    expect_status(switch_to(self, made, token), BELAY_OK);
}

void found_job(job_rank *self, int founders)
{
    if (seat_of(self) >= founders)
        return;
    char size[8];
    snprintf(size, sizeof size, "%d", founders);
    rank_set(self, "size", size);
    self->size = founders;
    rank_create(self);
}

void check_slots(const char *file, int line, job_rank *self, const char *slots)
{
    char actual[JOB_RANKS_MAX + 1] = "";
    for (int rank = 0; rank < belay_comm_size(self->comm); rank++)
        actual[rank] = (char)('0' + belay_comm_slot(self->comm, rank));
    if (strcmp(actual, slots) != 0)
        check_fail(file, line, "the slots are %s, not %s", actual, slots);
    expect_allreduce(self, 1000, (uint64_t)self->size);
}

belay_loss expect_loss(job_rank *self, int index, int rank, belay_status cause)
{
    belay_loss loss = {.size = sizeof loss};
    expect_status(belay_comm_get_loss(self->comm, index, &loss), BELAY_OK);
    expect_equal(loss.rank, rank);
    expect_status(loss.cause, cause);
    return loss;
}
