#include "nccl/call.h"

#include <sys/param.h>

#include "nccl/device.h"
#include "nccl/report.h"

/* NCCL's groups have no limit, but one of Belay's must fit a kernel's arguments. A large group is
 * posted in rounds; this many collectives leave half of the room for sends and receives. */
#define ROUND_COLLECTIVES_MAX 128

static const struct {
    belay_dtype dtype;
    size_t bytes;
} types[ncclNumTypes] = {
    [ncclInt8] = {BELAY_I8, 1},           [ncclUint8] = {BELAY_U8, 1},
    [ncclInt32] = {BELAY_I32, 4},         [ncclUint32] = {BELAY_U32, 4},
    [ncclInt64] = {BELAY_I64, 8},         [ncclUint64] = {BELAY_U64, 8},
    [ncclFloat16] = {BELAY_F16, 2},       [ncclFloat32] = {BELAY_F32, 4},
    [ncclFloat64] = {BELAY_F64, 8},       [ncclBfloat16] = {BELAY_BF16, 2},
    [ncclFloat8e4m3] = {BELAY_F8E4M3, 1}, [ncclFloat8e5m2] = {BELAY_F8E5M2, 1},
};

bool call_is_collective(const call *operation)
{
    return operation->kind < CALL_SEND;
}

size_t call_element_bytes(ncclDataType_t type)
{
    return (unsigned)type < ncclNumTypes ? types[type].bytes : 0;
}

ncclResult_t call_check_type(const char *function, ncclDataType_t type)
{
    if (call_element_bytes(type))
        return ncclSuccess;
    return report_refusal(ncclInvalidArgument, "%s: %d is no data type", function, (int)type);
}

/* ---- One call ---- */

static belay_opts opts_of(const call *c)
{
    belay_opts opts = device_opts(c->stream);
    if (c->op == BELAY_AVG)
        opts.flags |= BELAY_AVG_WRAPS;
    if (c->op == BELAY_PREMUL_SUM)
        opts.scalar = c->device_scalar ? c->device_scalar : &c->scalar;
    if (c->device_scalar)
        opts.flags |= BELAY_SCALAR_ON_DEVICE;
    return opts;
}

static belay_status issue(const call *c, belay_token *token)
{
    belay_comm *comm = c->comm->inner;
    belay_dtype dtype = types[c->type].dtype;
    belay_opts opts = opts_of(c);
    switch (c->kind) {
    case CALL_ALLREDUCE:
        return belay_allreduce(comm, c->send, c->recv, c->count, dtype, c->op, &opts, token);
    case CALL_REDUCE:
        return belay_reduce(comm, c->send, c->recv, c->count, dtype, c->op, c->peer, &opts, token);
    case CALL_REDUCE_SCATTER:
        return belay_reduce_scatter(comm, c->send, c->recv, c->count, dtype, c->op, &opts, token);
    case CALL_ALLGATHER:
        return belay_allgather(comm, c->send, c->recv, c->count, dtype, &opts, token);
    case CALL_ALLTOALL:
        return belay_alltoall(comm, c->send, c->recv, c->count, dtype, &opts, token);
    case CALL_GATHER:
        return belay_gather(comm, c->send, c->recv, c->count, dtype, c->peer, &opts, token);
    case CALL_SCATTER:
        return belay_scatter(comm, c->send, c->recv, c->count, dtype, c->peer, &opts, token);
    case CALL_BROADCAST:
        return belay_broadcast(comm, c->send, c->recv, c->count, dtype, c->peer, &opts, token);
    case CALL_SEND:
        return belay_send(comm, c->send, c->count, dtype, c->peer, &opts, token);
    case CALL_RECV:
        return belay_recv(comm, c->recv, c->count, dtype, c->peer, &opts, token);
    case CALL_PUT:
        return belay_put(c->window, c->send, c->count, c->peer, c->offset, c->signal, &opts, token);
    default:
        return belay_wait_next_signals(c->window, c->peer, c->signal, c->count, &opts, token);
    }
}

