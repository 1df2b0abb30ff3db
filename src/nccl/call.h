/* An operation as a value, so that it can be kept for a group's end and posted again when Belay has
 * no room. Any thread. */
#pragma once

#include "nccl/comm.h"

typedef enum call_kind {
    CALL_ALLREDUCE,
    CALL_REDUCE,
    CALL_REDUCE_SCATTER,
    CALL_ALLGATHER,
    CALL_ALLTOALL,
    CALL_GATHER,
    CALL_SCATTER,
    CALL_BROADCAST,
    CALL_SEND,
    CALL_RECV,
    CALL_PUT,
    CALL_WAIT
} call_kind;

typedef struct call {
    const char *function;
    call_kind kind;
    ncclComm_t comm;
    cudaStream_t stream;
    const void *send;
    void *recv;
    size_t count; /* of elements; bytes for a put, and signals for a wait */
    ncclDataType_t type;
    int peer; /* or the root */

    belay_redop op;
    uint64_t scalar; /* of a pre-multiplied sum, unless the next is set */
    const void *device_scalar;

    belay_window *window;
    size_t offset;
    int signal;

    size_t place; /* among its communicator's collectives in a group */
} call;

bool call_is_collective(const call *operation);
/* 0 for what is no type. */
size_t call_element_bytes(ncclDataType_t type);
ncclResult_t call_check_type(const char *function, ncclDataType_t type);

/* Each returns once the work is on its streams, or has been refused. */
ncclResult_t call_post(const call *operation);
ncclResult_t call_post_group(call *calls, size_t count);
