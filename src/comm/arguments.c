#include "comm/arguments.h"

#include <stdlib.h>
#include <string.h>

#include "util/dtype.h"
#include "util/refusal.h"

/* How much of a buffer a rank uses. */
typedef enum buffer_use {
    UNUSED,
    ONE_SEGMENT,
    ALL_SEGMENTS,
    ONE_AT_ROOT,
    ALL_AT_ROOT
} buffer_use;

static const struct {
    buffer_use send;
    buffer_use recv;
} uses[OP_KIND_END] = {
    [OP_ALLREDUCE] = {ONE_SEGMENT, ONE_SEGMENT},
    [OP_REDUCE] = {ONE_SEGMENT, ONE_AT_ROOT},
    [OP_REDUCE_SCATTER] = {ALL_SEGMENTS, ONE_SEGMENT},
    [OP_ALLGATHER] = {ONE_SEGMENT, ALL_SEGMENTS},
    [OP_GATHER] = {ONE_SEGMENT, ALL_AT_ROOT},
    [OP_SCATTER] = {ALL_AT_ROOT, ONE_SEGMENT},
    [OP_BROADCAST] = {ONE_AT_ROOT, ONE_SEGMENT},
    [OP_ALLTOALL] = {ALL_SEGMENTS, ALL_SEGMENTS},
    [OP_SEND] = {ONE_SEGMENT, UNUSED},
    [OP_RECV] = {UNUSED, ONE_SEGMENT},
};

static belay_status check_signature(const op_arguments *given, int size, op_signature *signature)
{
    if (!dtype_bytes(given->dtype))
        return refuse(BELAY_ERR_INVALID, "dtype: %d is no belay_dtype", (int)given->dtype);
    if ((unsigned)given->redop >= REDOP_COUNT)
        return refuse(BELAY_ERR_INVALID, "op: %d is no belay_redop", (int)given->redop);
    if (given->root < 0 || given->root >= size)
        return refuse(BELAY_ERR_INVALID, "%s: %d is no rank of a group of %d",
                      signature_is_transfer(signature) ? "peer" : "root", given->root, size);

    signature->count = given->count;
    signature->root = (uint32_t)given->root;
    signature->dtype = given->dtype;
    signature->redop = given->redop;
    return BELAY_OK;
}

static belay_status check_scalar(const belay_opts *opts, posted_op *op)
{
    bool is_on_device = opts->flags & BELAY_SCALAR_ON_DEVICE;
    if (is_on_device && !op->signature.on_stream)
        return refuse(BELAY_ERR_INVALID,
                      "opts.flags: BELAY_SCALAR_ON_DEVICE needs BELAY_ON_STREAM");
    if (op->signature.redop != BELAY_PREMUL_SUM && (opts->scalar || is_on_device))
        return refuse(BELAY_ERR_INVALID, "%s is set, but only BELAY_PREMUL_SUM takes a scalar",
                      opts->scalar ? "opts.scalar" : "opts.flags: BELAY_SCALAR_ON_DEVICE");
    if (op->signature.redop != BELAY_PREMUL_SUM)
        return BELAY_OK;

    size_t element = dtype_bytes(op->signature.dtype);
    if (!opts->scalar)
        return refuse(BELAY_ERR_INVALID, "opts.scalar is NULL, but BELAY_PREMUL_SUM needs one");
    if (is_on_device && (uintptr_t)opts->scalar % element)
        return refuse(BELAY_ERR_INVALID,
                      "opts.scalar: on the device it must be aligned to its %zu bytes", element);
    if (is_on_device)
        op->device_scalar = opts->scalar;
    else
        memcpy(&op->scalar, opts->scalar, element);
    return BELAY_OK;
}

static belay_status check_wrapping(const belay_opts *opts, op_signature *signature)
{
    if (!(opts->flags & BELAY_AVG_WRAPS))
        return BELAY_OK;
    if (signature->redop != BELAY_AVG)
        return refuse(BELAY_ERR_INVALID, "opts.flags: BELAY_AVG_WRAPS needs BELAY_AVG");
    signature->wraps = !dtype_is_float(signature->dtype);
    return BELAY_OK;
}

static belay_status check_buffer(const char *name, const void *buffer, size_t bytes,
                                 const op_signature *signature)
{
    if (bytes == 0)
        return BELAY_OK;
    if (signature_is_transfer(signature))
        name = "buffer";
    if (!buffer)
        return refuse(BELAY_ERR_INVALID, "%s is NULL, but count is not 0", name);
    if ((uintptr_t)buffer > UINTPTR_MAX - bytes)
        return refuse(BELAY_ERR_INVALID, "count: %s would overflow the address space", name);
    if (signature->on_stream && (uintptr_t)buffer % dtype_bytes(signature->dtype))
        return refuse(BELAY_ERR_INVALID,
                      "%s: a device buffer must be aligned to its %zu-byte elements", name,
                      dtype_bytes(signature->dtype));
    return BELAY_OK;
}

