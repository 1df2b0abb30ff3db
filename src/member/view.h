/* Whom one rank has given up on. A view only grows, and ranks merge the views that they hear of, so
 * of two views that one rank has held, the one with more ranks out is the later.
 *
 * Nothing here has to be true for agreement to be safe: a wrong suspicion only costs a rank. No I/O
 * and no clock of its own. One thread. */
#pragma once

#include "member/rank_bits.h"
#include "watchdog/gossip.h"

typedef enum view_set {
    VIEW_OUT,
    VIEW_GONE,   /* of those, the ones that seem to have died or left */
    VIEW_BARRED, /* and the ones that a caller has excluded */
    VIEW_SETS
} view_set;

typedef struct view {
    size_t words;
    uint64_t *sets; /* VIEW_SETS of them, in a row */
    bool has_news;
} view;

static inline uint64_t *view_ranks(const view *seen, view_set set)
{
    return seen->sets + (size_t)set * seen->words;
}

static inline bool view_is_out(const view *seen, int rank)
{
    return bits_has(seen->sets, rank);
}

/* With VIEW_OUT as the reason, for a silent rank. One that is out already keeps its reason. */
void view_put_out(view *seen, int rank, view_set reason);
void view_merge(view *seen, const uint64_t *sets);
/* Are the sets of another's view in range? */
bool view_is_valid(const uint64_t *sets, int size);

typedef struct view_review {
    nanos next; /* when to review again */
    /* BELAY_OK; or this rank is the one to go: BELAY_ERR_NO_QUORUM if it hears nobody, and
     * BELAY_ERR_EXCLUDED if it is the higher of two that are cut apart. */
    belay_status standing;
} view_review;

/* Puts out the detector's contacts that are gone or silent. It goes on after the detector's one
 * verdict, by the same evidence. */
view_review view_review_contacts(view *seen, gossip *gossip, bool may_go_alone, nanos now);
