#include "progress/signature.h"

#include <inttypes.h>
#include <stdio.h>

#include "abort/abort.h"
#include "util/dtype.h"

const char *signature_kind_name(const op_signature *signature)
{
    switch (signature->kind) {
    case OP_ALLREDUCE:
        return "allreduce";
    case OP_BARRIER:
        return "barrier";
    default:
        return "operation";
    }
}

signature_text signature_describe(const op_signature *signature)
{
    const char *kind = signature_kind_name(signature);
    const char *place = signature->on_stream ? "on a stream" : "on the host";
    signature_text out;
    if (signature->kind == OP_BARRIER)
        snprintf(out.text, sizeof out.text, "%s #%" PRIu32 " (%s)", kind, signature->number, place);
    else
        snprintf(out.text, sizeof out.text, "%s #%" PRIu32 " (%" PRIu64 " x %s, %s, %s)", kind,
                 signature->number, signature->count, dtype_name(signature->dtype),
                 redop_name(signature->redop), place);
    return out;
}

void signature_fail_mismatch(abort_scope *scope, int rank, const op_signature *own, int peer,
                             const op_signature *theirs)
{
    bool is_lower = rank < peer;
    int lower = is_lower ? rank : peer;
    int higher = is_lower ? peer : rank;
    abort_fail(scope, BELAY_ERR_MISMATCH, higher, "rank %d posted %s, but rank %d posted %s",
               higher, signature_describe(is_lower ? theirs : own).text, lower,
               signature_describe(is_lower ? own : theirs).text);
}
