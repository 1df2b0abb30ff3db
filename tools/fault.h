/* A fault to rehearse: how it is written, and how random ones are drawn. Pure functions. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct layout {
    int ranks;
    int hosts;
    int rails;
} layout;

/* Each host has a run of consecutive ranks. */
int layout_host_of(const layout *shape, int rank);
/* Sets are bits by number. */
uint64_t layout_ranks_on(const layout *shape, unsigned hosts);

typedef enum fault_kind {
    FAULT_PULL,
    FAULT_BLACK_HOLE,
    FAULT_FLAP,
    FAULT_PARTITION,
    FAULT_KILL,
    FAULT_STOP,
    FAULT_RESTORE,
    FAULT_KINDS
} fault_kind;

#define CABLE_FAULTS (1U << FAULT_PULL | 1U << FAULT_BLACK_HOLE | 1U << FAULT_FLAP)

/* The cables of these hosts on these rails, and these ranks. Whole hosts have all of both. */
typedef struct fault_target {
    unsigned hosts;
    unsigned rails;
    uint64_t ranks;
} fault_target;

typedef struct fault {
    double at; /* seconds */
    fault_kind kind;
    fault_target target;
} fault;

typedef struct fault_text {
    char text[200];
} fault_text;

const char *fault_kind_name(fault_kind kind);
/* "host1/rail0", "host0,host2", "rank3" */
fault_text fault_target_name(const layout *shape, const fault_target *target);

/* Reads TIME:KIND:TARGET[:DURATION]. Gives how many faults that makes: two if a duration adds a
 * restore, and 0 with the reason in `why`. */
int fault_parse(const layout *shape, const char *text, fault made[2], fault_text *why);
/* Reads a comma list into bits by kind. 0 with the reason in `why`. */
unsigned fault_parse_kinds(const layout *shape, const char *text, fault_text *why);

/* The next number of a seeded sequence, below a bound of at most 2^32. */
uint64_t fault_random(uint64_t *seed, uint64_t bound);
/* A fault of one of those kinds, on one cable, host or rank, at time 0. */
fault fault_draw(const layout *shape, unsigned kinds, uint64_t *seed);
