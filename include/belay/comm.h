/* Communicators: create, abort, destroy, and learning of a failure. Include <belay.h>. */
#ifndef BELAY_COMM_H
#define BELAY_COMM_H

#include "config.h"
#include "token.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A handle stays safe to pass for the life of the process; once destroyed, it is stale. */
typedef struct belay_comm belay_comm;

/* config may be NULL, and may be freed on return. A new communicator can be aborted, destroyed and
 * given callbacks at once, and used when its token ends OK. Destroy it also if that token fails.
 * If the call is refused, *comm is NULL. */
belay_status belay_comm_create(const belay_config *config, belay_comm **comm,
                               const belay_opts *opts, belay_token *token);
/* Halts the communicator at once and tells the peers; it needs nothing from them. The token ends
 * OK when nothing of the communicator runs any more. reason may be NULL. */
belay_status belay_comm_abort(belay_comm *comm, const char *reason, const belay_opts *opts,
                              belay_token *token);
/* Lets posted work finish, says goodbye and frees. No peer needs to call it. Ends OK also for a
 * failed communicator. If its deadline passes first, the posted work is aborted. The token waits up
 * to 2 s for failure and rail callbacks that are due, other than one that has called destroy;
 * those that have not started by then never run. A graph's replays are not posted
 * work: wait for them first, since from now on they end at once and compute nothing. */
belay_status belay_comm_destroy(belay_comm *comm, const belay_opts *opts, belay_token *token);

/* Makes a child of the ranks that give the same color, which is 0 or more. They are ordered by key,
 * then by rank. Color -1 gives a NULL child. It is a collective of the parent: every rank calls it,
 * in the same place among its collectives.
 *
 * The child has the parent's options, but for those set on config, which may be NULL; its rank,
 * size, root and secret are ignored. The child is like one from create: it can be aborted and
 * destroyed at once, and needs a destroy also if the token fails. It may outlive the parent. */
belay_status belay_comm_split(belay_comm *comm, int color, int key, const belay_config *config,
                              belay_comm **child, const belay_opts *opts, belay_token *token);

/* Both are known as soon as create returns. A child's are known once its split has ended OK, and
 * may be BELAY_ERR_AGAIN before. BELAY_ERR_INVALID for NULL. */
int belay_comm_rank(const belay_comm *comm);
int belay_comm_size(const belay_comm *comm);
/* For epoll: readable once a token has ended or the communicator has failed. Read it (8 bytes),
 * then test. Belay closes it as destroy ends, so stop watching it before that call. Negative: a
 * belay_status. */
int belay_comm_fd(belay_comm *comm);

typedef struct belay_failure {
    belay_status cause;
    int rank;            /* the rank to blame, or -1 */
    uint64_t op;         /* this rank's first unfinished collective, counted from 0 */
    const char *message; /* one sentence for a person: who, on which host, during what */
} belay_failure;

typedef void (*belay_failure_fn)(belay_comm *comm, const belay_failure *failure, void *arg);

/* NULL while healthy; then constant for the life of the process. */
const belay_failure *belay_comm_failure(const belay_comm *comm);
/* If the communicator fails, or has failed, each function runs once, on the callback thread; never
 * after destroy has ended. An abort is a failure too. */
belay_status belay_comm_on_failure(belay_comm *comm, belay_failure_fn fn, void *arg);

typedef struct belay_comm_stats {
    size_t size;        /* set it to sizeof(belay_comm_stats) */
    uint64_t posted;    /* collectives accepted */
    uint64_t finished;  /* the first collective that has not ended OK, counted from 0 */
    uint64_t strangers; /* connections to this process that were dropped for want of the secret */
} belay_comm_stats;

/* Fills in a snapshot. */
belay_status belay_comm_get_stats(belay_comm *comm, belay_comm_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
