#include "nccl/destroy.h"

#include "nccl/group.h"
#include "nccl/report.h"

/* How long an abort that finds no work may spend on a goodbye. */
#define GOODBYE_MS 1000

static belay_token begin_destroy(ncclComm_t comm, int64_t timeout_ms)
{
    belay_token token = 0;
    belay_comm_destroy(comm->inner, BELAY_OPTS(.timeout_ms = timeout_ms), &token);
    return token;
}

void destroy_unwanted(ncclComm_t comm)
{
    if (!atomic_exchange(&comm->is_closed, true))
        belay_wait(begin_destroy(comm, 0), BELAY_FOREVER);
}

/* ---- Finalize and destroy ---- */

/* Only work that has failed counts: an idle rank has lost nothing to a peer that ended badly. */
static ncclResult_t finish_finalize(const errand *job)
{
    ncclComm_t comm = job->comm;
    if (atomic_load(&comm->is_retired))
        return ncclSuccess;
    belay_status status = comm->plan.is_blocking ? comm_await_posted(comm) : comm_test_posted(comm);
    return comm_report_token(job->function, comm, status);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    ncclResult_t result = comm ? comm_check_ready(__func__, comm) : ncclSuccess;
    if (!comm || result != ncclSuccess)
        return group_note(result);
    atomic_store(&comm->is_finalizing, true);
    return group_finish(&(errand){__func__, finish_finalize, .comm = comm});
}

static ncclResult_t finish_destroy(const errand *job)
{
    /* Belay's destroy lets a held stream go. If that uncovers an output that is not valid, this is
     * the last chance to say so. */
    ncclComm_t comm = job->comm;
    belay_status work = comm_await_posted(comm);
    bool is_news = !atomic_load(&comm->has_told) && !atomic_load(&comm->is_retired);
    belay_status status = BELAY_OK;
    if (!atomic_exchange(&comm->is_closed, true))
        status = belay_wait(begin_destroy(comm, 0), BELAY_FOREVER);
    return comm_report_token(job->function, comm, is_news && work != BELAY_OK ? work : status);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    ncclResult_t result = comm ? comm_check_open(__func__, comm) : ncclSuccess;
    if (!comm || result != ncclSuccess)
        return group_note(result);
    return group_finish(&(errand){__func__, finish_destroy, .comm = comm});
}

/* ---- Abort and revoke ---- */

static bool is_idle(ncclComm_t comm)
{
    belay_token last = atomic_load(&comm->errand);
    return belay_test(comm->made) == BELAY_OK && !belay_comm_failure(comm->inner) &&
           (!last || belay_test(last) != BELAY_IN_PROGRESS) && comm_test_posted(comm) == BELAY_OK;
}

static ncclResult_t finish_abort(const errand *job)
{
    return comm_report_token(job->function, job->comm, belay_wait(job->token, BELAY_FOREVER));
}

/* A goodbye that misses its deadline has halted the communicator all the same. */
static ncclResult_t finish_goodbye(const errand *job)
{
    belay_wait(job->token, BELAY_FOREVER);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    ncclResult_t result = comm ? comm_check(__func__, comm) : ncclSuccess;
    if (!comm || result != ncclSuccess || atomic_exchange(&comm->is_closed, true))
        return group_note(result);

    /* Programs abort as their ordinary way out, which in NCCL harms no slower peer. A goodbye fails
     * only the operations that this rank has not done. */
    if (is_idle(comm))
        return group_finish(
            &(errand){__func__, finish_goodbye, comm, .token = begin_destroy(comm, GOODBYE_MS)});
    belay_comm_abort(comm->inner, __func__, NULL, NULL);
    return group_finish(&(errand){__func__, finish_abort, comm, .token = begin_destroy(comm, 0)});
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags)
{
    ncclResult_t result = comm_check_ready(__func__, comm);
    if (result == ncclSuccess && flags)
        result = report_refusal(ncclInvalidArgument, "%s: flags is %d, not 0", __func__, flags);
    if (result != ncclSuccess)
        return group_note(result);

    belay_token token = 0;
    atomic_store(&comm->is_retired, true);
    belay_comm_abort(comm->inner, __func__, NULL, &token);
    atomic_store(&comm->errand, token);
    return group_finish(&(errand){__func__, errand_await, .comm = comm, .token = token});
}
