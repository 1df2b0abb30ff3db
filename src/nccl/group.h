/* NCCL's groups. The drop-in keeps the calls itself, since Belay's groups hold no creates or
 * splits, and cannot be ended a second time once there is room. Each thread has its own. */
#pragma once

#include "nccl/call.h"

/* The second half of a call that makes, ends or changes a communicator: the part that waits. */
typedef struct errand {
    const char *function;
    ncclResult_t (*finish)(const struct errand *job);
    ncclComm_t comm;
    belay_token token;
    ncclComm_t child;
    ncclComm_t *output; /* where the program has the child */
    uint64_t excluded;  /* a bit for each rank that a shrink names */
} errand;

void group_begin(void);
ncclResult_t group_end(void);

/* Each does it now or, in a group, at the end: first the operations, then the errands. */
ncclResult_t group_post(const call *operation);
ncclResult_t group_finish(const errand *job);
/* Passes a result on. After an error, the open group posts nothing, and its end gives that error.
 */
ncclResult_t group_note(ncclResult_t result);

/* Waits for the errand's token if its communicator is blocking. */
ncclResult_t errand_await(const errand *job);
