/* How the ranks of a communicator relate to those of the one that it was shrunk or grown from.
 * Plain bytes, the same on the wire. Pure functions. */
#pragma once

#include "link/roster.h"
#include "member/motion.h"

typedef struct lost_rank {
    char host[64];
    int32_t pid;
    uint8_t rank;
    uint8_t slot;
    uint16_t reason; /* a loss_reason */
} lost_rank;

typedef struct membership {
    int32_t size;
    int32_t old_count;        /* the ranks from this one on have just joined */
    uint8_t slots[RANKS_MAX]; /* by rank */
    /* By rank: its rank in the parent; for a joiner, that of the rank at which it waits. */
    uint8_t origins[RANKS_MAX];
    int32_t loss_count;
    lost_rank losses[RANKS_MAX];
} membership;

/* What a member tells a joiner that it has been picked. */
typedef struct invitation {
    int64_t rank;
    nanos timeout;
    belay_unique_id id;
    membership group;
} invitation;

/* The group that a decision of the parent's makes. */
void membership_derive(const roster *parent, const uint8_t *parent_slots, const motion *decided,
                       membership *group);
/* False if it is malformed. */
bool invitation_read(const void *data, size_t bytes, invitation *read);
