#include "nccl/comm.h"

#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#include "nccl/report.h"

#define COMM_MARK UINT64_C(0x6c63636e796c6562)
#define PAUSE_STEP_NANOS 10000
#define PAUSE_STEPS_MAX 100

static _Atomic(ncclComm_t) newest;

static size_t lane_count(const comm_plan *plan)
{
    return (size_t)plan->size * LANE_KINDS;
}

ncclComm_t comm_new(const comm_plan *plan)
{
    ncclComm_t comm = calloc(1, sizeof *comm + lane_count(plan) * sizeof *comm->latest);
    if (!comm) {
        report_refusal(ncclSystemError, "no memory for a communicator");
        return NULL;
    }
    comm->mark = COMM_MARK;
    comm->plan = *plan;
    pthread_mutex_init(&comm->lock, NULL);
    return comm;
}

/* The list shows leak checkers that handles are kept on purpose. */
void comm_publish(ncclComm_t comm)
{
    comm->older = atomic_exchange(&newest, comm);
}

/* ---- Checks ---- */

ncclResult_t comm_check(const char *function, ncclComm_t comm)
{
    if (comm && comm->mark == COMM_MARK)
        return ncclSuccess;
    return report_refusal(ncclInvalidArgument, "%s: comm is %s", function,
                          comm ? "not one of Belay's; is another libnccl loaded too?" : "NULL");
}

ncclResult_t comm_check_open(const char *function, ncclComm_t comm)
{
    ncclResult_t result = comm_check(function, comm);
    if (result == ncclSuccess && atomic_load(&comm->is_closed))
        return report_refusal(ncclInvalidArgument, "%s: comm is destroyed or aborted", function);
    return result;
}

ncclResult_t comm_check_ready(const char *function, ncclComm_t comm)
{
    ncclResult_t result = comm_check_open(function, comm);
    if (result != ncclSuccess || atomic_load(&comm->is_ready))
        return result;

    belay_status status = belay_wait(comm->made, comm->plan.is_blocking ? BELAY_FOREVER : 0);
    if (status == BELAY_IN_PROGRESS)
        return report_refusal(ncclInvalidArgument,
                              "%s: comm is not ready; poll ncclCommGetAsyncError until it is",
                              function);
    atomic_store(&comm->is_ready, status == BELAY_OK);
    return comm_report_token(function, comm, status);
}

static ncclResult_t tell(ncclComm_t comm, const belay_failure *failure)
{
    atomic_store(&comm->has_told, true);
    return report_failure(failure->cause, failure->message);
}

ncclResult_t comm_report_call(const char *function, ncclComm_t comm, belay_status status)
{
    const belay_failure *failure = status < 0 ? belay_comm_failure(comm->inner) : NULL;
    if (!failure || failure->cause != status)
        return report_status(function, status);
    if (atomic_load(&comm->is_retired))
        return report_refusal(ncclInvalidUsage, "%s: comm is revoked or shrunk", function);
    return tell(comm, failure);
}

ncclResult_t comm_report_token(const char *function, ncclComm_t comm, belay_status status)
{
    if (status >= BELAY_OK)
        return status == BELAY_OK ? ncclSuccess : ncclInProgress;
    const belay_failure *failure = belay_comm_failure(comm->inner);
    if (failure && failure->cause == status)
        return tell(comm, failure);
    return report_refusal(report_result_of(status), "%s ended with %s", function,
                          belay_status_name(status));
}

/* ---- Posted work ---- */

void comm_note_posted(ncclComm_t comm, lane_kind lane, int peer, belay_token token)
{
    atomic_store_explicit(&comm->latest[peer * LANE_KINDS + lane], token, memory_order_release);
}

static belay_status wait_for(const _Atomic belay_token *place, int64_t timeout_ms)
{
    belay_token token = atomic_load(place);
    return token ? belay_wait(token, timeout_ms) : BELAY_OK;
}

static belay_status wait_for_lanes(ncclComm_t comm, int64_t timeout_ms)
{
    belay_status verdict = BELAY_OK;
    for (size_t i = 0; i < lane_count(&comm->plan) && verdict >= BELAY_OK; i++) {
        belay_status status = wait_for(&comm->latest[i], timeout_ms);
        verdict = status == BELAY_OK ? verdict : status;
    }
    return verdict;
}

belay_status comm_test_posted(ncclComm_t comm)
{
    return wait_for_lanes(comm, 0);
}

belay_status comm_await_posted(ncclComm_t comm)
{
    return wait_for_lanes(comm, BELAY_FOREVER);
}

bool comm_should_retry(ncclComm_t comm, belay_status status, unsigned *tries)
{
    if (status != BELAY_ERR_AGAIN)
        return false;
    /* Not a wait for the latest token, by when the GPU would have run dry. */
    *tries = MIN(*tries + 1, PAUSE_STEPS_MAX);
    nanosleep(&(struct timespec){.tv_nsec = (long)*tries * PAUSE_STEP_NANOS}, NULL);
    /* A test notices finished kernels sooner than Belay's own thread does. */
    wait_for(&comm->latest[LANE_COLLECTIVES], 0);
    return true;
}

/* ---- The API ---- */

static bool has_errands(ncclComm_t comm)
{
    return wait_for(&comm->errand, 0) == BELAY_IN_PROGRESS ||
           (atomic_load(&comm->is_finalizing) && comm_test_posted(comm) == BELAY_IN_PROGRESS);
}

static ncclResult_t state_of(const char *function, ncclComm_t comm)
{
    belay_status made = belay_test(comm->made);
    if (made != BELAY_OK)
        return comm_report_token(function, comm, made);

    /* First, since work may end by failing. */
    bool is_busy = !comm->plan.is_blocking && has_errands(comm);
    const belay_failure *failure = belay_comm_failure(comm->inner);
    if (failure && !atomic_load(&comm->is_retired))
        return tell(comm, failure);
    return is_busy ? ncclInProgress : ncclSuccess;
}

static ncclResult_t check_output(const char *function, const void *output)
{
    return output ? ncclSuccess
                  : report_refusal(ncclInvalidArgument, "%s: the output is NULL", function);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    ncclResult_t result = check_output(__func__, state);
    if (result == ncclSuccess)
        result = comm_check_open(__func__, comm);
    if (result == ncclSuccess)
        *state = state_of(__func__, comm);
    return result;
}

static ncclResult_t check_query(const char *function, ncclComm_t comm, const int *output)
{
    ncclResult_t result = check_output(function, output);
    return result == ncclSuccess ? comm_check_ready(function, comm) : result;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size)
{
    ncclResult_t result = check_query(__func__, comm, size);
    if (result == ncclSuccess)
        *size = belay_comm_size(comm->inner);
    return result;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    ncclResult_t result = check_query(__func__, comm, rank);
    if (result == ncclSuccess)
        *rank = belay_comm_rank(comm->inner);
    return result;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    ncclResult_t result = check_query(__func__, comm, device);
    if (result == ncclSuccess)
        *device = comm->plan.device;
    return result;
}
