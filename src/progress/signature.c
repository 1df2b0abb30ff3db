#include "progress/signature.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "util/dtype.h"

op_signature signature_of_transfer(const op_signature *posted)
{
    return (op_signature){.count = posted->count * dtype_bytes(posted->dtype),
                          .kind = OP_SEND,
                          .dtype = BELAY_U8,
                          .on_stream = posted->on_stream};
}

op_signature signature_as_posted(const op_signature *on_data)
{
    op_signature posted = *on_data;
    if (posted.kind == OP_ALLTOALLV)
        posted.count = 0;
    return posted;
}

static bool is_errand(const op_signature *signature)
{
    return signature->kind == OP_ALLGATHER && signature->redop != ERRAND_NONE &&
           signature->redop < ERRAND_END;
}

const char *signature_kind_name(const op_signature *signature)
{
    static const char *const errands[ERRAND_END] = {
        [ERRAND_SPLIT] = "split", [ERRAND_WINDOW_CREATE] = "window_create"};
    static const char *const names[OP_KIND_END] = {
        "operation",
        [OP_ALLREDUCE] = "allreduce",
        [OP_BARRIER] = "barrier",
        [OP_REDUCE] = "reduce",
        [OP_REDUCE_SCATTER] = "reduce_scatter",
        [OP_ALLGATHER] = "allgather",
        [OP_GATHER] = "gather",
        [OP_SCATTER] = "scatter",
        [OP_BROADCAST] = "broadcast",
        [OP_ALLTOALL] = "alltoall",
        [OP_ALLTOALLV] = "alltoallv",
        [OP_SEND] = "send",
        [OP_RECV] = "receive",
        [OP_PUT] = "put",
        [OP_WAIT] = "wait",
    };
    if (is_errand(signature))
        return errands[signature->redop];
    return names[signature->kind < OP_KIND_END ? signature->kind : 0];
}

__attribute__((format(printf, 2, 3))) static void append(signature_text *out, const char *format,
                                                         ...)
{
    size_t used = strlen(out->text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(out->text + used, sizeof out->text - used, format, arguments);
    va_end(arguments);
}

static void append_name(signature_text *out, const op_signature *signature, uint64_t number)
{
    append(out, "%s%s", signature->is_captured ? "captured " : "", signature_kind_name(signature));
    if (signature->kind == OP_PUT)
        append(out, " to rank %d in window %u", signature->root, signature_window(signature));
    else if (signature->kind == OP_WAIT)
        append(out, " for signal %d of rank %d in window %u", signature_signal(signature),
               signature->root, signature_window(signature));
    else
        append(out, " #%" PRIu64, number);
    if (signature_is_transfer(signature))
        append(out, " %s rank %d", signature->kind == OP_SEND ? "to" : "from", signature->root);
}

static void append_details(signature_text *out, const op_signature *signature)
{
    const char *type = dtype_name(signature->dtype);
    append(out, " (");
    if (signature->kind == OP_ALLTOALLV)
        append(out, "%s, ", type);
    else if (signature->kind == OP_WAIT)
        append(out, "until %" PRIu64 ", ", signature->count);
    else if (signature->kind != OP_BARRIER && !is_errand(signature))
        append(out, "%" PRIu64 " x %s, ", signature->count, type);
    if (signature->kind == OP_ALLTOALLV && signature->count)
        append(out, "%" PRIu64 " for this pair, ", signature->count);
    if (signature_has_redop(signature))
        append(out, "%s%s, ", signature->wraps ? "wrapping " : "", redop_name(signature->redop));
    if (signature_has_root(signature))
        append(out, "root %d, ", signature->root);
    append(out, "%s)", signature->on_stream ? "on a stream" : "on the host");
}

signature_text signature_name(const op_signature *signature, uint64_t number)
{
    signature_text out = {""};
    if (signature->is_captured)
        append(&out, "replay #%" PRIu64 " of ", number);
    append_name(&out, signature, signature->is_captured ? signature->number : number);
    return out;
}

signature_text signature_describe(const op_signature *signature)
{
    signature_text out = {""};
    append_name(&out, signature, signature->number);
    append_details(&out, signature);
    return out;
}

signature_text signature_describe_run(const op_signature *signature, uint64_t number)
{
    signature_text out = signature_name(signature, number);
    append_details(&out, signature);
    return out;
}
