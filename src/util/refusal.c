#include "util/refusal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "util/log.h"

static _Thread_local char reason[512];

belay_status refuse(belay_status status, const char *format, ...)
{
    char text[sizeof reason] = "";
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    log_clean(text);
    memcpy(reason, text, sizeof reason);
    return status;
}

belay_status refuse_errno(const char *action)
{
    char buffer[128];
    return refuse(BELAY_ERR_SYSTEM, "cannot %s: %s", action,
                  strerror_r(errno, buffer, sizeof buffer));
}

const char *refusal_reason(void)
{
    return reason;
}
