#include "nccl/making.h"

#include "nccl/destroy.h"
#include "nccl/options.h"
#include "nccl/report.h"

ncclResult_t making_options(const char *function, belay_config **options)
{
    *options = belay_config_new();
    return report_status(function, *options ? BELAY_OK : BELAY_ERR_NO_MEMORY);
}

ncclResult_t making_clear_output(const char *function, ncclComm_t *made)
{
    if (!made)
        return report_refusal(ncclInvalidArgument, "%s: the new communicator's place is NULL",
                              function);
    *made = NULL;
    return ncclSuccess;
}

ncclResult_t making_settle(const errand *job, ncclResult_t result)
{
    if (result != ncclSuccess && job->output) {
        *job->output = NULL;
        destroy_unwanted(job->child);
    }
    return result;
}

ncclResult_t making_finish(const errand *job)
{
    if (!job->comm->plan.is_blocking)
        return ncclInProgress;
    belay_status status = belay_wait(job->child->made, BELAY_FOREVER);
    return making_settle(job, comm_report_token(job->function, job->child, status));
}

ncclResult_t making_hand_over(const errand *job)
{
    comm_publish(job->child);
    *job->output = job->child;
    return group_finish(job);
}

ncclResult_t making_prepare_child(const char *function, ncclComm_t parent,
                                  const ncclConfig_t *config, belay_config **options,
                                  ncclComm_t *child)
{
    ncclResult_t result = comm_check_ready(function, parent);
    if (result != ncclSuccess)
        return result;

    comm_plan plan = parent->plan;
    plan.size = belay_comm_size(parent->inner);
    result = making_options(function, options);
    if (result == ncclSuccess)
        result = options_from_config(config, *options, &plan.is_blocking);
    if (result != ncclSuccess)
        return result;
    *child = comm_new(&plan);
    return *child ? ncclSuccess : ncclSystemError;
}
