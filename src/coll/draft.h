/* A schedule as an algorithm writes it: piece by piece, with the moves in any order of steps. The
 * draft works out the messages, and adds those that only carry a signature.
 *
 * What goes to a peer in one step is received in the next. Its cells are filled in the order of the
 * calls, so both ends must go through the pieces in the same order. */
#pragma once

#include "coll/schedule.h"

typedef struct draft_move {
    schedule_move move;
    uint32_t step;
    uint32_t turn; /* its place in the step */
} draft_move;

typedef struct draft {
    int rank;
    int size;
    int root;
    unsigned widening;
    /* The algorithm sets the four fields that are the same at every rank. */
    schedule made;

    belay_status status;
    draft_move *moves;
    schedule_port *ports;
    uint32_t move_room;
    uint32_t port_room;
    struct traffic *traffic; /* per peer */
} draft;

static inline schedule_port port_input(int segment)
{
    return (schedule_port){.place = PORT_INPUT, .index = (uint16_t)segment};
}

static inline schedule_port port_output(int segment)
{
    return (schedule_port){.place = PORT_OUTPUT, .index = (uint16_t)segment};
}

static inline schedule_port port_scratch(int cell)
{
    return (schedule_port){.place = PORT_SCRATCH, .index = (uint16_t)cell};
}

static inline schedule_port port_peer(int rank)
{
    return (schedule_port){.place = (int16_t)rank};
}

static inline schedule_port wide_if(bool is_wide, schedule_port port)
{
    port.is_wide = is_wide;
    return port;
}

/* An error sticks to the draft, and draft_finish gives it. */
void draft_start(draft *d, const topology *group, schedule_choice choice);
belay_status draft_finish(draft *d, schedule *made);

/* A move stays open until the next one begins. It takes its sources first. */
void draft_begin(draft *d, int step, int part);
void draft_from(draft *d, schedule_port port);
void draft_to(draft *d, schedule_port port);
/* A move from one port to one other. It too stays open. */
void draft_copy(draft *d, int step, int part, schedule_port source, schedule_port destination);
