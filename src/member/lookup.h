/* Turns a root's location into the addresses to dial. Name servers block, so a worker does it.
 * Control loop only. */
#pragma once

#include "member/meeting_point.h"

typedef struct lookup lookup;

/* `error` is NULL, or says why `found` has no address. Both last for the call. */
typedef void (*lookup_fn)(void *arg, const root_location *found, const char *error);

/* An address of this machine's own becomes loopback. In a unique id it is left out: a rank looks
 * those up when the local socket has failed, so it is a docker0 that both machines have.
 * NULL, with errno, if there is no memory or thread for it. */
lookup *lookup_start(const root_location *location, lookup_fn fn, void *arg);
/* Before fn has run, which it then never does. */
void lookup_cancel(lookup *job);
