/* How the host runs one operation: how the buffer is cut, and in what order the steps of its rounds
 * follow one another. Pure functions.
 *
 * Up to PLAN_LANES rounds are in flight. The lanes take turns: in its turn a lane receives what the
 * peers sent in its last turn, and sends at most one chunk to each. A round's last step, which only
 * receives, shares a turn with the first step of the lane's next round, which only sends.
 *
 * Every rank takes the same turns in the same order, so chunks are wanted in the order in which
 * they were sent. Nor can the ranks deadlock. Take the one that is furthest behind: all that it
 * needs was sent in an earlier turn, which everyone has finished, and its peers can only be holding
 * what it sent in the last PLAN_LANES turns, which is less than a link's depth. In an alltoallv a
 * rank may have fewer rounds than another; it only leaves out turns in which it has nothing to do.
 */
#pragma once

#include <stdbool.h>

#include "coll/schedule.h"

#define PLAN_LANES 4
/* An output of this size will have left the cache before it is read. */
#define PLAN_STREAMING_BYTES ((size_t)8 << 20)

typedef struct plan {
    size_t round_bytes; /* of each round but the last */
    size_t rounds;      /* at least 1 */
    uint32_t parts;
    uint32_t last_step;
} plan;

/* Starts at zero. */
typedef struct plan_place {
    size_t round;
    uint32_t step;
} plan_place;

typedef struct plan_span {
    size_t offset;
    size_t bytes;
} plan_span;

/* `bytes` is the longest segment. No piece is larger than `best`, and no message or scratch area
 * larger than `most`, which is at least 64 bytes for each cell. */
plan plan_make(const schedule *steps, size_t bytes, size_t best, size_t most);
/* The size of a cell in that round, for segments of `bytes`: a multiple of 64. */
size_t plan_cell(const plan *cut, size_t bytes, size_t round);
/* Pieces may be empty. */
plan_span plan_piece(const plan *cut, size_t bytes, size_t round, size_t cell, uint32_t part);
/* Moves on to the next step to run; false if that was the last. */
bool plan_advance(const plan *cut, plan_place *place);
