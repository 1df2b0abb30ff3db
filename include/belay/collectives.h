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
    BELAY_DTYPE_MAX_ENUM = 0x7fffffff
} belay_dtype;

typedef enum belay_redop {
    BELAY_SUM,
    BELAY_PROD,
    BELAY_MAX,
    BELAY_MIN,
    BELAY_AVG, /* floating-point types only */
    BELAY_REDOP_MAX_ENUM = 0x7fffffff
} belay_redop;

/* Collectives match in posting order. The buffers belong to Belay until the token ends; after a
 * failed device token they come back in stream order, or when the abort token ends OK.
 *
 * BELAY_OK says that this rank's output is right; another rank may still fail the same operation.
 * After a failure the output is undefined. */

/* Combines count elements of every rank's send, in rank order, into every rank's recv. In place if
 * send == recv; any other overlap is refused. With count 0 the pointers may be NULL. */
belay_status belay_allreduce(belay_comm *comm, const void *send, void *recv, size_t count,
                             belay_dtype dtype, belay_redop op, const belay_opts *opts,
                             belay_token *token);
/* Ends once every rank has posted it or, with BELAY_ON_STREAM, has reached it on its stream. */
belay_status belay_barrier(belay_comm *comm, const belay_opts *opts, belay_token *token);

#ifdef __cplusplus
}
#endif

#endif
