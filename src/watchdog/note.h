/* What watchdogs say to each other, as plain bytes. Any note may arrive twice, once by each rail,
 * and a repeat changes nothing. Any thread. */
#pragma once

#include "progress/ledger.h"

typedef enum note_kind {
    /* Lasting: they are said again on every new connection. */
    NOTE_VERDICT,  /* the first failure; rank is the one to blame, or -1 */
    NOTE_GOODBYE,  /* rank has left */
    NOTE_NICS,     /* which of rank's NICs are down */
    NOTE_HANDOVER, /* the sender is leaving, and wants a receipt for all that it has said */
    NOTE_RECEIPT,
    /* Passing: a timer repeats them, so they may be dropped. */
    NOTE_BEAT,
    NOTE_DOUBT,   /* someone misses rank, and asks for a sign of life by way of the others */
    NOTE_ALIVE,   /* rank's answer */
    NOTE_SURVEY,  /* a deadline has passed: who is furthest behind? */
    NOTE_COMPARE, /* the sender is stalled in this operation */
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
    uint64_t stage;
} standing;

typedef struct survey {
    standing last[COLLECTIVE_QUEUES];
    int64_t mute; /* the lowest rank that has not answered, or -1 */
} survey;

typedef struct verdict {
    int64_t cause;
    uint64_t spared; /* operations before this one may still finish */
    char message[FAILURE_MESSAGE_MAX];
} verdict;

typedef struct note {
    uint32_t kind;
    int32_t rank;
    uint64_t serial; /* the higher is the newer, among notes of one kind about one rank */
    union {
        verdict verdict;
        uint64_t finished;  /* goodbye: the first operation that did not end OK */
        uint64_t nics_down; /* a bit for each NIC of the card */
        int64_t doubter;
        survey survey;
        struct {
            uint64_t number;
            op_signature signature;
        } compare;
    };
} note;

#define NOTE_HEADER_BYTES offsetof(note, verdict)

/* How much of the struct travels; 0 for an unknown kind. */
size_t note_bytes(uint32_t kind);
/* Is every field in range, in a group of `size`? */
bool note_is_valid(const note *note, int size);

static inline bool note_is_lasting(const note *note)
{
    return note->kind < NOTE_BEAT;
}
