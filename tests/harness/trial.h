/* An allreduce whose result is checked against the reference. In a rank only. */
#pragma once

#include "harness/buffer.h"
#include "harness/expect.h"
#include "harness/job.h"
#include "harness/reference.h"

typedef struct placement {
    bool on_gpu;
    bool in_place;
    size_t send_offset; /* as for buffer_new */
    size_t recv_offset;
} placement;

typedef struct trial {
    reduction what;
    placement where;
    int rank;
    int ranks;
    buffer send; /* unused if in place */
    buffer recv;
    belay_token token;
} trial;

/* Makes the buffers, and fills in this rank's input. */
trial trial_new(int rank, int ranks, reduction what, placement where);
/* A sum of floats, out of place, in the rank's kind of memory. */
trial trial_sum(const job_rank *self, size_t count, uint64_t seed);
/* Gives what belay_allreduce gives, and sets the token. */
belay_status trial_post(trial *t, belay_comm *comm, const belay_opts *opts);
/* Expects the right output, the input unchanged, and nothing written around either. */
void trial_check(const trial *t);
void trial_free(trial *t);
/* After a failure: expects only that nothing was written around the buffers, and frees. */
void trial_abandon(trial *t);
/* Waits for the token to end OK, checks, and frees. */
void trial_finish(trial *t);

/* A trial_sum on self->comm from start to finish. */
void expect_allreduce(job_rank *self, size_t count, uint64_t seed);
