/* A collective as data: what one rank does with one round of the buffers. The host executor and the
 * GPU's engines run the same schedules. Pure functions; the device code includes this file too.
 *
 * A buffer is one segment of `count` elements, or one for each rank. An executor cuts every segment
 * into rounds, and each round into `parts` pieces, in the same way at every rank. A move takes one
 * piece from its sources, combines them in the order given if there are several, and writes the
 * result to all its destinations.
 *
 * Messages and the scratch area are rows of cells, each the size of a piece. A wide port holds
 * accumulators in place of elements, and so takes `widening` cells. A move rounds to elements, and
 * finishes an average, if its destinations are not wide and it has several sources or a wide one.
 * Its destinations are all wide or none. The narrow sources of such a move, or of one to wide
 * destinations, are ranks' inputs as they were; a pre-multiplied sum scales PORT_INPUT as it reads.
 *
 * The moves of a step do not depend on one another. A step has at most one message to and one from
 * each peer. It receives only what was sent in an earlier step, and a pair has at most two messages
 * a round each way. A message with no bytes is sent in the first round only, for its signature. No
 * rank ends without a message from each rank that it sends to. Schedules are safe in place. */
#pragma once

#include "progress/signature.h"

#define PORT_INPUT (-1)
#define PORT_OUTPUT (-2)
#define PORT_SCRATCH (-3)

typedef struct schedule_port {
    int16_t place;        /* a peer's rank, or one of the above */
    uint16_t index : 15;  /* the segment of a buffer; else the first cell */
    uint16_t is_wide : 1; /* never for a buffer */
} schedule_port;

typedef struct schedule_move {
    uint32_t first_port; /* its sources, then its destinations */
    uint16_t sources;
    uint16_t destinations;
    uint32_t part;
} schedule_move;

/* With no cells, it carries only the signature. It has no bytes if its lowest part has none; with
 * one cell, it has that piece's; with more, whole cells. In an alltoallv, the piece is that of the
 * peer's segment. */
typedef struct schedule_message {
    int16_t peer;
    uint16_t cells;
    uint32_t part; /* the lowest */
} schedule_message;

typedef struct schedule_step {
    uint32_t first_move;
    uint32_t moves;
    uint32_t first_message; /* those that it sends, then those that it receives */
    uint16_t sends;
    uint16_t receives;
} schedule_step;

/* The first four are the same at every rank. */
typedef struct schedule {
    uint32_t parts;
    uint32_t message_cells; /* the most in one message, at least 1 */
    uint32_t scratch_cells;
    uint32_t step_count;
    uint32_t move_count;
    uint32_t port_count;
    uint32_t message_count;
    schedule_step *steps;
    schedule_move *moves; /* in the order of the steps */
    schedule_port *ports; /* in the order of the moves */
    schedule_message *messages;
} schedule;

/* The most cells in a message, and in the scratch area, that a group of up to 64 ranks needs. */
#define SCHEDULE_CELLS_MAX 128

/* Who is near whom, the same at every rank. */
typedef struct topology {
    int rank;
    int size;
    const int *island; /* per rank, the lowest rank that it shares memory with */
    /* Within an island, talking to all peers at once costs no more than talking to one: a GPU. */
    bool is_parallel;
} topology;

/* Names one schedule. It is small, has no padding, and can be the key of a cache. */
typedef struct schedule_choice {
    uint8_t kind;
    uint8_t algorithm;
    uint8_t widening;
    uint8_t unused;
    int32_t root;
} schedule_choice;

/* Picks the algorithm for a collective, alike at every rank. It is quick. */
schedule_choice schedule_choose(const topology *group, const op_signature *signature);
belay_status schedule_make(const topology *group, schedule_choice choice, schedule *made);
/* Harmless on a zeroed schedule. */
void schedule_free(schedule *made);
