/* The root: a listener at which ranks meet, with a session for each create that is under way. It
 * belongs to its process rather than to a rank, and the ranks of that process join it like any
 * other. Joiners are passed on to the lobby. It closes once nobody holds or keeps it and it has
 * nothing left to do.
 *
 * A create *holds* its root, and a lobby *keeps* one. A root that is only kept stands in the way of
 * no later create: it serves one with its secret, and for any other it asks the ranks to wait, and
 * leaves its port to a rank 0 in this process.
 *
 * Control loop only, but for root_open_for_id. */
#pragma once

#include "transport/handshake.h"

typedef struct root root;

/* The root of the option `root` has no nonce, since its callers know only the port. */
extern const uint8_t root_no_nonce[NONCE_BYTES];

/* Holds this process's root on that port, and opens it if there is none. NULL, with errno. */
root *root_hold_port(const secret_key *key, uint16_t port);
/* Holds the root of a unique id. NULL unless this process serves it. */
root *root_hold_id(const uint8_t nonce[NONCE_BYTES]);
void root_release(root *host);

/* Keeps this process's root on that port, and opens it if there is none. NULL, with errno. */
root *root_keep_port(const secret_key *key, uint16_t port);
/* Opens and keeps one on a free port of the range; on any if both are 0. NULL, with errno. */
root *root_keep_new(const secret_key *key, int first_port, int last_port);
void root_let_go(root *host);
/* 0 once it has left its port to another. */
uint16_t root_port(const root *host);

/* Any thread. Listens at once, and until one create has ended there. */
belay_status root_open_for_id(const secret_key *key, const uint8_t nonce[NONCE_BYTES],
                              int first_port, int last_port, uint16_t *port);

/* A connection for a rank of this process. -1, with errno. */
int root_connect(root *host);
/* Acts now on what came over such connections, as the process may be about to exit. */
void root_catch_up(root *host);
