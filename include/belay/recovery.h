/* Going on without a rank, and taking in a new one. Include <belay.h>.
 *
 * Agree, shrink and grow each reach one decision, which is the same at every rank that learns it,
 * whoever dies meanwhile. Every rank makes these calls in the same order, one at a time: a second
 * is refused with BELAY_ERR_AGAIN until the first has ended. They are independent of the
 * communicator's other operations, and work on a failed or aborted one until it is destroyed.
 *
 * A decision leaves out the ranks that are dead, silent or late, and a rank that is left out stays
 * out. A rank is late if it has not called when the deadline of another's call is near: a quarter
 * of that call's timeout before it, and at most 2 s. Besides BELAY_OK, a token can give:
 *
 *   BELAY_ERR_EXCLUDED   The others went on without this rank. It may destroy, and join again.
 *   BELAY_ERR_NO_QUORUM  This rank reaches too few others. They may be going on without it.
 *   BELAY_ERR_TIMEOUT    No decision was known here by the deadline. The others may have one.
 *   BELAY_ERR_MISMATCH   The ranks did not all make the same call. All of them may call again.
 *
 * After one of the first three, every later call on that communicator gives the same, except that
 * NO_QUORUM turns into EXCLUDED if this rank then hears that the others went on.
 *
 * A quorum is a majority, or exactly half with the lowest rank. Ranks that are proved to have died
 * or left are not counted. With the option quorum=none, any number of ranks go on. */
#ifndef BELAY_RECOVERY_H
#define BELAY_RECOVERY_H

#include "comm.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct belay_agreement {
    uint64_t flags; /* the AND of the votes of all ranks that go on */
    int failed;     /* nonzero: the communicator has failed; shrink next */
    int joiners;    /* processes waiting to be admitted */
} belay_agreement;

/* Every rank whose token ends OK gets the same result, whoever dies meanwhile. *result is written
 * just before that, and must stay valid until the token ends. The default timeout is op_timeout. */
belay_status belay_comm_agree(belay_comm *comm, uint64_t vote, belay_agreement *result,
                              const belay_opts *opts, belay_token *token);

/* Makes a communicator of the ranks that go on, in their old order and with the same options. It
 * leaves out the dead, the silent, the late, and those that any caller excludes; a rank may exclude
 * itself. Leaving a rank out fails `comm`. The default timeout is init_timeout.
 *
 * *survivors is like a communicator from create: it can be aborted and destroyed at once, and needs
 * a destroy also if the token fails. If a rank is lost while it is being built, the ranks decide
 * again within the same call. `comm` still needs destroying, which waits for this call. */
belay_status belay_comm_shrink(belay_comm *comm, const int *exclude, int n_exclude,
                               belay_comm **survivors, const belay_opts *opts, belay_token *token);

/* As shrink, and admits up to max_new waiting processes, ranked after the old members. The smallest
 * max_new of any rank holds. It waits for no joiner: if there is none, or one dies on the way in,
 * the token ends OK without it. */
belay_status belay_comm_grow(belay_comm *comm, int max_new, belay_comm **grown,
                             const belay_opts *opts, belay_token *token);

/* Waits, for init_timeout, to be admitted by a running job's grow. The option `root` lists members,
 * as "host:port,host:port", and any live one serves; so do those in the file that the option
 * `members_file` names. The options `secret` and `name` must be the job's; `rank` and `size` are
 * ignored. Otherwise it is like belay_comm_create. */
belay_status belay_comm_join(const belay_config *config, belay_comm **comm, const belay_opts *opts,
                             belay_token *token);

/* Nonzero if the option `join` is on, which tells a program that it replaces a lost rank. config
 * may be NULL.
 *
 *     (belay_should_join(config) ? belay_comm_join : belay_comm_create)(config, &comm, NULL, &t);
 *
 * `belay run --respawn` gives every process BELAY_ROOT, BELAY_SECRET and a BELAY_MEMBERS_FILE, and
 * a replacement also BELAY_JOIN=1. Each member keeps the job's addresses in its file, so a
 * replacement finds the job also when the first root has died. */
int belay_should_join(const belay_config *config);

/* A member's rank at create or split, kept through shrink and grow. A joiner takes the lowest
 * vacant slot. Negative: a belay_status. */
int belay_comm_slot(const belay_comm *comm, int rank);

#define BELAY_ALL_RANKS (-1)
/* Room for any list of addresses. */
#define BELAY_ADDRESSES_MAX 1024

/* Writes where a member, or BELAY_ALL_RANKS, listens for joiners, in the form of a joiner's `root`.
 * A member keeps its address through shrink and grow. A list has as many as fit in the room above.
 */
belay_status belay_comm_address(belay_comm *comm, int rank, char *text, size_t capacity);

/* A rank that the shrink or grow which made a communicator left out. */
typedef struct belay_loss {
    size_t size; /* set it to sizeof(belay_loss) */
    int rank;    /* in the communicator that was shrunk */
    int slot;
    /* BELAY_ERR_PEER_DEAD: it died or left. BELAY_ERR_PEER_SILENT: it hung or was cut off.
     * BELAY_ERR_TIMEOUT: it was late. BELAY_ERR_EXCLUDED: a caller excluded it. */
    belay_status cause;
    char message[200]; /* "rank 2 (node7, pid 812) died or left" */
} belay_loss;

/* How many were left out; 0 after create or split. Negative: a belay_status. */
int belay_comm_loss_count(belay_comm *comm);
/* Losses are in rank order, and the same at every rank, joiners included. */
belay_status belay_comm_get_loss(belay_comm *comm, int index, belay_loss *loss);

#ifdef __cplusplus
}
#endif

#endif
