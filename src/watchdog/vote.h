/* Which of the ranks that differ is the odd one.
 *
 * A rank that finds a mismatch opens a vote on that collective. Each rank adds what it has posted
 * there, and passes on what is news. Once more than half agree, every rank that sees it blames the
 * same one. No I/O and no clock of its own. One thread. */
#pragma once

#include "progress/mismatch.h"
#include "watchdog/gossip.h"

/* How long a vote with no majority waits for ranks that have yet to post. */
#define VOTE_TIME (500 * MILLISECOND)

typedef struct vote {
    bool is_open;
    bool has_news;
    nanos opened_at;
    ballots cast;
    bool has_finding; /* this rank's own: the verdict if the ballots show no difference */
    mismatch finding;
} vote;

/* Only the first counts. */
void vote_take_finding(vote *vote, const mismatch *found, nanos now);
void vote_take_ballots(vote *vote, const ballots *cast, nanos now);
/* Votes, passes on and blames. Says by when it will have blamed; NANOS_NEVER if it knows of no
 * mismatch. */
nanos vote_judge(vote *vote, gossip *gossip, nanos now);
