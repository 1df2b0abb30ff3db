/* A strand is a further connection of a TCP wire, with a thread of its own. It carries large
 * frames, both ways. Linux locks a socket while it copies, so only more connections let more cores
 * copy.
 *
 * The thread touches nothing but its socket and the link's memory, and sleeps when it is idle. The
 * calls are the wire's: with the engine lock held, or after the engine has stopped. */
#pragma once

#include "transport/tcp_stream.h"

/* Each rail to each peer of each communicator may ask for some, so an alltoall for thousands. */
#define PROCESS_STRANDS_MAX 128

typedef struct strand strand;

/* Takes fd, also on failure. NULL if the process has the most, or if there is no memory, thread or
 * spare descriptor for it. */
strand *strand_open(engine *waker, const wire_memory *memory, int fd);

/* Has the peer shown that it reads this strand? Until then, its end is no loss. */
bool strand_is_joined(const strand *self);
/* 0, or the errno that ended it: EPIPE if the peer closed it, EMSGSIZE for a payload outside the
 * landing area, EPROTO for too many. Nothing lands after that. The engine is woken. */
int strand_error(const strand *self);

/* False if it is not joined, or full. The payload stays unchanged as for the wire's `send`. */
bool strand_send(strand *self, const envelope *cover, const void *payload);
/* The oldest frame whose payload is in place and that has not been taken, or NULL. */
const envelope *strand_peek(const strand *self);
void strand_take(strand *self);
/* The next frame to land wakes the engine. Ask strand_peek after this. */
void strand_rest(strand *self);
/* It reads what its socket holds, and then ends with an error. */
void strand_drain(strand *self);
wire_pulse strand_pulse(const strand *self);

/* As for a wire. From now on it reads no payload to send; the engine is woken when it has closed.
 */
void strand_close(strand *self);
bool strand_is_closed(const strand *self);
void strand_free(strand *self);
