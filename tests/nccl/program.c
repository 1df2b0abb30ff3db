#include "nccl/program.h"

#include <string.h>

/* ---- Ranks ---- */

static void prepare(job_rank *self)
{
    (void)self;
    forget_variables();
    set_variable("NCCL_SOCKET_IFNAME", "=lo");
    set_variable("BELAY_OP_TIMEOUT", "30s");
}

job_plan program_plan(int ranks, void (*run)(job_rank *self))
{
    return (job_plan){.ranks = ranks,
                      .on_gpu = medium_is_gpu,
                      .prepare = prepare,
                      .run = run,
                      .creates_itself = true};
}

void run_program(int ranks, void (*run)(job_rank *self))
{
    job_plan plan = program_plan(ranks, run);
    job_run(&plan);
}

/* ---- Communicators ---- */

ncclUniqueId share_id(job_rank *self)
{
    ncclUniqueId *shared = job_scratch(self->job);
    if (self->rank == 0)
        expect_success(ncclGetUniqueId(shared));
    rank_meet(self);
    ncclUniqueId id = *shared;
    rank_meet(self);
    return id;
}

ncclComm_t join(job_rank *self, int blocking)
{
    ncclComm_t comm = NULL;
    ncclConfig_t config = config_with(blocking);
    ncclUniqueId id = share_id(self);
    expect_result(ncclCommInitRankConfig(&comm, self->size, id, self->rank, &config),
                  blocking ? ncclSuccess : ncclInProgress);
    expect_success(settle(comm));
    rank_meet(self);
    return comm;
}

void leave(job_rank *self, ncclComm_t comm)
{
    rank_meet(self);
    expect_success(ncclCommDestroy(comm));
}

ncclResult_t state_of(ncclComm_t comm)
{
    ncclResult_t state = ncclInternalError;
    expect_success(ncclCommGetAsyncError(comm, &state));
    return state;
}

ncclResult_t settle(ncclComm_t comm)
{
    ncclResult_t state = ncclInProgress;
    expect_eventually((state = state_of(comm)) != ncclInProgress);
    return state;
}

/* ---- Operations ---- */

trial sum_for(ncclComm_t comm, size_t count, uint64_t seed)
{
    int rank = -1;
    int size = -1;
    expect_success(ncclCommUserRank(comm, &rank));
    expect_success(ncclCommCount(comm, &size));
    return trial_new(rank, size, (reduction){BELAY_F32, BELAY_SUM, count, seed},
                     (placement){.on_gpu = medium_is_gpu});
}

typedef struct arguments {
    const char *send;
    char *recv;
    ncclDataType_t type;
    ncclRedOp_t op;
    ncclComm_t comm;
    cudaStream_t stream;
} arguments;

static ncclResult_t exchange(const trial *t, const arguments *a)
{
    operation_shape shape = operation_shape_at(&t->op, t->rank, t->ranks, false);
    size_t width = reference_bytes(t->op.what.dtype);
    expect_success(ncclGroupStart());
    for (int peer = 0; peer < t->ranks; peer++) {
        expect_success(ncclSend(a->send + shape.sends.offsets[peer] * width,
                                shape.sends.counts[peer], a->type, peer, a->comm, a->stream));
        expect_success(ncclRecv(a->recv + shape.recvs.offsets[peer] * width,
                                shape.recvs.counts[peer], a->type, peer, a->comm, a->stream));
    }
    return ncclGroupEnd();
}

static ncclResult_t call_for(const trial *t, const arguments *a)
{
    size_t count = t->op.what.count;
    int root = t->op.root;
    switch (t->op.kind) {
    case DO_ALLREDUCE:
        return ncclAllReduce(a->send, a->recv, count, a->type, a->op, a->comm, a->stream);
    case DO_REDUCE:
        return ncclReduce(a->send, a->recv, count, a->type, a->op, root, a->comm, a->stream);
    case DO_REDUCE_SCATTER:
        return ncclReduceScatter(a->send, a->recv, count, a->type, a->op, a->comm, a->stream);
    case DO_ALLGATHER:
        return ncclAllGather(a->send, a->recv, count, a->type, a->comm, a->stream);
    case DO_GATHER:
        return ncclGather(a->send, a->recv, count, a->type, root, a->comm, a->stream);
    case DO_SCATTER:
        return ncclScatter(a->send, a->recv, count, a->type, root, a->comm, a->stream);
    case DO_BROADCAST:
        return t->where.in_place
                   ? ncclBcast(a->recv, count, a->type, root, a->comm, a->stream)
                   : ncclBroadcast(a->send, a->recv, count, a->type, root, a->comm, a->stream);
    case DO_ALLTOALL:
        return ncclAlltoAll(a->send, a->recv, count, a->type, a->comm, a->stream);
    default:
        expect(t->op.kind == DO_EXCHANGE);
        return exchange(t, a);
    }
}

ncclResult_t post(const trial *t, ncclComm_t comm, void *stream)
{
    trial_note(t, "posted");
    operation_shape shape = operation_shape_at(&t->op, t->rank, t->ranks, t->where.in_place);
    size_t width = reference_bytes(t->op.what.dtype);
    const buffer *input = t->where.in_place ? &t->recv : &t->send;
    /* Belay numbers the types and the fixed operators as NCCL does. */
    arguments a = {.send = (const char *)input->data + shape.send_at * width,
                   .recv = (char *)t->recv.data + shape.recv_at * width,
                   .type = (ncclDataType_t)t->op.what.dtype,
                   .op = (ncclRedOp_t)t->op.what.op,
                   .comm = comm,
                   .stream = stream};
    if (t->op.what.op != BELAY_PREMUL_SUM)
        return call_for(t, &a);

    uint64_t scalar = reference_scalar(t->op.what.dtype, t->rank);
    expect_success(ncclRedOpCreatePreMulSum(
        &a.op, t->scalar.data ? t->scalar.data : &scalar, a.type,
        t->scalar.data ? ncclScalarDevice : ncclScalarHostImmediate, comm));
    explicit_bzero(&scalar, sizeof scalar);
    ncclResult_t result = call_for(t, &a);
    expect_success(ncclRedOpDestroy(a.op, comm));
    return result;
}

void finish(job_rank *self, ncclComm_t comm, trial *t)
{
    medium_drain(self, comm);
    expect_success(state_of(comm));
    trial_check(t);
    trial_free(t);
}

void expect_sum(job_rank *self, ncclComm_t comm, uint64_t seed)
{
    trial t = sum_for(comm, 1000, seed);
    expect_success(post(&t, comm, self->opts.stream));
    finish(self, comm, &t);
}
