/* An operation whose result is checked against the reference. In a rank only. */
#pragma once

#include "harness/buffer.h"
#include "harness/expect.h"
#include "harness/job.h"
#include "harness/operation.h"

typedef struct placement {
    bool on_gpu;
    bool in_place;      /* if the operation has such a form */
    size_t send_offset; /* as for buffer_new */
    size_t recv_offset;
} placement;

typedef struct trial {
    operation op;
    placement where;
    int rank;
    int ranks;
    buffer send; /* unused if in place */
    buffer recv;
    buffer scalar; /* only if it is on the device */
    belay_token token;
} trial;

/* Makes the buffers, and fills in this rank's input. */
trial trial_of(int rank, int ranks, operation op, placement where);
/* An allreduce. */
trial trial_new(int rank, int ranks, reduction what, placement where);
/* Floats, summed if at all, out of place, in the rank's kind of memory. The seed picks the root. */
trial trial_plain(const job_rank *self, operation_kind kind, size_t count, uint64_t seed);
/* A plain allreduce. */
trial trial_sum(const job_rank *self, size_t count, uint64_t seed);
/* New data in the same buffers. */
void trial_refill(trial *t, uint64_t seed);

/* Gives what the library gives, and sets the token. On a GPU it waits for room in the launch queue,
 * of which a few operations can take all. */
belay_status trial_post(trial *t, belay_comm *comm, const belay_opts *opts);
/* Expects the right output, and no other change to the buffers or around them. */
void trial_check(const trial *t);
void trial_free(trial *t);
/* After a failure: expects only that nothing was written around the buffers, and frees. */
void trial_abandon(trial *t);
/* Waits for the token to end OK, checks, and frees. */
void trial_finish(trial *t);
void trial_note(const trial *t, const char *doing);

/* A trial_sum on self->comm from start to finish. */
void expect_allreduce(job_rank *self, size_t count, uint64_t seed);
