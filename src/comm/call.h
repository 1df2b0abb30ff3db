/* What every API call that hands back a token does with its opts and its token. Any thread. */
#pragma once

#include <belay.h>

#include "util/clock.h"

/* Copies the caller's opts, which may be NULL or of another release's size, and checks them. Only
 * the flags in `allowed` may be set, and a scalar only if BELAY_SCALAR_ON_DEVICE is one. */
belay_status call_read_opts(const belay_opts *given, uint64_t allowed, belay_opts *opts);
/* Milliseconds as a duration; BELAY_FOREVER and anything as long give NANOS_NEVER. */
nanos call_duration(int64_t milliseconds);
nanos call_timeout(const belay_opts *opts, nanos by_default);
/* Sets the caller's token, if any, to `issued` or to one for the error. Returns status. */
belay_status call_return(belay_status status, belay_token issued, belay_token *token);
/* Checks a struct that starts with its size, and that Belay is about to fill in. */
belay_status call_check_output(const char *name, const size_t *size, size_t needed);
