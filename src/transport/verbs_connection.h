/* The life of a queue pair, for an owner that may not block: one worker makes it and swaps cards
 * with the peer over a socket, and another takes it down. Each wakes the engine with its news.
 *
 * The owner is whoever holds the engine lock. */
#pragma once

#include "transport/verbs_queue.h"

typedef struct verbs_connection verbs_connection;

typedef struct connection_outcome {
    verbs_queue *queue; /* the owner's to use until it closes; NULL on failure */
    int error;
    const char *reason;
} connection_outcome;

/* Takes fd, also on failure. NULL, with errno set, on failure. */
verbs_connection *connection_open(const wire_plan *plan, int fd);
/* False while it is being set up. */
bool connection_is_settled(verbs_connection *connection, connection_outcome *outcome);

/* As close, is_closed and free of a wire. */
void connection_close(verbs_connection *connection);
bool connection_is_closed(const verbs_connection *connection);
void connection_free(verbs_connection *connection);
