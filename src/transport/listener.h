/* Accepts connections and passes on those that prove the secret. Strangers are dropped and counted;
 * they get a bounded number of places, and the oldest makes way, so a flood shuts nobody out.
 *
 * Control loop only. The callback runs as a task of its own, and may free the listener. */
#pragma once

#include "transport/handshake.h"

#define LISTENER_SOCKETS 2
/* For callers that have not yet sent a signed hello. */
#define LISTENER_STRANGERS_MAX 64
#define LISTENER_HELLO_TIMEOUT (2 * SECOND)

typedef struct listener listener;

/* On success it owns the listening sockets, which may be -1. NULL if memory is short. */
listener *listener_new(const secret_key *key, const uint8_t nonce[NONCE_BYTES],
                       const int sockets[LISTENER_SOCKETS], call_accepted_fn fn, void *arg);
void listener_free(listener *door);

/* Keeps connections of these purposes (bits 1 << call_purpose) waiting. At first, none. */
void listener_hold(listener *door, unsigned purposes);
/* Whether a caller with another secret gets EBUSY, and not EACCES. At first, no. */
void listener_refuse_for_now(listener *door, bool is_for_now);
/* How many callers spoke Belay's protocol, but with another secret or wire version. */
unsigned listener_refusals(const listener *door);
