/* What a rank and the root say to each other. Plain bytes, the same in memory and on the wire. */
#pragma once

#include "abort/abort.h"
#include "link/roster.h"

/* How long a failed create is remembered for the ranks that have not arrived yet. */
#define FAILURE_LINGER (5 * SECOND)

#define OFFER_BYTES_MAX sizeof(rank_card)

typedef enum note_kind {
    /* From a rank. */
    NOTE_JOIN,       /* join_note */
    NOTE_OFFER,      /* its bytes for the next meeting */
    NOTE_LAST_OFFER, /* the same, for the last */
    NOTE_QUERY,      /* its deadline is near: keep it told of the attendance */
    NOTE_HERE,       /* answers a roll call */

    /* From either. */
    NOTE_FAILURE, /* failure_note */

    /* From the root. */
    NOTE_SEATED,     /* int32_t: the rank whose process serves the root, or -1; may be repeated */
    NOTE_RESULT,     /* every rank's offer, in rank order */
    NOTE_ROLL_CALL,  /* finds the ranks that hang */
    NOTE_ATTENDANCE, /* attendance */
    NOTE_ADJOURNED,  /* the failure needs no more telling */
    NOTE_CALL_AGAIN, /* this root closes; rank 0 will open the next */

    NOTE_CENSUS, /* empty from a rank; the root answers once, with the attendance */

    /* From a lobby to a joiner. It also calls the roll, with its peer_timeout, refuses with a
     * failure, and takes back an invitation with NOTE_CALL_AGAIN. */
    NOTE_INVITATION,
    NOTE_ADMITTED
} note_kind;

typedef struct join_note {
    uint64_t process; /* random, since a pid means nothing on another host */
    int32_t rank;
    int32_t size;
    int32_t pid;
    uint32_t serves_root;
    char host[64];
} join_note;

typedef struct failure_note {
    int32_t cause;
    int32_t rank;
    char message[FAILURE_MESSAGE_MAX];
} failure_note;

/* Bits 1 << rank. */
typedef uint64_t rank_set;

typedef struct attendance {
    rank_set absent;   /* never joined */
    rank_set silent;   /* did not answer the roll call */
    rank_set behind;   /* have not come to the current meeting */
    uint64_t refusals; /* callers that the root turned away for their secret or wire version */
} attendance;

static inline rank_set rank_set_of(int rank)
{
    return (rank_set)1 << rank;
}

/* Ranks 0 to size - 1; size is at least 1. */
static inline rank_set rank_set_all(int size)
{
    return ~(rank_set)0 >> (64 - size);
}

/* False if it is malformed. */
bool note_read_failure(const void *data, size_t bytes, failure_note *failure);
bool note_read_join(const void *data, size_t bytes, join_note *join);

/* Says who kept `rank` waiting: "ranks 2-3, 5 never arrived". Returns the rank to blame, or -1. */
int attendance_explain(const attendance *seen, int rank, char *text, size_t capacity);
