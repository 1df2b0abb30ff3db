/* A collective as data: what one rank does with one round of the buffer. The host executor and the
 * GPU's kernel run the same schedules. Pure functions; the device code includes this file too.
 *
 * An executor cuts the buffer into rounds, and each round into `parts` parts, in the same way at
 * every rank. A move takes one part from its sources, combines them in the order given if there
 * are several, and writes the result to all its destinations. Even an empty part is sent.
 *
 * The moves of a step do not depend on one another. A step has at most one message to and one from
 * each peer, and receives exactly what was sent to it in the step before. A move with several
 * sources finishes the reduction. Sources are in rank order. Input and output may be one buffer. */
#pragma once

#include <belay.h>

/* A source or destination: a peer's rank, or one of these. */
typedef int32_t schedule_port;
#define PORT_INPUT (-1)
#define PORT_OUTPUT (-2)

typedef struct schedule_move {
    uint32_t part;
    uint32_t first_port; /* its sources, then its destinations */
    uint32_t sources;
    uint32_t destinations;
} schedule_move;

typedef struct schedule_step {
    uint32_t first_move;
    uint32_t moves;
} schedule_step;

typedef struct schedule {
    uint32_t parts;
    uint32_t step_count;
    uint32_t move_count;
    uint32_t port_count;
    schedule_step *steps;
    schedule_move *moves; /* in the order of the steps */
    schedule_port *ports; /* in the order of the moves */
} schedule;

typedef enum schedule_algorithm {
    /* Everyone sends everything to everyone: one exchange. A barrier is this with no elements. */
    ALLREDUCE_ONE_SHOT,
    /* Each rank reduces one part and hands it out: two exchanges, and the fewest bytes. */
    ALLREDUCE_TWO_SHOT,
    ALGORITHM_COUNT
} schedule_algorithm;

belay_status schedule_make(schedule_algorithm algorithm, int rank, int size, schedule *made);
/* Harmless on a zeroed schedule. */
void schedule_free(schedule *made);
