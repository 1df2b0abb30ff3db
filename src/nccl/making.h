/* What all ways to make a communicator share. Each starts the work at once and leaves the wait to
 * an errand, so that one thread can make several ranks in a group. Any thread. */
#pragma once

#include "nccl/group.h"

ncclResult_t making_clear_output(const char *function, ncclComm_t *made);
/* The caller frees *options, also if either of these two fails. */
ncclResult_t making_options(const char *function, belay_config **options);
/* Makes an unpublished child, and the options that its config changes. */
ncclResult_t making_prepare_child(const char *function, ncclComm_t parent,
                                  const ncclConfig_t *config, belay_config **options,
                                  ncclComm_t *child);

/* Gives the program the child before the errand waits, so that another thread can abort it. */
ncclResult_t making_hand_over(const errand *job);
/* An errand that waits for the child if job->comm, which may be that child, is blocking. */
ncclResult_t making_finish(const errand *job);
/* Passes the result on. After an error it takes the child down, unless the call was in a group:
 * the program then has it already. */
ncclResult_t making_settle(const errand *job, ncclResult_t result);
