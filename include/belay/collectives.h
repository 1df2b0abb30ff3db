/* The operations. Include <belay.h>. */
#ifndef BELAY_COLLECTIVES_H
#define BELAY_COLLECTIVES_H

#include "comm.h"
#include "token.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum belay_dtype {
    BELAY_I8,
    BELAY_U8,
    BELAY_I32,
    BELAY_U32,
    BELAY_I64,
    BELAY_U64,
    BELAY_F16,
    BELAY_F32,
    BELAY_F64,
    BELAY_BF16,
    BELAY_F8E4M3,
    BELAY_F8E5M2,
    BELAY_DTYPE_MAX_ENUM = 0x7fffffff
} belay_dtype;

typedef enum belay_redop {
    BELAY_SUM,
    BELAY_PROD,
    BELAY_MAX,
    BELAY_MIN,
    BELAY_AVG,
    BELAY_PREMUL_SUM, /* each rank's input is first multiplied by its opts.scalar */
    BELAY_REDOP_MAX_ENUM = 0x7fffffff
} belay_redop;

/* Collectives match in posting order. The buffers belong to Belay until the token ends; after a
 * failed device token they come back in stream order, or when the abort token ends OK.
 *
 * BELAY_OK says that this rank's output is right; another rank may still fail the same operation.
 * After a failure the output is undefined. */

/* Counts are in elements. A buffer whose count is 0, or that this rank does not use, may be NULL.
 * Below, n is the number of ranks, and a segment is count elements. Buffers may overlap only in the
 * in-place form. With BELAY_ON_STREAM on a stream that is being captured, the token ends at once,
 * and each replay has a deadline of its own and fails through the communicator. */

/* Combines every rank's send into every rank's recv. In place: send == recv. */
belay_status belay_allreduce(belay_comm *comm, const void *send, void *recv, size_t count,
                             belay_dtype dtype, belay_redop op, const belay_opts *opts,
                             belay_token *token);
/* The same, into root's recv only. In place: send == recv. */
belay_status belay_reduce(belay_comm *comm, const void *send, void *recv, size_t count,
                          belay_dtype dtype, belay_redop op, int root, const belay_opts *opts,
                          belay_token *token);
/* send has n segments; rank r gets the combination of every rank's segment r. In place: recv is
 * this rank's segment of send. */
belay_status belay_reduce_scatter(belay_comm *comm, const void *send, void *recv, size_t count,
                                  belay_dtype dtype, belay_redop op, const belay_opts *opts,
                                  belay_token *token);
/* Segment r of every rank's recv becomes rank r's send. In place: send is this rank's segment of
 * recv. */
belay_status belay_allgather(belay_comm *comm, const void *send, void *recv, size_t count,
                             belay_dtype dtype, const belay_opts *opts, belay_token *token);
/* The same, into root's recv only. */
belay_status belay_gather(belay_comm *comm, const void *send, void *recv, size_t count,
                          belay_dtype dtype, int root, const belay_opts *opts, belay_token *token);
/* Rank r gets segment r of root's send. In place: root's recv is its own segment of send. */
belay_status belay_scatter(belay_comm *comm, const void *send, void *recv, size_t count,
                           belay_dtype dtype, int root, const belay_opts *opts, belay_token *token);
/* Every rank's recv becomes root's send. In place: send == recv. */
belay_status belay_broadcast(belay_comm *comm, const void *send, void *recv, size_t count,
                             belay_dtype dtype, int root, const belay_opts *opts,
                             belay_token *token);
/* Segment r of send goes to rank r, and segment r of recv comes from it. In place: send == recv. */
belay_status belay_alltoall(belay_comm *comm, const void *send, void *recv, size_t count,
                            belay_dtype dtype, const belay_opts *opts, belay_token *token);
/* The same with a count and an offset, in elements, for each rank. The four arrays are host memory,
 * and are copied at once. In place: send == recv, with equal counts and offsets. */
belay_status belay_alltoallv(belay_comm *comm, const void *send, const size_t *send_counts,
                             const size_t *send_offsets, void *recv, const size_t *recv_counts,
                             const size_t *recv_offsets, belay_dtype dtype, const belay_opts *opts,
                             belay_token *token);
/* Ends once every rank has posted it or, with BELAY_ON_STREAM, has reached it on its stream. */
belay_status belay_barrier(belay_comm *comm, const belay_opts *opts, belay_token *token);

/* Sends and receives match first in, first out for each pair of ranks: host with host, and stream
 * with stream. They must agree on the number of bytes. The peer may be this rank. A send's OK means
 * that its buffer is free, not that it was received. */
belay_status belay_send(belay_comm *comm, const void *buffer, size_t count, belay_dtype dtype,
                        int peer, const belay_opts *opts, belay_token *token);
belay_status belay_recv(belay_comm *comm, void *buffer, size_t count, belay_dtype dtype, int peer,
                        const belay_opts *opts, belay_token *token);

/* Until the matching end, this thread's operations are checked, given their tokens and kept. Groups
 * nest and may span communicators. The outermost end posts all or nothing, with one kernel for each
 * communicator, in which sends and receives run side by side. Its token ends once all of theirs
 * have, with the first error among them; an empty group's ends OK. An inner end posts nothing, and
 * its token stands for the operations since its own begin. An end's timeout_ms goes to those of its
 * operations that have none yet.
 *
 * An end always closes its group. It is refused if a call in the group was, if a communicator has
 * failed or is destroyed, or if there is no room: BELAY_ERR_AGAIN, or BELAY_ERR_INVALID for more
 * than max_in_flight. The tokens of the kept operations then end with that error, and their on_done
 * runs. If the thread exits first, they end with BELAY_ERR_INVALID. Until the end their deadlines
 * do not run, and this thread's belay_wait for one of them is refused. */
belay_status belay_group_begin(void);
belay_status belay_group_end(const belay_opts *opts, belay_token *token);

#ifdef __cplusplus
}
#endif

#endif
