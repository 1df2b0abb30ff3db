#include "comm/call.h"

#include "progress/token.h"
#include "util/refusal.h"

/* No release's opts are larger; a bigger number is an uninitialised one. */
#define OPTS_SIZE_MAX 1024

static belay_status copy_opts(const belay_opts *given, belay_opts *opts)
{
    if (given->size < sizeof *opts || given->size > OPTS_SIZE_MAX)
        return refuse(BELAY_ERR_INVALID, "opts.size is %zu, not sizeof(belay_opts); use BELAY_OPTS",
                      given->size);
    for (size_t at = sizeof *opts; at < given->size; at++)
        if (((const char *)given)[at])
            return refuse(BELAY_ERR_UNSUPPORTED, "opts sets a field of a later release of Belay");
    *opts = *given;
    return BELAY_OK;
}

belay_status call_read_opts(const belay_opts *given, uint64_t allowed, belay_opts *opts)
{
    *opts = (belay_opts){.size = sizeof *opts};
    belay_status status = given ? copy_opts(given, opts) : BELAY_OK;
    if (status != BELAY_OK)
        return status;

    if (opts->flags & ~allowed)
        return refuse(BELAY_ERR_INVALID, "opts.flags: this call has no flag 0x%llx",
                      (unsigned long long)(opts->flags & ~allowed));
    if (opts->stream && !(opts->flags & BELAY_ON_STREAM))
        return refuse(BELAY_ERR_INVALID, "opts.stream is set without the flag BELAY_ON_STREAM");
    if (opts->scalar && !(allowed & BELAY_SCALAR_ON_DEVICE))
        return refuse(BELAY_ERR_INVALID, "opts.scalar is set, but only BELAY_PREMUL_SUM takes one");
    if (opts->timeout_ms < BELAY_FOREVER)
        return refuse(BELAY_ERR_INVALID, "opts.timeout_ms is %lld; for none, use BELAY_FOREVER",
                      (long long)opts->timeout_ms);
    return BELAY_OK;
}

nanos call_duration(int64_t milliseconds)
{
    if (milliseconds < 0 || milliseconds >= NANOS_NEVER / MILLISECOND)
        return NANOS_NEVER;
    return milliseconds * MILLISECOND;
}

nanos call_timeout(const belay_opts *opts, nanos by_default)
{
    return opts->timeout_ms ? call_duration(opts->timeout_ms) : by_default;
}

belay_status call_return(belay_status status, belay_token issued, belay_token *token)
{
    if (token)
        *token = status < 0 ? token_for_error(status) : issued;
    return status;
}

belay_status call_check_output(const char *name, const size_t *size, size_t needed)
{
    if (!size)
        return refuse(BELAY_ERR_INVALID, "%s is NULL", name);
    if (*size < needed)
        return refuse(BELAY_ERR_INVALID, "%s->size is %zu; set it to sizeof(*%s)", name, *size,
                      name);
    return BELAY_OK;
}
