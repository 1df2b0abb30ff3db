/* A rank that uses NCCL's interface, on a GPU or, with a stand-in for the drop-in's device.c, on
 * host memory. The *_cases.c files run on both. In a rank only, but for run_program. */
#pragma once

#include "harness/trial.h"
#include "nccl/caller.h"

/* ---- What differs between the two ---- */

extern const bool medium_is_gpu;
/* Waits for the work that has been posted. Host work on one communicator has no order across kinds
 * of operation. */
void medium_drain(job_rank *self, ncclComm_t comm);
/* Memory that can be registered as a window. */
void *medium_allocate(size_t bytes);
void medium_free(void *memory);
/* Where puts land in the window that was registered last, over that memory. */
void *medium_last_window(void *memory);
void medium_read(void *to, const void *from, size_t bytes);

/* ---- The rest ---- */

job_plan program_plan(int ranks, void (*run)(job_rank *self));
void run_program(int ranks, void (*run)(job_rank *self));

/* Every rank gets the same new id. */
ncclUniqueId share_id(job_rank *self);
/* With all the ranks; it is ready on return. */
ncclComm_t join(job_rank *self, int blocking);
/* With all the ranks. */
void leave(job_rank *self, ncclComm_t comm);
ncclResult_t state_of(ncclComm_t comm);
/* The first state that is not ncclInProgress. */
ncclResult_t settle(ncclComm_t comm);

/* A sum of floats for this rank of that communicator. */
trial sum_for(ncclComm_t comm, size_t count, uint64_t seed);
ncclResult_t post(const trial *t, ncclComm_t comm, void *stream);
/* Drains, checks and frees. */
void finish(job_rank *self, ncclComm_t comm, trial *t);
void expect_sum(job_rank *self, ncclComm_t comm, uint64_t seed);
