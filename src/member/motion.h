/* What an agreement is about: the votes of some ranks added up, and in the end the decision. Plain
 * bytes, the same on the wire. Pure functions. */
#pragma once

#include <belay.h>

#include "member/rank_bits.h"

#define SPONSORS_MAX 64

/* Bits, so that a sum shows whether all ranks made the same call. */
typedef enum motion_topic {
    TOPIC_AGREE = 1,
    TOPIC_SHRINK = 2,
    TOPIC_GROW = 4,
    TOPIC_COMMIT = 8 /* has every rank built the new communicator? */
} motion_topic;

typedef struct votes {
    uint64_t flags;   /* ANDed */
    uint32_t topics;  /* ORed */
    uint32_t failed;  /* ORed */
    uint32_t max_new; /* the least */
    uint32_t joiners; /* summed */
    /* The rank at which each of the first joiners waits, in rank order. */
    uint16_t sponsors[SPONSORS_MAX];
    /* The lowest rank that offers a root for a new communicator, or -1; and that root. */
    int64_t host;
    belay_unique_id id;
} votes;

typedef enum loss_reason {
    LOSS_GONE,
    LOSS_SILENT,
    LOSS_LATE,
    LOSS_BARRED, /* a caller excluded it */
    LOSS_REASONS
} loss_reason;

typedef struct motion {
    votes votes;
    /* A set of ranks for each reason. A decision has all that the communicator has ever lost, each
     * for one reason. A sum of votes has the late, and as gone those with first-hand proof. */
    uint64_t lost[];
} motion;

size_t motion_bytes(int size);
/* No votes and no losses. */
void motion_clear(motion *sum, int size);
void motion_add(motion *sum, const motion *other, int size);
/* Is every field in range? */
bool motion_is_valid(const motion *given, int size);

/* LOSS_REASONS if the rank goes on. */
loss_reason motion_loss(const motion *decided, int size, int rank);
/* Adds the ranks that are lost for any reason to the set. True if it has grown. */
bool motion_list_losses(const motion *decided, int size, uint64_t *set);

static inline uint64_t *motion_set(const motion *of, int size, loss_reason reason)
{
    return (uint64_t *)of->lost + (size_t)reason * bits_words(size);
}

/* Are the ranks outside `absent` a majority of those outside `uncounted`, or half of them with the
 * lowest? `absent` covers `uncounted`. */
bool quorum_is_met(const uint64_t *absent, const uint64_t *uncounted, int size);