static belay_status take_buffers(const op_arguments *given, size_t send_bytes, size_t recv_bytes,
                                 posted_op *op)
{
    op->send = send_bytes ? given->send : NULL;
    op->recv = recv_bytes ? given->recv : NULL;
    belay_status status = check_buffer("send", op->send, send_bytes, &op->signature);
    if (status != BELAY_OK)
        return status;
    return check_buffer("recv", op->recv, recv_bytes, &op->signature);
}

static bool overlap(const void *a, op_extent in_a, const void *b, op_extent in_b)
{
    uintptr_t start_a = (uintptr_t)a + in_a.offset;
    uintptr_t start_b = (uintptr_t)b + in_b.offset;
    return in_a.bytes && in_b.bytes && start_a < start_b + in_b.bytes &&
           start_b < start_a + in_a.bytes;
}

/* ---- Segments of one size ---- */

static size_t segments_used(buffer_use use, bool is_root, int size)
{
    if (use == UNUSED || (use >= ONE_AT_ROOT && !is_root))
        return 0;
    return use == ONE_SEGMENT || use == ONE_AT_ROOT ? 1 : (size_t)size;
}

static belay_status check_overlap(const posted_op *op, size_t send_bytes, size_t recv_bytes,
                                  int rank)
{
    if (!overlap(op->send, (op_extent){0, send_bytes}, op->recv, (op_extent){0, recv_bytes}))
        return BELAY_OK;

    uintptr_t send = (uintptr_t)op->send;
    uintptr_t recv = (uintptr_t)op->recv;
    const char *remedy = "them equal";
    if (send_bytes < recv_bytes) {
        recv += (size_t)rank * send_bytes;
        remedy = "send this rank's segment of recv";
    } else if (recv_bytes < send_bytes) {
        send += (size_t)rank * recv_bytes;
        remedy = "recv this rank's segment of send";
    }
    if (send == recv)
        return BELAY_OK;
    return refuse(BELAY_ERR_INVALID, "send and recv overlap; to work in place, make %s", remedy);
}

static belay_status check_even_segments(const op_arguments *given, int rank, int size,
                                        posted_op *op)
{
    buffer_use send = uses[given->kind].send;
    buffer_use recv = uses[given->kind].recv;
    size_t element = dtype_bytes(given->dtype);
    size_t segment;
    if (__builtin_mul_overflow(given->count, element, &segment) || segment > PTRDIFF_MAX)
        return refuse(BELAY_ERR_INVALID, "count: %zu elements of %zu bytes overflow", given->count,
                      element);

    /* As the root sees it, so that every rank refuses alike. */
    bool has_many = segments_used(send, true, size) > 1 || segments_used(recv, true, size) > 1;
    size_t whole;
    if (has_many && (__builtin_mul_overflow(segment, (size_t)size, &whole) || whole > PTRDIFF_MAX))
        return refuse(BELAY_ERR_INVALID,
                      "count: %zu elements of %zu bytes for each of %d ranks overflow",
                      given->count, element, size);

    size_t send_bytes = segment * segments_used(send, rank == given->root, size);
    size_t recv_bytes = segment * segments_used(recv, rank == given->root, size);
    belay_status status = take_buffers(given, send_bytes, recv_bytes, op);
    return status == BELAY_OK ? check_overlap(op, send_bytes, recv_bytes, rank) : status;
}

/* ---- The segments of an alltoallv ---- */

typedef struct segment_list {
    op_extent *extents; /* per rank; an empty one is all zero */
    op_extent hull;
    bool is_ascending; /* the usual case, in which no two can overlap */
} segment_list;

static belay_status read_segments(const char *name, segment_arrays arrays, size_t element, int size,
                                  segment_list *list)
{
    if (!arrays.counts || !arrays.offsets)
        return refuse(BELAY_ERR_INVALID, "%s_%s is NULL", name,
                      arrays.counts ? "offsets" : "counts");

    size_t limit = PTRDIFF_MAX / element;
    uint64_t start = UINT64_MAX;
    uint64_t end = 0;
    list->is_ascending = true;
    for (int peer = 0; peer < size; peer++) {
        size_t count = arrays.counts[peer];
        size_t offset = arrays.offsets[peer];
        if (count == 0)
            continue;
        if (count > limit || offset > limit - count)
            return refuse(BELAY_ERR_INVALID,
                          "%s_counts[%d] and %s_offsets[%d]: %zu elements from %zu on overflow",
                          name, peer, name, peer, count, offset);

        op_extent extent = {offset * element, count * element};
        list->extents[peer] = extent;
        list->is_ascending = list->is_ascending && extent.offset >= end;
        start = extent.offset < start ? extent.offset : start;
        end = extent.offset + extent.bytes > end ? extent.offset + extent.bytes : end;
    }
    if (end)
        list->hull = (op_extent){start, end - start};
    return BELAY_OK;
}

