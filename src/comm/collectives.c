/* The operations of the API: each only names its arguments. */
#include "comm/post.h"

belay_status belay_allreduce(belay_comm *comm, const void *send, void *recv, size_t count,
                             belay_dtype dtype, belay_redop op, const belay_opts *opts,
                             belay_token *token)
{
    op_arguments given = {.kind = OP_ALLREDUCE,
                          .dtype = dtype,
                          .redop = op,
                          .count = count,
                          .send = send,
                          .recv = recv};
    return post_operation(comm, &given, opts, token);
}

belay_status belay_reduce(belay_comm *comm, const void *send, void *recv, size_t count,
                          belay_dtype dtype, belay_redop op, int root, const belay_opts *opts,
                          belay_token *token)
{
    op_arguments given = {.kind = OP_REDUCE,
                          .dtype = dtype,
                          .redop = op,
                          .root = root,
                          .count = count,
                          .send = send,
                          .recv = recv};
    return post_operation(comm, &given, opts, token);
}

belay_status belay_reduce_scatter(belay_comm *comm, const void *send, void *recv, size_t count,
                                  belay_dtype dtype, belay_redop op, const belay_opts *opts,
                                  belay_token *token)
{
    op_arguments given = {.kind = OP_REDUCE_SCATTER,
                          .dtype = dtype,
                          .redop = op,
                          .count = count,
                          .send = send,
                          .recv = recv};
    return post_operation(comm, &given, opts, token);
}

belay_status belay_allgather(belay_comm *comm, const void *send, void *recv, size_t count,
                             belay_dtype dtype, const belay_opts *opts, belay_token *token)
{
    op_arguments given = {
        .kind = OP_ALLGATHER, .dtype = dtype, .count = count, .send = send, .recv = recv};
    return post_operation(comm, &given, opts, token);
}

belay_status belay_gather(belay_comm *comm, const void *send, void *recv, size_t count,
                          belay_dtype dtype, int root, const belay_opts *opts, belay_token *token)
{
    op_arguments given = {.kind = OP_GATHER,
                          .dtype = dtype,
                          .root = root,
                          .count = count,
                          .send = send,
                          .recv = recv};
    return post_operation(comm, &given, opts, token);
}

belay_status belay_scatter(belay_comm *comm, const void *send, void *recv, size_t count,
                           belay_dtype dtype, int root, const belay_opts *opts, belay_token *token)
{
    op_arguments given = {.kind = OP_SCATTER,
                          .dtype = dtype,
                          .root = root,
                          .count = count,
                          .send = send,
                          .recv = recv};
    return post_operation(comm, &given, opts, token);
}

belay_status belay_broadcast(belay_comm *comm, const void *send, void *recv, size_t count,
                             belay_dtype dtype, int root, const belay_opts *opts,
                             belay_token *token)
{
    op_arguments given = {.kind = OP_BROADCAST,
                          .dtype = dtype,
                          .root = root,
                          .count = count,
                          .send = send,
                          .recv = recv};
    return post_operation(comm, &given, opts, token);
}

belay_status belay_alltoall(belay_comm *comm, const void *send, void *recv, size_t count,
                            belay_dtype dtype, const belay_opts *opts, belay_token *token)
{
    op_arguments given = {
        .kind = OP_ALLTOALL, .dtype = dtype, .count = count, .send = send, .recv = recv};
    return post_operation(comm, &given, opts, token);
}

belay_status belay_alltoallv(belay_comm *comm, const void *send, const size_t *send_counts,
                             const size_t *send_offsets, void *recv, const size_t *recv_counts,
                             const size_t *recv_offsets, belay_dtype dtype, const belay_opts *opts,
                             belay_token *token)
{
    op_arguments given = {.kind = OP_ALLTOALLV,
                          .dtype = dtype,
                          .send = send,
                          .recv = recv,
                          .send_segments = {send_counts, send_offsets},
                          .recv_segments = {recv_counts, recv_offsets}};
    return post_operation(comm, &given, opts, token);
}

belay_status belay_barrier(belay_comm *comm, const belay_opts *opts, belay_token *token)
{
    op_arguments given = {.kind = OP_BARRIER};
    return post_operation(comm, &given, opts, token);
}

belay_status belay_send(belay_comm *comm, const void *buffer, size_t count, belay_dtype dtype,
                        int peer, const belay_opts *opts, belay_token *token)
{
    op_arguments given = {
        .kind = OP_SEND, .dtype = dtype, .root = peer, .count = count, .send = buffer};
    return post_operation(comm, &given, opts, token);
}

belay_status belay_recv(belay_comm *comm, void *buffer, size_t count, belay_dtype dtype, int peer,
                        const belay_opts *opts, belay_token *token)
{
    op_arguments given = {
        .kind = OP_RECV, .dtype = dtype, .root = peer, .count = count, .recv = buffer};
    return post_operation(comm, &given, opts, token);
}
