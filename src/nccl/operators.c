#include "nccl/operators.h"

#include <stdlib.h>
#include <string.h>

#include "nccl/report.h"

typedef struct premul_sum {
    struct premul_sum *next;
    ncclRedOp_t op;
    ncclDataType_t type;
    uint64_t scalar;
    const void *device_scalar;
} premul_sum;

/* Counted for the process, so that one that is destroyed, or another communicator's, is refused.
 * ncclMaxRedOp is never given out. */
static ncclRedOp_t new_number(void)
{
    static atomic_uint created;
    return (ncclRedOp_t)(ncclNumOps + atomic_fetch_add(&created, 1) % (ncclMaxRedOp - ncclNumOps));
}

/* With the lock. The link that points to it, or else the list's end. */
static premul_sum **find(ncclComm_t comm, ncclRedOp_t op)
{
    premul_sum **link = &comm->operators;
    while (*link && (*link)->op != op)
        link = &(*link)->next;
    return link;
}

static ncclResult_t refuse_unknown(const char *function, ncclRedOp_t op)
{
    return report_refusal(ncclInvalidArgument,
                          "%s: %d is no operator that was created for this communicator", function,
                          (int)op);
}

ncclResult_t operators_apply(ncclRedOp_t op, call *reduction)
{
    static const belay_redop fixed[ncclNumOps] = {[ncclSum] = BELAY_SUM,
                                                  [ncclProd] = BELAY_PROD,
                                                  [ncclMax] = BELAY_MAX,
                                                  [ncclMin] = BELAY_MIN,
                                                  [ncclAvg] = BELAY_AVG};
    if ((unsigned)op < ncclNumOps) {
        reduction->op = fixed[op];
        return ncclSuccess;
    }

    pthread_mutex_lock(&reduction->comm->lock);
    const premul_sum *found = *find(reduction->comm, op);
    premul_sum copy = found ? *found : (premul_sum){0};
    pthread_mutex_unlock(&reduction->comm->lock);
    if (!found)
        return refuse_unknown(reduction->function, op);
    if (copy.type != reduction->type)
        return report_refusal(ncclInvalidArgument, "%s: the operator is for data type %d, not %d",
                              reduction->function, (int)copy.type, (int)reduction->type);

    reduction->op = BELAY_PREMUL_SUM;
    reduction->scalar = copy.scalar;
    reduction->device_scalar = copy.device_scalar;
    return ncclSuccess;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, const void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm)
{
    /* PyTorch ignores the result, and would go on with a plain sum. */
    if (op)
        *op = ncclMaxRedOp;
    if (!op || !scalar)
        return report_refusal(ncclInvalidArgument, "%s: %s is NULL", __func__,
                              op ? "scalar" : "op");
    if (residence != ncclScalarDevice && residence != ncclScalarHostImmediate)
        return report_refusal(ncclInvalidArgument, "%s: %d is no residence", __func__,
                              (int)residence);
    ncclResult_t result = comm_check(__func__, comm);
    if (result == ncclSuccess)
        result = call_check_type(__func__, type);
    if (result != ncclSuccess)
        return result;

    premul_sum *made = malloc(sizeof *made);
    if (!made)
        return report_refusal(ncclSystemError, "no memory for an operator");
    *made = (premul_sum){.op = new_number(), .type = type};
    if (residence == ncclScalarDevice)
        made->device_scalar = scalar;
    else
        memcpy(&made->scalar, scalar, call_element_bytes(type));
    *op = made->op;

    pthread_mutex_lock(&comm->lock);
    made->next = comm->operators;
    comm->operators = made;
    pthread_mutex_unlock(&comm->lock);
    return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
    ncclResult_t result = comm_check(__func__, comm);
    if (result != ncclSuccess)
        return result;

    pthread_mutex_lock(&comm->lock);
    premul_sum **link = find(comm, op);
    premul_sum *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&comm->lock);
    if (!found)
        return refuse_unknown(__func__, op);
    free(found);
    return ncclSuccess;
}
