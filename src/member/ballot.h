/* The state that the two halves of the agreement share: agreement.c, which keeps the view and takes
 * what comes in, and ballot.c, which runs the rounds of one view. One thread. */
#pragma once

#include "member/agreement.h"
#include "member/tree.h"
#include "member/view.h"

typedef enum message_kind {
    MESSAGE_VIEW,
    MESSAGE_REPORT,   /* with a sum of votes, and then the accepted motion if there is one */
    MESSAGE_PROPOSAL, /* with a motion */
    MESSAGE_ACCEPTANCE,
    MESSAGE_DECISION, /* with a motion */
    MESSAGE_RESIGNATION,
    MESSAGE_DISSOLUTION, /* a resignation, because its view has no quorum */
    MESSAGE_KINDS
} message_kind;

/* What any rank may declare for the rest of an instance. */
enum {
    MOOD_WARY = 1, /* disown those who are out */
    MOOD_FEW = 2   /* the proposer has missed a quorum */
};

/* What a report says of all the ranks that it speaks for. */
typedef struct report_summary {
    uint32_t accepted_in; /* the latest ballot in which one has accepted a motion, or 0 */
    uint16_t are_wary;
    uint16_t is_urgent; /* one has run out of patience */
} report_summary;

typedef struct message {
    uint32_t kind;
    uint32_t moods;
    uint64_t instance;
    uint64_t serial;  /* the higher is the newer, from one sender */
    uint64_t hurries; /* how often in this instance the late have been asked to show themselves */
    nanos hurry_wait; /* how long a rank gets to answer that */
    report_summary summary;
    uint64_t view[]; /* the sender's; any motions follow */
} message;

typedef struct branch {
    message *report; /* made on first use */
    bool has_reported;
    bool has_accepted;
    bool needs_proposal;
} branch;

/* Starts afresh with each view and each instance. */
typedef struct ballot {
    uint32_t number; /* one more than the ranks that are out */
    tree_place place;
    branch branches[TREE_CHILDREN_MAX];
    bool needs_report;
    bool needs_acceptance;
    nanos gives_up_at; /* waiting for proofs; or 0 */
} ballot;

/* Starts afresh with each instance. */
typedef struct instance_state {
    uint32_t moods;
    uint32_t accepted_in;
    bool is_urgent;
    uint64_t hurries;
    nanos hurry_wait;
    nanos hurry_ends_at;
    nanos answers_due_at; /* 0: from the next tick on */
    nanos doomed_at;      /* when it quits for want of a quorum; or 0 */
} instance_state;

struct agreement {
    gossip *gossip;
    agreement_port port;
    int rank;
    int size;
    bool needs_quorum;
    bool is_used; /* until then it only watches, and says nothing */
    belay_status standing;
    belay_status outcome;
    nanos patience;
    nanos deadline;

    view view;
    uint64_t *proved; /* first-hand */
    uint64_t *disowned;
    uint64_t *answered; /* the last hurry */
    uint64_t *scratch;  /* two sets */

    uint64_t instance;
    instance_state current;
    ballot ballot;
    motion *own;
    motion *accepted;
    motion *decision; /* of the instance before */
    message *draft;
    uint64_t serial;
};

#define ALL_CONTACTS (-1)

static inline size_t message_bytes(int size, int motions)
{
    return sizeof(message) + VIEW_SETS * bits_words(size) * sizeof(uint64_t) +
           (size_t)motions * motion_bytes(size);
}

static inline motion *message_motion(const message *of, int size, int index)
{
    return (motion *)((char *)of + message_bytes(size, index));
}

static inline int message_motion_count(const message *of)
{
    if (of->kind == MESSAGE_REPORT)
        return of->summary.accepted_in ? 2 : 1;
    return of->kind == MESSAGE_PROPOSAL || of->kind == MESSAGE_DECISION;
}

/* To a peer or ALL_CONTACTS. `body` is the motion of a proposal, or NULL. */
void ballot_send(agreement *self, int to, message_kind kind, const motion *body);
void ballot_send_decision(agreement *self, int to, uint64_t instance, const motion *decided);

/* Opens the ballot of the present view, unless it is open. */
void ballot_follow_view(agreement *self);
/* A report, proposal or acceptance of this instance, from a rank with the same view. */
void ballot_take(agreement *self, int from, const message *heard);
/* Says again what the peer may have missed. */
void ballot_repeat(agreement *self, int peer);
/* Sends what is due, and at the top proposes and decides. Says when to call again. */
nanos ballot_advance(agreement *self, nanos now);
/* Passes on the decision of that instance, and moves on to the next or quits. */
void ballot_conclude(agreement *self, int from, uint64_t instance, const motion *decided);
/* agreement_quit, with the kind of message that tells of it. */
void ballot_resign(agreement *self, belay_status status, message_kind kind);
