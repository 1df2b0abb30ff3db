/* The collectives, send and receive.
 *
 * A call in a group checks only its own arguments. The communicator's state is for the group's end
 * to report: PyTorch throws at the first error, and would leave the group open. */
#include "nccl/group.h"
#include "nccl/operators.h"

/* ncclSum for a kind that does not reduce. */
static ncclResult_t submit(call *operation, ncclRedOp_t op)
{
    ncclResult_t result = comm_check(operation->function, operation->comm);
    if (result == ncclSuccess)
        result = call_check_type(operation->function, operation->type);
    if (result == ncclSuccess)
        result = operators_apply(op, operation);
    return result == ncclSuccess ? group_post(operation) : group_note(result);
}

/* From the arguments that all of these functions have. */
#define CALL(which, ...)                                                                           \
    (&(call){.function = __func__,                                                                 \
             .kind = which,                                                                        \
             .comm = comm,                                                                         \
             .stream = stream,                                                                     \
             .count = count,                                                                       \
             .type = type,                                                                         \
             __VA_ARGS__})

ncclResult_t ncclAllReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return submit(CALL(CALL_ALLREDUCE, .send = send, .recv = recv), op);
}

ncclResult_t ncclReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    return submit(CALL(CALL_REDUCE, .send = send, .recv = recv, .peer = root), op);
}

ncclResult_t ncclReduceScatter(const void *send, void *recv, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return submit(CALL(CALL_REDUCE_SCATTER, .send = send, .recv = recv), op);
}

ncclResult_t ncclAllGather(const void *send, void *recv, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    return submit(CALL(CALL_ALLGATHER, .send = send, .recv = recv), ncclSum);
}

ncclResult_t ncclAlltoAll(const void *send, void *recv, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream)
{
    return submit(CALL(CALL_ALLTOALL, .send = send, .recv = recv), ncclSum);
}

ncclResult_t ncclGather(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream)
{
    return submit(CALL(CALL_GATHER, .send = send, .recv = recv, .peer = root), ncclSum);
}

ncclResult_t ncclScatter(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream)
{
    return submit(CALL(CALL_SCATTER, .send = send, .recv = recv, .peer = root), ncclSum);
}

ncclResult_t ncclBroadcast(const void *send, void *recv, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream)
{
    return submit(CALL(CALL_BROADCAST, .send = send, .recv = recv, .peer = root), ncclSum);
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return submit(CALL(CALL_BROADCAST, .send = buffer, .recv = buffer, .peer = root), ncclSum);
}

ncclResult_t ncclSend(const void *send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return submit(CALL(CALL_SEND, .send = send, .peer = peer), ncclSum);
}

ncclResult_t ncclRecv(void *recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return submit(CALL(CALL_RECV, .recv = recv, .peer = peer), ncclSum);
}
