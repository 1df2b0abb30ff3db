/* Why a call was turned down: one sentence per thread, which belay_last_error gives out. Inner
 * layers use it too, so that a reason travels up with its status on any thread. */
#pragma once

#include <belay.h>

/* Records the reason and returns status. refusal_reason() may be one of the arguments. */
belay_status refuse(belay_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* BELAY_ERR_SYSTEM, with "cannot <action>: <errno's text>". */
belay_status refuse_errno(const char *action);
const char *refusal_reason(void);
