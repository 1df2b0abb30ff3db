/* Turns a trial into calls of the library. */
#include "harness/trial.h"

typedef struct call {
    belay_comm *comm;
    belay_opts opts;
    operation_shape shape;
    const char *send; /* NULL if this rank gives nothing */
    char *recv;       /* NULL if it gets nothing */
} call;

static belay_status post_collective(trial *t, const call *c)
{
    size_t count = t->op.what.count;
    belay_dtype dtype = t->op.what.dtype;
    belay_redop op = t->op.what.op;
    int root = t->op.root;
    const belay_opts *opts = &c->opts;
    belay_token *token = &t->token;
    switch (t->op.kind) {
    case DO_ALLREDUCE:
        return belay_allreduce(c->comm, c->send, c->recv, count, dtype, op, opts, token);
    case DO_REDUCE:
        return belay_reduce(c->comm, c->send, c->recv, count, dtype, op, root, opts, token);
    case DO_REDUCE_SCATTER:
        return belay_reduce_scatter(c->comm, c->send, c->recv, count, dtype, op, opts, token);
    case DO_ALLGATHER:
        return belay_allgather(c->comm, c->send, c->recv, count, dtype, opts, token);
    case DO_GATHER:
        return belay_gather(c->comm, c->send, c->recv, count, dtype, root, opts, token);
    case DO_SCATTER:
        return belay_scatter(c->comm, c->send, c->recv, count, dtype, root, opts, token);
    case DO_BROADCAST:
        return belay_broadcast(c->comm, c->send, c->recv, count, dtype, root, opts, token);
    case DO_ALLTOALL:
        return belay_alltoall(c->comm, c->send, c->recv, count, dtype, opts, token);
    case DO_ALLTOALLV:
        return belay_alltoallv(c->comm, c->send, c->shape.sends.counts, c->shape.sends.offsets,
                               c->recv, c->shape.recvs.counts, c->shape.recvs.offsets, dtype, opts,
                               token);
    default:
        return belay_barrier(c->comm, opts, token);
    }
}

/* Each of these two leaves the first refusal in *status, and its token in the trial. */
static void send_to(trial *t, const call *c, int peer, size_t at, size_t count,
                    belay_status *status)
{
    belay_dtype dtype = t->op.what.dtype;
    const char *from = count ? c->send + at * reference_bytes(dtype) : NULL;
    if (*status == BELAY_IN_PROGRESS)
        *status = belay_send(c->comm, from, count, dtype, peer, &c->opts, &t->token);
}

static void receive_from(trial *t, const call *c, int peer, size_t at, size_t count,
                         belay_status *status)
{
    belay_dtype dtype = t->op.what.dtype;
    char *to = count ? c->recv + at * reference_bytes(dtype) : NULL;
    if (*status == BELAY_IN_PROGRESS)
        *status = belay_recv(c->comm, to, count, dtype, peer, &c->opts, &t->token);
}

static belay_status post_transfers(trial *t, const call *c)
{
    size_t count = t->op.what.count;
    int root = t->op.root;
    int next = (root + 1) % t->ranks;
    /* A rank with no part in a send gets its token from an empty group. */
    bool is_grouped = t->op.kind != DO_SEND || (t->rank == root) == (t->rank == next);
    belay_status status = BELAY_IN_PROGRESS;
    if (is_grouped)
        expect_status(belay_group_begin(), BELAY_OK);

    if (t->op.kind == DO_SEND) {
        if (t->rank == root)
            send_to(t, c, next, 0, count, &status);
        if (t->rank == next)
            receive_from(t, c, root, 0, count, &status);
    } else if (t->op.kind == DO_SHIFT) {
        send_to(t, c, (t->rank + root) % t->ranks, 0, count, &status);
        receive_from(t, c, c->shape.pieces[0].from_rank, 0, count, &status);
    } else {
        for (int peer = 0; peer < t->ranks; peer++) {
            receive_from(t, c, peer, c->shape.recvs.offsets[peer], c->shape.recvs.counts[peer],
                         &status);
            send_to(t, c, peer, c->shape.sends.offsets[peer], c->shape.sends.counts[peer], &status);
        }
    }

    if (!is_grouped)
        return status;
    if (status == BELAY_IN_PROGRESS)
        return belay_group_end(NULL, &t->token);
    belay_group_end(NULL, NULL);
    return status;
}

static belay_status post_once(trial *t, belay_comm *comm, const belay_opts *opts)
{
    call c = {.comm = comm,
              .opts = opts ? *opts : (belay_opts){.size = sizeof *opts},
              .shape = operation_shape_at(&t->op, t->rank, t->ranks, t->where.in_place)};
    size_t width = reference_bytes(t->op.what.dtype);
    const buffer *input = t->where.in_place ? &t->recv : &t->send;
    if (c.shape.send_count || t->where.in_place)
        c.send = (const char *)input->data + c.shape.send_at * width;
    if (c.shape.recv_count || t->where.in_place)
        c.recv = (char *)t->recv.data + c.shape.recv_at * width;

    /* A little-endian machine finds the element at the start. */
    uint64_t scalar = reference_scalar(t->op.what.dtype, t->rank);
    if (operation_reduces(t->op.kind) && t->op.what.op == BELAY_PREMUL_SUM) {
        c.opts.scalar = t->scalar.data ? t->scalar.data : &scalar;
        c.opts.flags |= t->scalar.data ? BELAY_SCALAR_ON_DEVICE : 0;
    }
    return t->op.kind >= DO_SEND ? post_transfers(t, &c) : post_collective(t, &c);
}

belay_status trial_post(trial *t, belay_comm *comm, const belay_opts *opts)
{
    trial_note(t, "posted");
    belay_status status = post_once(t, comm, opts);
    int64_t give_up = now_ms() + PATIENCE_MS;
    while (status == BELAY_ERR_AGAIN && t->where.on_gpu && now_ms() < give_up) {
        sleep_ms(1);
        status = post_once(t, comm, opts);
    }
    return status;
}
