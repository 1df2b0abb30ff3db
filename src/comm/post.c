#include "comm/post.h"

#include <stdlib.h>

#include "comm/assembly.h"
#include "comm/batch.h"
#include "comm/call.h"
#include "comm/group.h"
#include "comm/window_arguments.h"
#include "util/refusal.h"
#include "util/thread.h"

belay_status post_check_comm(const belay_comm *comm, bool on_stream)
{
    belay_status status = comm_check_healthy(comm);
    if (status != BELAY_OK)
        return status;

    const assembly *parts = comm->assembly;
    if (on_stream && parts->rank_without_gpu >= 0)
        return refuse(BELAY_ERR_INVALID,
                      "BELAY_ON_STREAM needs the option `device` at every rank; rank %d has none",
                      parts->gpu ? parts->rank_without_gpu : comm->rank);
    return BELAY_OK;
}

static belay_status post_alone(belay_comm *comm, const posted_op *op)
{
    const posted_op *entered;
    batch only = {.comm = comm,
                  .ops = op,
                  .count = 1,
                  .device_ops = op,
                  .device_count = op->signature.on_stream,
                  .entered = &entered};
    return batch_post(&only, 1);
}

static belay_status issue(belay_comm *comm, posted_op *op, const belay_opts *opts, group *open,
                          belay_token *token)
{
    belay_status status = post_check_comm(comm, op->signature.on_stream);
    if (status != BELAY_OK)
        return status;

    op->request = request_new(opts, &comm->engine, &comm->bell, token);
    if (!op->request)
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a token");

    op->timeout = call_timeout(opts, open ? 0 : comm->op_timeout);
    status = open ? group_keep(open, comm, op) : post_alone(comm, op);
    if (status != BELAY_OK)
        request_withdraw(op->request);
    return status;
}

static belay_status check_and_issue(belay_comm *comm, const op_arguments *given,
                                    const belay_opts *given_opts, group *open, belay_token *token)
{
    belay_opts opts;
    posted_op op;
    belay_status status = call_read_opts(
        given_opts, BELAY_ON_STREAM | BELAY_SCALAR_ON_DEVICE | BELAY_AVG_WRAPS, &opts);
    /* Until then, a split's child does not know its rank and size. */
    if (status == BELAY_OK)
        status = comm_check_created(comm);
    if (status == BELAY_OK)
        status = given->window ? window_arguments_check(given, &opts, &op)
                               : arguments_check(given, &opts, comm->rank, comm->size, &op);
    if (status != BELAY_OK)
        return status;

    status = issue(comm, &op, &opts, open, token);
    if (status != BELAY_OK)
        free(op.extents);
    return status;
}

static belay_status post(belay_comm *comm, const op_arguments *given, const belay_opts *opts,
                         group *open, belay_token *token)
{
    belay_token issued = 0;
    bool lacks_window = given->kind >= OP_PUT && !given->window;
    belay_status status =
        lacks_window ? refuse(BELAY_ERR_INVALID, "window is NULL") : comm_enter(comm);
    if (status == BELAY_OK && !lacks_window) {
        int before = thread_forbid_cancel();
        status = check_and_issue(comm, given, opts, open, token ? &issued : NULL);
        comm_leave(comm);
        thread_restore_cancel(before);
    }
    if (status != BELAY_OK && open)
        group_spoil(open, status);
    return call_return(status == BELAY_OK ? BELAY_IN_PROGRESS : status, issued, token);
}

belay_status post_operation(belay_comm *comm, const op_arguments *given, const belay_opts *opts,
                            belay_token *token)
{
    return post(comm, given, opts, group_of_this_thread(), token);
}

belay_status post_host_allgather(belay_comm *comm, op_errand errand, const void *send, void *recv,
                                 size_t bytes, const belay_opts *opts, belay_token *token)
{
    op_arguments given = {.kind = OP_ALLGATHER,
                          .dtype = BELAY_U8,
                          .redop = (belay_redop)errand,
                          .count = bytes,
                          .send = send,
                          .recv = recv};
    return post(comm, &given, opts, NULL, token);
}
