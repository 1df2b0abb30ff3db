/* One attempt to reach a listener and prove the secret. Control loop only. */
#pragma once

#include "transport/switchboard.h"

/* switchboard_dial for one who has no board; switchboard_cancel ends it early. Besides the errors
 * of connect, it gives those of handshake_take. */
switchboard_call *dial_start(const secret_key *key, const call_route *route,
                             const call_greeting *greeting, nanos timeout, call_dialled_fn fn,
                             void *arg);
