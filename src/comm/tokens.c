/* The API for tokens and statuses. */
#include "comm/call.h"
#include "comm/group.h"
#include "progress/token.h"
#include "util/refusal.h"

belay_status belay_test(belay_token token)
{
    return token_test(token);
}

belay_status belay_wait(belay_token token, int64_t timeout_ms)
{
    if (timeout_ms < BELAY_FOREVER)
        return refuse(BELAY_ERR_INVALID, "timeout_ms is %lld; for none, use BELAY_FOREVER",
                      (long long)timeout_ms);
    if (timeout_ms != 0 && group_keeps(token))
        return refuse(BELAY_ERR_INVALID,
                      "token: it belongs to this thread's open group; call belay_group_end first");
    return token_wait(token, call_duration(timeout_ms));
}

const char *belay_status_name(belay_status status)
{
#define NAME(constant)                                                                             \
    case constant:                                                                                 \
        return #constant

    switch (status) {
        NAME(BELAY_OK);
        NAME(BELAY_IN_PROGRESS);
        NAME(BELAY_ERR_AGAIN);
        NAME(BELAY_ERR_INVALID);
        NAME(BELAY_ERR_UNSUPPORTED);
        NAME(BELAY_ERR_NO_MEMORY);
        NAME(BELAY_ERR_STALE);
        NAME(BELAY_ERR_TIMEOUT);
        NAME(BELAY_ERR_PEER_DEAD);
        NAME(BELAY_ERR_PEER_SILENT);
        NAME(BELAY_ERR_LINK);
        NAME(BELAY_ERR_MISMATCH);
        NAME(BELAY_ERR_DEVICE);
        NAME(BELAY_ERR_SYSTEM);
        NAME(BELAY_ERR_ABORTED);
        NAME(BELAY_ERR_EXCLUDED);
        NAME(BELAY_ERR_NO_QUORUM);
        NAME(BELAY_ERR_INTERNAL);
    case BELAY_STATUS_MAX_ENUM:
        break;
    }
#undef NAME
    return "unknown status";
}

const char *belay_last_error(void)
{
    return refusal_reason();
}
