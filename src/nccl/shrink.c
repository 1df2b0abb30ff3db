/* ncclCommShrink. */
#include <stdlib.h>

#include "nccl/making.h"
#include "nccl/report.h"

static ncclResult_t check_shrink(const errand *job, const int *excluded, int count, int flags)
{
    if (flags != NCCL_SHRINK_DEFAULT && flags != NCCL_SHRINK_ABORT)
        return report_refusal(ncclInvalidArgument, "%s: %d is no flag", job->function, flags);
    int size = belay_comm_size(job->comm->inner);
    if (count < 0 || count >= size || (count && !excluded))
        return report_refusal(ncclInvalidArgument, "%s: cannot exclude %d of %d ranks%s",
                              job->function, count, size, excluded ? "" : " without a list");

    for (int i = 0; i < count; i++) {
        bool is_repeated = false;
        for (int earlier = 0; earlier < i; earlier++)
            is_repeated |= excluded[earlier] == excluded[i];
        if (excluded[i] < 0 || excluded[i] >= size || is_repeated ||
            excluded[i] == belay_comm_rank(job->comm->inner))
            return report_refusal(ncclInvalidArgument,
                                  "%s: cannot exclude %d: list other ranks below %d, once each",
                                  job->function, excluded[i], size);
    }
    return ncclSuccess;
}

/* Belay also leaves out whoever is lost meanwhile, but NCCL's caller has worked out the new ranks
 * for itself. */
static ncclResult_t check_survivors(const errand *job)
{
    belay_comm *survivors = job->child->inner;
    if (belay_comm_size(survivors) == job->child->plan.size)
        return ncclSuccess;

    belay_loss loss = {.size = sizeof loss};
    for (int i = 0; belay_comm_get_loss(survivors, i, &loss) == BELAY_OK; i++)
        if (!(job->excluded >> loss.rank & 1))
            break;
    return report_refusal(ncclRemoteError, "%s: a rank that this one did not exclude is gone: %s",
                          job->function, loss.message);
}

/* It waits also if nonblocking: PyTorch uses the child at once. */
static ncclResult_t finish_shrink(const errand *job)
{
    belay_status status = belay_wait(job->child->made, BELAY_FOREVER);
    ncclResult_t result = comm_report_token(job->function, job->child, status);
    if (result == ncclSuccess)
        result = check_survivors(job);
    return making_settle(job, result);
}

static ncclResult_t start_shrink(errand *job, const int *excluded, int count, int flags)
{
    ncclComm_t parent = job->comm;
    ncclComm_t child = job->child;
    bool aborts = flags == NCCL_SHRINK_ABORT || comm_await_posted(parent) != BELAY_OK ||
                  belay_comm_failure(parent->inner);
    if (aborts || count)
        atomic_store(&parent->is_retired, true);
    if (aborts)
        belay_comm_abort(parent->inner, job->function, NULL, NULL);

    child->plan.size -= count;
    for (int i = 0; i < count; i++)
        job->excluded |= UINT64_C(1) << excluded[i];
    belay_status status =
        belay_comm_shrink(parent->inner, excluded, count, &child->inner, NULL, &child->made);
    if (status == BELAY_IN_PROGRESS)
        return making_hand_over(job);
    free(child);
    return report_status(job->function, status);
}

ncclResult_t ncclCommShrink(ncclComm_t comm, const int *excluded, int excluded_count,
                            ncclComm_t *made, const ncclConfig_t *config, int flags)
{
    errand job = {__func__, finish_shrink, comm, .output = made};
    belay_config *options = NULL;
    ncclResult_t result = making_clear_output(__func__, made);
    if (result == ncclSuccess)
        result = comm_check_ready(__func__, comm);
    if (result == ncclSuccess)
        result = check_shrink(&job, excluded, excluded_count, flags);
    if (result == ncclSuccess)
        result = making_prepare_child(__func__, comm, config, &options, &job.child);
    belay_config_free(options);
    if (result == ncclSuccess)
        result = start_shrink(&job, excluded, excluded_count, flags);
    return group_note(result);
}
