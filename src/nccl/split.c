/* ncclCommSplit. */
#include <stdlib.h>

#include "nccl/making.h"

static ncclResult_t start_split(const errand *job, int color, int key, const belay_config *options)
{
    ncclComm_t parent = job->comm;
    ncclComm_t child = job->child;
    belay_status status = BELAY_OK;
    unsigned tries = 0;
    do
        status =
            belay_comm_split(parent->inner, color, key, options, &child->inner, NULL, &child->made);
    while (comm_should_retry(parent, status, &tries));

    belay_token token = child->made;
    if (status == BELAY_IN_PROGRESS)
        atomic_store(&parent->errand, token);
    if (child->inner)
        return making_hand_over(job);
    free(child);
    if (status != BELAY_IN_PROGRESS)
        return comm_report_call(job->function, parent, status);
    return group_finish(&(errand){job->function, errand_await, parent, .token = token});
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *made,
                           const ncclConfig_t *config)
{
    errand job = {__func__, making_finish, comm, .output = made};
    belay_config *options = NULL;
    ncclResult_t result = making_clear_output(__func__, made);
    if (result == ncclSuccess)
        result = making_prepare_child(__func__, comm, config, &options, &job.child);
    if (result == ncclSuccess)
        result = start_split(&job, color, key, options);
    belay_config_free(options);
    return group_note(result);
}
