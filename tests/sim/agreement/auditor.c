#include "sim/agreement/auditor.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sim/agreement/agenda.h"

void auditor_init(auditor *self, int size)
{
    *self = (auditor){.size = size, .records = sim_allocate((size_t)size, sizeof(record))};
}

void auditor_free(auditor *self)
{
    for (int call = 0; call < CALLS_MAX; call++)
        free(self->decisions[call]);
    free(self->records);
}

void auditor_object(auditor *self, const char *format, ...)
{
    if (self->objection[0])
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->objection, sizeof self->objection, format, arguments);
    va_end(arguments);
}

void auditor_note_call(auditor *self, int rank, int call, const agreement_call *made)
{
    cast_vote *vote = &self->records[rank].votes[call];
    *vote = (cast_vote){true, made->flags, made->has_failed, made->max_new, made->joiners, 0};
    if (made->id)
        memcpy(&vote->id, made->id->bytes, sizeof vote->id);
}

void auditor_note_departure(auditor *self, int rank)
{
    self->records[rank].has_departed = true;
}

static bool goes_on(const auditor *self, int call, int rank)
{
    return motion_loss(self->decisions[call], self->size, rank) == LOSS_REASONS;
}

static bool was_member(const auditor *self, int call, int rank)
{
    return call == 0 || goes_on(self, call - 1, rank);
}

static void check_votes(auditor *self, int call)
{
    cast_vote sum = {.flags = UINT64_MAX, .max_new = UINT32_MAX};
    for (int rank = self->size - 1; rank >= 0; rank--) {
        const cast_vote *vote = &self->records[rank].votes[call];
        sum.has_failed |= !goes_on(self, call, rank);
        if (!goes_on(self, call, rank))
            continue;
        if (!vote->is_cast || !was_member(self, call, rank))
            auditor_object(self, "decision %d keeps rank %d, which had no vote", call, rank);
        sum.flags &= vote->flags;
        sum.has_failed |= vote->has_failed;
        sum.max_new = vote->max_new < sum.max_new ? vote->max_new : sum.max_new;
        sum.joiners += vote->joiners;
        sum.id = vote->id;
    }

    const votes *got = &self->decisions[call]->votes;
    if (got->flags != sum.flags || got->failed < sum.has_failed || got->max_new != sum.max_new ||
        got->joiners != sum.joiners || memcmp(got->id.bytes, &sum.id, sizeof sum.id) != 0)
        auditor_object(self, "decision %d is not the sum of the votes of those that go on", call);
}

/* A rank may have gone since it voted, or before the motion was proposed again. So the test is the
 * weakest: the ranks that are left out and still there must be no majority. */
static void check_quorum(auditor *self, int call)
{
    int kept = 0;
    int rivals = 0;
    for (int rank = 0; rank < self->size; rank++) {
        if (goes_on(self, call, rank))
            kept++;
        else
            rivals += was_member(self, call, rank) && !self->records[rank].has_departed;
    }
    if (rivals > kept)
        auditor_object(self, "a minority goes on: %d ranks against %d in decision %d", kept, rivals,
                       call);
}

void auditor_note_decision(auditor *self, int rank, int call, const motion *decided)
{
    size_t bytes = motion_bytes(self->size);
    if (motion_loss(decided, self->size, rank) != LOSS_REASONS)
        auditor_object(self, "call %d ends OK at rank %d, which it leaves out", call, rank);

    if (!self->decisions[call]) {
        self->decisions[call] = memcpy(sim_allocate(1, bytes), decided, bytes);
        self->first_to_learn[call] = rank;
        check_votes(self, call);
        check_quorum(self, call);
    } else if (memcmp(self->decisions[call], decided, bytes) != 0) {
        int other = self->first_to_learn[call];
        bool are_apart =
            !goes_on(self, call, rank) && motion_loss(decided, self->size, other) != LOSS_REASONS;
        auditor_object(self, "%s: ranks %d and %d, in call %d",
                       are_apart ? "two groups run" : "decisions differ", other, rank, call);
    }
}

loss_reason auditor_loss(const auditor *self, int rank)
{
    for (int call = CALLS_MAX - 1; call >= 0; call--)
        if (self->decisions[call])
            return motion_loss(self->decisions[call], self->size, rank);
    return LOSS_REASONS;
}