static belay_status check_outputs_apart(const segment_list *recv, int size)
{
    for (int a = 0; a < size && !recv->is_ascending; a++)
        for (int b = a + 1; b < size; b++)
            if (overlap(NULL, recv->extents[a], NULL, recv->extents[b]))
                return refuse(BELAY_ERR_INVALID,
                              "recv_offsets: the segments from ranks %d and %d overlap", a, b);
    return BELAY_OK;
}

static belay_status check_input_apart(const posted_op *op, const segment_list *send,
                                      const segment_list *recv, int size)
{
    if (!overlap(op->send, send->hull, op->recv, recv->hull))
        return BELAY_OK;
    for (int to = 0; to < size; to++)
        for (int from = 0; from < size; from++)
            if (overlap(op->send, send->extents[to], op->recv, recv->extents[from]))
                return refuse(BELAY_ERR_INVALID,
                              "send's segment for rank %d and recv's from rank %d overlap; to work "
                              "in place, make the buffers, counts and offsets equal",
                              to, from);
    return BELAY_OK;
}

static void count_from_hull(const segment_list *list, int size)
{
    for (int peer = 0; peer < size; peer++)
        if (list->extents[peer].bytes)
            list->extents[peer].offset -= list->hull.offset;
}

static belay_status check_layout(posted_op *op, const segment_list *send, const segment_list *recv,
                                 int size)
{
    belay_status status = check_outputs_apart(recv, size);
    if (status != BELAY_OK)
        return status;
    if (op->send == op->recv &&
        memcmp(send->extents, recv->extents, (size_t)size * sizeof(op_extent)) == 0)
        return BELAY_OK;

    status = check_input_apart(op, send, recv, size);
    /* Separate parts of one buffer. Once posted, equal pointers must mean the in-place form. */
    if (status == BELAY_OK && op->send == op->recv) {
        op->send = (const char *)op->send + send->hull.offset;
        op->recv = (char *)op->recv + recv->hull.offset;
        count_from_hull(send, size);
        count_from_hull(recv, size);
    }
    return status;
}

static belay_status fill_extents(const op_arguments *given, int rank, int size, posted_op *op)
{
    size_t element = dtype_bytes(given->dtype);
    segment_list send = {.extents = op->extents};
    segment_list recv = {.extents = op->extents + size};
    belay_status status = read_segments("send", given->send_segments, element, size, &send);
    if (status == BELAY_OK)
        status = read_segments("recv", given->recv_segments, element, size, &recv);
    if (status != BELAY_OK)
        return status;

    if (send.extents[rank].bytes != recv.extents[rank].bytes)
        return refuse(BELAY_ERR_INVALID,
                      "send_counts[%d] is %zu, but recv_counts[%d] is %zu; this rank's own segment "
                      "must have one count",
                      rank, (size_t)send.extents[rank].bytes / element, rank,
                      (size_t)recv.extents[rank].bytes / element);
    status = take_buffers(given, send.hull.offset + send.hull.bytes,
                          recv.hull.offset + recv.hull.bytes, op);
    return status == BELAY_OK ? check_layout(op, &send, &recv, size) : status;
}

static belay_status check_uneven_segments(const op_arguments *given, int rank, int size,
                                          posted_op *op)
{
    op->extents = calloc(2 * (size_t)size, sizeof *op->extents);
    if (!op->extents)
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for a copy of the counts and offsets");
    belay_status status = fill_extents(given, rank, size, op);
    if (status != BELAY_OK)
        free(op->extents);
    return status;
}

belay_status arguments_check(const op_arguments *given, const belay_opts *opts, int rank, int size,
                             posted_op *op)
{
    /* Field by field, which is faster than clearing it whole. */
    op->signature =
        (op_signature){.kind = given->kind, .on_stream = (opts->flags & BELAY_ON_STREAM) != 0};
    op->number = 0;
    op->extents = NULL;
    op->scalar = 0;
    op->device_scalar = NULL;
    op->stream = opts->stream;
    belay_status status = check_signature(given, size, &op->signature);
    if (status == BELAY_OK)
        status = check_scalar(opts, op);
    if (status == BELAY_OK)
        status = check_wrapping(opts, &op->signature);
    if (status != BELAY_OK)
        return status;
    if (given->kind == OP_ALLTOALLV)
        return check_uneven_segments(given, rank, size, op);
    return check_even_segments(given, rank, size, op);
}