/* Only once Belay has accepted the peer. */
static void note_posted(const call *c, belay_token token)
{
    static const lane_kind lanes[] = {[CALL_SEND] = LANE_SENDS,
                                      [CALL_RECV] = LANE_RECEIVES,
                                      [CALL_PUT] = LANE_PUTS,
                                      [CALL_WAIT] = LANE_WAITS};
    /* Its token has ended already, and would hide earlier work that has not. */
    if (device_is_capturing(c->stream))
        return;
    if (call_is_collective(c))
        comm_note_posted(c->comm, LANE_COLLECTIVES, 0, token);
    else
        comm_note_posted(c->comm, lanes[c->kind], c->peer, token);
}

ncclResult_t call_post(const call *operation)
{
    ncclResult_t result = comm_check_ready(operation->function, operation->comm);
    if (result != ncclSuccess)
        return result;

    belay_token token = 0;
    belay_status status = BELAY_OK;
    unsigned tries = 0;
    do
        status = issue(operation, &token);
    while (comm_should_retry(operation->comm, status, &tries));
    if (status != BELAY_IN_PROGRESS)
        return comm_report_call(operation->function, operation->comm, status);
    note_posted(operation, token);
    return ncclSuccess;
}

/* ---- A group ---- */

typedef struct group_round {
    const call *calls;
    size_t count;
    size_t number;
    bool is_last;
} group_round;

static size_t round_of(const call *collective)
{
    return collective->place /
           (size_t)MIN(collective->comm->plan.max_in_flight, ROUND_COLLECTIVES_MAX);
}

/* Sends and receives may depend on each other, so they stay together. */
static bool is_in_round(const call *c, const group_round *round)
{
    return call_is_collective(c) ? round_of(c) == round->number : round->is_last;
}

/* Returns the number of the last round. */
static size_t place_collectives(call *calls, size_t count)
{
    size_t last = 0;
    for (size_t i = 0; i < count; i++) {
        if (!call_is_collective(&calls[i]))
            continue;
        size_t after = i;
        while (after &&
               !(calls[after - 1].comm == calls[i].comm && call_is_collective(&calls[after - 1])))
            after--;
        calls[i].place = after ? calls[after - 1].place + 1 : 0;
        last = MAX(last, round_of(&calls[i]));
    }
    return last;
}

static belay_status issue_round(const group_round *round, belay_token *token)
{
    belay_status status = belay_group_begin();
    if (status != BELAY_OK)
        return status;
    /* A refusal spoils the group, whose end then gives it. */
    for (size_t i = 0; i < round->count && status >= BELAY_OK; i++)
        if (is_in_round(&round->calls[i], round))
            status = issue(&round->calls[i], NULL);
    return belay_group_end(NULL, token);
}

static ncclComm_t find_failed(const group_round *round)
{
    for (size_t i = 0; i < round->count; i++)
        if (belay_comm_failure(round->calls[i].comm->inner))
            return round->calls[i].comm;
    return round->calls[0].comm;
}

static ncclResult_t post_round(const group_round *round)
{
    belay_token token = 0;
    belay_status status = BELAY_OK;
    unsigned tries = 0;
    do
        status = issue_round(round, &token);
    while (comm_should_retry(round->calls[0].comm, status, &tries));
    if (status != BELAY_IN_PROGRESS)
        return comm_report_call("ncclGroupEnd", find_failed(round), status);

    for (size_t i = 0; i < round->count; i++)
        if (is_in_round(&round->calls[i], round))
            note_posted(&round->calls[i], token);
    return ncclSuccess;
}

ncclResult_t call_post_group(call *calls, size_t count)
{
    if (count <= 1)
        return count ? call_post(calls) : ncclSuccess;

    ncclResult_t result = ncclSuccess;
    for (size_t i = 0; i < count && result == ncclSuccess; i++)
        result = comm_check_ready(calls[i].function, calls[i].comm);
    size_t last = place_collectives(calls, count);
    for (size_t number = 0; number <= last && result == ncclSuccess; number++)
        result = post_round(&(group_round){calls, count, number, number == last});
    return result;
}
