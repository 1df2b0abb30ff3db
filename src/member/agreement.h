/* One rank's part in a communicator's agreements, as a state machine beside its detector: calls,
 * messages, evidence and the time go in; messages and decisions come out. No I/O and no clock of
 * its own, so a simulator can run thousands. One thread.
 *
 * Each decision is one instance of Paxos, over the tree of the ranks that are in the view (view.h):
 *
 *     REPORT up (promise, votes)   PROPOSAL down   ACCEPTANCE up   DECISION down
 *
 * The view is the ballot and its lowest rank the proposer, so there is no prepare message. A ballot
 * needs every rank of its view, in both phases. docs/recovery.md says why any two ballots that
 * propose share a rank, although the dead are not counted.
 *
 * That rests on *pledges*, which the owner provides. Two ranks may have pledged to each other. If
 * one then dies, is destroyed or calls port.leave, the other may be given proof of it, unless the
 * first has called port.disown for it before. A proof may be late or never come. It is never false.
 *
 * Messages may be delayed, repeated or reordered. They may be lost only if
 * agreement_note_connection follows at both ends, or the peer stays silent. End each batch of
 * inputs with the detector's tick and then this one's. */
#pragma once

#include "member/motion.h"
#include "util/clock.h"

typedef struct agreement agreement;
struct gossip;

/* None may call back into the agreement. */
typedef struct agreement_port {
    /* Over the detector's connections to that peer; lost if there is none. */
    void (*send)(void *arg, int peer, const void *message, size_t bytes);
    /* From its return on, that peer can get no proof about this rank, even if it dies at once. */
    void (*disown)(void *arg, int peer);
    /* This rank takes no more part: those that it has not disowned may be given proof. */
    void (*leave)(void *arg);
    void *arg;
} agreement_port;

typedef struct agreement_call {
    motion_topic topic;
    uint64_t flags;
    bool has_failed;
    uint32_t max_new;
    uint16_t joiners;          /* that wait at this rank */
    const belay_unique_id *id; /* of a root that this rank offers, or NULL */
    const int *exclude;        /* valid ranks */
    int exclude_count;
    nanos patience; /* from then on, ranks that have not called are late */
    nanos deadline;
} agreement_call;

/* `gossip` is the detector's, and outlives it. NULL if memory is short. */
agreement *agreement_new(struct gossip *gossip, const agreement_port *port, bool needs_quorum);
void agreement_free(agreement *self);

/* The longest message in a group of that size. */
size_t agreement_message_bytes(int size);
/* When a call that is made now stops waiting for the late. */
nanos agreement_patience(nanos now, nanos deadline);

/* One at a time: agreement_outcome is not BELAY_IN_PROGRESS. */
void agreement_start(agreement *self, const agreement_call *call);
/* The message is aligned to 8 bytes, and may have padding after it. False if it makes no sense. */
bool agreement_receive(agreement *self, int from, const void *message, size_t bytes, nanos now);
/* There is a new connection to the peer; what went by the old one may have been lost. */
void agreement_note_connection(agreement *self, int peer);
/* The peer's pledge has ended in order. */
void agreement_note_proof(agreement *self, int peer);
/* A peer has disowned this rank. */
void agreement_note_disowned(agreement *self);
/* Takes no more part. The pending call and all later ones end with that status. */
void agreement_quit(agreement *self, belay_status status);

/* Says by when to tick again. A tick from then on may judge: read every connection first. */
nanos agreement_tick(agreement *self, nanos now);

/* Of the last call: BELAY_IN_PROGRESS, BELAY_OK, or why this rank has quit: BELAY_ERR_EXCLUDED,
 * BELAY_ERR_NO_QUORUM, BELAY_ERR_TIMEOUT, BELAY_ERR_SYSTEM or what agreement_quit was given. */
belay_status agreement_outcome(const agreement *self);
/* BELAY_OK, or why this rank has quit, which it may do between calls too. */
belay_status agreement_standing(const agreement *self);
/* The last decision in which this rank goes on. Constant until the next call. */
const motion *agreement_decision(const agreement *self);
/* The ranks that the next decision will leave out at the least. */
const uint64_t *agreement_out(const agreement *self);
