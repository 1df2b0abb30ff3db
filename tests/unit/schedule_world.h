/* Runs every rank's schedule on symbols instead of numbers, and holds it to schedule.h. */
#pragma once

#include "coll/algorithms.h"

#define WIDENING 4

typedef enum layout {
    ONE_ISLAND,
    ALL_APART,
    IN_EIGHTS,
    IN_PAIRS,
    INTERLEAVED,
    LOPSIDED,
    SCATTERED,
    LAYOUT_COUNT
} layout;

typedef struct cost {
    uint32_t exchanges;
    uint32_t scratch_cells;
    uint32_t messages; /* these three: the most of any rank or island */
    double sent;
    double imported;
} cost;

uint32_t mix(uint32_t a, uint32_t b);
/* Good until the next call. */
topology lay_out(layout kind, int size);
bool has_root(op_kind kind);
/* Messages go both ways with each peer, and at most two each way. */
void check_pairs(const schedule *own, int size);
cost simulate(topology group, schedule_choice choice, bool in_place);
