/* Makes and accepts the links' connections. The switchboard lives on the control loop, which never
 * takes the engine lock, so requests and descriptors pass through a mailbox with a lock of its own.
 * That is held for a few instructions at a time. */
#pragma once

#include "link/rail_set.h"

typedef struct dialler dialler;

typedef struct dial_request {
    call_route route;
    rail_call call;
    nanos patience;
} dial_request;

typedef struct dial_result {
    int peer;
    int line;
    rail_call call;
    int fd; /* the taker's; -1 if this end's dial failed */
    int error;
} dial_result;

/* line_counts[peer] says how many connections, each with its number, may lead there at once.
 * NULL if memory is short. */
dialler *dialler_new(engine *waker, int rank, int size, const int *line_counts);
void dialler_free(dialler *d);

/* On the control loop. Requests wait for the first, and are dropped after the second. */
void dialler_use_board(dialler *d, switchboard *board);
void dialler_leave_board(dialler *d);

/* Any thread. It takes the place of the line's earlier request, which may still give a result. */
void dialler_dial(dialler *d, int peer, int line, const dial_request *request);
/* Any thread; cheap when there is nothing. The engine is woken for each result. */
bool dialler_take(dialler *d, dial_result *result);
/* Any thread. Ends the dials, and closes the connections that wait and all that come later. */
void dialler_stop(dialler *d);
