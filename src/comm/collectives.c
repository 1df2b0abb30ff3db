/* The collectives: checks their arguments, and posts them to the ledger. */
#include "comm/assembly.h"
#include "comm/call.h"
#include "util/dtype.h"
#include "util/refusal.h"
#include "util/thread.h"

static belay_status check_reduction(belay_dtype dtype, belay_redop redop)
{
    if (!dtype_bytes(dtype))
        return refuse(BELAY_ERR_INVALID, "dtype: %d is no belay_dtype", (int)dtype);
    if ((unsigned)redop >= REDOP_COUNT)
        return refuse(BELAY_ERR_INVALID, "op: %d is no belay_redop", (int)redop);
    if (redop == BELAY_AVG && !dtype_is_float(dtype))
        return refuse(BELAY_ERR_UNSUPPORTED, "op: BELAY_AVG needs a floating-point dtype, not %s",
                      dtype_name(dtype));
    return BELAY_OK;
}

static belay_status check_buffer(const char *name, const void *buffer, size_t bytes,
                                 size_t alignment)
{
    if (!buffer)
        return refuse(BELAY_ERR_INVALID, "%s is NULL, but count is not 0", name);
    if ((uintptr_t)buffer > UINTPTR_MAX - bytes)
        return refuse(BELAY_ERR_INVALID, "count: %s would overflow the address space", name);
    if ((uintptr_t)buffer % alignment)
        return refuse(BELAY_ERR_INVALID,
                      "%s: a device buffer must be aligned to its %zu-byte elements", name,
                      alignment);
    return BELAY_OK;
}

static belay_status check_buffers(const posted_op *op)
{
    size_t count = op->signature.count;
    size_t element = dtype_bytes(op->signature.dtype);
    if (count == 0)
        return BELAY_OK;
    size_t bytes;
    if (__builtin_mul_overflow(count, element, &bytes) || bytes > PTRDIFF_MAX)
        return refuse(BELAY_ERR_INVALID, "count: %zu elements of %zu bytes overflow", count,
                      element);

    size_t alignment = op->signature.on_stream ? element : 1;
    belay_status status = check_buffer("send", op->send, bytes, alignment);
    if (status == BELAY_OK)
        status = check_buffer("recv", op->recv, bytes, alignment);
    uintptr_t send = (uintptr_t)op->send;
    uintptr_t recv = (uintptr_t)op->recv;
    if (status == BELAY_OK && send != recv && send < recv + bytes && recv < send + bytes)
        return refuse(BELAY_ERR_INVALID,
                      "send and recv overlap; to work in place, make them equal");
    return status;
}

/* With the engine lock held, under which a halted engine has either seen the operation or not. */
static belay_status enter_in_ledger(belay_comm *comm, const belay_opts *opts, posted_op *op,
                                    nanos now, belay_token *token)
{
    ledger *ledger = comm->assembly->ledger;
    if (!ledger_has_room(ledger))
        engine_pass(&comm->engine, now);
    belay_status status = comm_check_healthy(comm);
    if (status != BELAY_OK)
        return status;
    if (!ledger_has_room(ledger))
        return refuse(BELAY_ERR_AGAIN, "%d operations are in flight, which is max_in_flight",
                      comm->assembly->settings.max_in_flight);

    op->timeout = call_timeout(opts, comm->op_timeout);
    op->request = request_new(opts, &comm->engine, &comm->bell, token);
    if (!op->request)
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a token");
    *op = *ledger_post(ledger, op, now);
    return BELAY_IN_PROGRESS;
}

static belay_status post_on_host(belay_comm *comm, const belay_opts *opts, posted_op *op,
                                 belay_token *token)
{
    engine_lock(&comm->engine);
    nanos now = clock_now();
    belay_status status = enter_in_ledger(comm, opts, op, now, token);
    /* Only if it is next in line: behind others, the pass would just keep the caller. */
    const posted_op *head = ledger_head(comm->assembly->ledger, QUEUE_HOST);
    if (status == BELAY_IN_PROGRESS && head->number == op->number)
        engine_pass(&comm->engine, now);
    engine_unlock(&comm->engine);
    engine_nudge(&comm->engine, now);
    return status;
}

static belay_status post_on_stream(belay_comm *comm, const belay_opts *opts, posted_op *op,
                                   belay_token *token)
{
    const assembly *parts = comm->assembly;
    if (parts->rank_without_gpu >= 0)
        return refuse(BELAY_ERR_INVALID,
                      "BELAY_ON_STREAM needs the option `device` at every rank; rank %d has none",
                      parts->gpu ? parts->rank_without_gpu : comm->rank);
    belay_status status = gpu_begin_post(parts->gpu, opts->stream);
    if (status != BELAY_OK)
        return status;

    engine_lock(&comm->engine);
    nanos now = clock_now();
    status = enter_in_ledger(comm, opts, op, now, token);
    if (status == BELAY_IN_PROGRESS)
        gpu_note_posted(parts->gpu, now);
    engine_unlock(&comm->engine);

    if (status == BELAY_IN_PROGRESS)
        gpu_launch(parts->gpu, op);
    else
        gpu_cancel_post(parts->gpu);
    return status;
}

static belay_status check_and_post(belay_comm *comm, posted_op *op, const belay_opts *given,
                                   belay_token *token)
{
    belay_opts opts;
    belay_status status = call_read_opts(given, BELAY_ON_STREAM, &opts);
    op->signature.on_stream = opts.flags & BELAY_ON_STREAM;
    if (status == BELAY_OK)
        status = check_buffers(op);
    if (status == BELAY_OK)
        status = comm_check_created(comm);
    if (status == BELAY_OK)
        status = comm_check_healthy(comm);
    if (status != BELAY_OK)
        return status;
    return (op->signature.on_stream ? post_on_stream : post_on_host)(comm, &opts, op, token);
}

static belay_status post(belay_comm *comm, posted_op *op, const belay_opts *opts,
                         belay_token *token)
{
    belay_token issued = 0;
    belay_status status = comm_enter(comm);
    if (status == BELAY_OK) {
        int before = thread_forbid_cancel();
        status = check_and_post(comm, op, opts, &issued);
        comm_leave(comm);
        thread_restore_cancel(before);
    }
    return call_return(status, issued, token);
}

belay_status belay_allreduce(belay_comm *comm, const void *send, void *recv, size_t count,
                             belay_dtype dtype, belay_redop op, const belay_opts *opts,
                             belay_token *token)
{
    belay_status status = check_reduction(dtype, op);
    if (status != BELAY_OK)
        return call_return(status, 0, token);

    op_signature signature = {
        .kind = OP_ALLREDUCE, .count = count, .dtype = (uint8_t)dtype, .redop = (uint8_t)op};
    return post(comm, &(posted_op){.signature = signature, .send = send, .recv = recv}, opts,
                token);
}

belay_status belay_barrier(belay_comm *comm, const belay_opts *opts, belay_token *token)
{
    return post(comm, &(posted_op){.signature.kind = OP_BARRIER}, opts, token);
}
