/* What watchdogs say to each other, as plain bytes. Any note may arrive twice, once by each rail,
 * and a repeat changes nothing. Any thread. */
#pragma once

#include "link/roster.h"
#include "progress/ledger.h"
#include "watchdog/rider.h"

typedef enum note_kind {
    /* Lasting: they are said again on every new connection. */
    NOTE_VERDICT,      /* the first failure; rank is the one to blame, or -1 */
    NOTE_GOODBYE,      /* rank has left */
    NOTE_LONG_GOODBYE, /* the same, of a rank that has sent or received */
    NOTE_NICS,         /* which of rank's NICs are down */
    NOTE_HANDOVER,     /* the sender is leaving, and wants a receipt for all that it has said */
    NOTE_RECEIPT,
    NOTE_RIDER, /* a message of the rider's */
    NOTE_LONG_RIDER,
    /* Passing: a timer repeats them, so they may be dropped. */
    NOTE_BEAT,
    NOTE_DOUBT,   /* someone misses rank, and asks for a sign of life by way of the others */
    NOTE_ALIVE,   /* rank's answer */
    NOTE_SURVEY,  /* a deadline has passed: who is furthest behind? */
    NOTE_COMPARE, /* the sender is stalled in this operation */
    NOTE_INQUIRY, /* a send or receive of rank's is overdue: how far is the other end? */
    NOTE_REPLY,   /* to rank's inquiry */
    NOTE_BALLOTS, /* a mismatch is found: what has each rank posted? */
    NOTE_KINDS
} note_kind;

/* From the furthest behind. */
typedef enum standing_stage {
    STANDING_UNPOSTED,
    STANDING_BEHIND_STREAM,
    STANDING_RUNNING
} standing_stage;

/* Where one rank is in one queue. */
typedef struct standing {
    uint64_t number;
    op_signature signature; /* zero if it is not posted */
    int32_t rank;
    int32_t waiting_for; /* or -1 */
    uint32_t stage;
    uint32_t copy;
    uint64_t copies;
} standing;

typedef struct survey {
    standing last[COLLECTIVE_QUEUES];
    int64_t mute; /* the lowest rank that has not answered, or -1 */
} survey;

/* The ranks, a bit each, that have posted one thing. */
typedef struct camp {
    uint64_t ranks;
    op_signature posted;
} camp;

#define CAMPS_MAX 4

typedef struct ballots {
    uint64_t number;       /* the low half of the collective's */
    camp camps[CAMPS_MAX]; /* those without ranks come last */
} ballots;

typedef struct verdict {
    int64_t cause;
    uint64_t spared; /* operations before this one may still finish */
    char message[FAILURE_MESSAGE_MAX];
} verdict;

/* For each queue of sends or receives, the low half of a count. */
typedef struct tally {
    uint32_t counts[4 * RANKS_MAX];
} tally;

static inline int tally_place(bool on_stream, op_kind kind, int peer)
{
    return ledger_transfer_queue(on_stream, kind, peer) - QUEUE_FIRST_TRANSFER;
}

/* `rank` has posted the transfer. Does its peer's tally, which is NULL if it is all zero, count the
 * one that matches it? */
static inline bool tally_counts_match(const tally *theirs, const op_signature *transfer, int rank)
{
    if (!theirs)
        return false;
    op_kind opposite = transfer->kind == OP_SEND ? OP_RECV : OP_SEND;
    uint32_t count = theirs->counts[tally_place(transfer->on_stream, opposite, rank)];
    return (int32_t)(count - transfer->number) > 0;
}

/* Where the send or receive that matches an overdue one stands. */
typedef enum match_state {
    MATCH_UNKNOWN,
    MATCH_UNPOSTED,
    MATCH_BEHIND_STREAM,
    MATCH_UNDER_WAY,
    MATCH_ENDED
} match_state;

typedef struct note {
    uint32_t kind;
    int32_t rank;
    uint64_t serial; /* the higher is the newer, among notes of one kind about one rank */
    union {
        verdict verdict;
        struct {
            uint64_t finished; /* goodbye: the first collective that did not end OK */
            tally transfers;   /* long goodbye: how many ended OK */
        };
        op_signature inquiry;
        uint64_t reply;     /* a match_state */
        uint64_t nics_down; /* a bit for each NIC of the card */
        int64_t doubter;
        survey survey;
        ballots ballots;
        uint64_t rider[RIDER_BYTES / sizeof(uint64_t)];
        struct {
            uint64_t number;
            op_signature signature;
        } compare;
    };
} note;

#define NOTE_HEADER_BYTES offsetof(struct note, verdict)
#define SHORT_RIDER_BYTES 80

/* transfers may be NULL. */
note note_goodbye(int rank, uint64_t finished, const tally *transfers);
/* How much of the struct travels; 0 for an unknown kind. */
size_t note_bytes(uint32_t kind);
/* Is every field in range, in a group of `size`? */
bool note_is_valid(const note *note, int size);

static inline bool note_is_lasting(const note *note)
{
    return note->kind < NOTE_BEAT;
}
