#include "harness/operation.h"

const char *operation_name(operation_kind kind)
{
    static const char *const names[DO_KINDS] = {
        "allreduce", "reduce",    "reduce_scatter", "allgather", "gather", "scatter", "broadcast",
        "alltoall",  "alltoallv", "barrier",        "send",      "shift",  "exchange"};
    return names[kind];
}

bool operation_reduces(operation_kind kind)
{
    return kind <= DO_REDUCE_SCATTER;
}

static bool is_symmetric(const operation *op)
{
    return op->pattern % 2 == 0;
}

bool operation_can_be_in_place(const operation *op)
{
    return op->kind < DO_ALLTOALLV || (op->kind == DO_ALLTOALLV && is_symmetric(op));
}

input_style operation_style(const operation *op, int ranks)
{
    if (!operation_reduces(op->kind))
        return INPUT_ANY_BITS;
    bool selects = op->what.op == BELAY_MAX || op->what.op == BELAY_MIN;
    return ranks <= 2 || selects || op->shows_order ? INPUT_ROUNDING : INPUT_EXACT;
}

static size_t pair_count(const operation *op, int from, int to)
{
    bool swaps = is_symmetric(op) && from > to;
    uint64_t state = (op->pattern * JOB_RANKS_MAX + (uint64_t)(swaps ? to : from)) * JOB_RANKS_MAX +
                     (uint64_t)(swaps ? from : to);
    switch (random_next(&state) % 4) {
    case 0:
        return 0;
    case 1:
        return op->what.count;
    default:
        return random_next(&state) % (op->what.count + 1);
    }
}

/* Each returns the size of the buffer. */
static size_t lay_out_sends(const operation *op, int rank, int ranks, segments *sends)
{
    size_t end = 0;
    for (int peer = 0; peer < ranks; peer++) {
        sends->counts[peer] = pair_count(op, rank, peer);
        sends->offsets[peer] = end + (size_t)(peer % 3);
        end = sends->offsets[peer] + sends->counts[peer];
    }
    return end;
}

static size_t lay_out_recvs_backwards(const operation *op, int rank, int ranks, segments *recvs)
{
    size_t end = 0;
    for (int peer = ranks - 1; peer >= 0; peer--) {
        recvs->counts[peer] = pair_count(op, peer, rank);
        recvs->offsets[peer] = end + (size_t)(peer % 2);
        end = recvs->offsets[peer] + recvs->counts[peer];
    }
    return end;
}

static void shape_by_pair(const operation *op, int rank, int ranks, bool in_place,
                          operation_shape *shape)
{
    shape->send_count = lay_out_sends(op, rank, ranks, &shape->sends);
    shape->recv_count =
        (in_place ? lay_out_sends : lay_out_recvs_backwards)(op, rank, ranks, &shape->recvs);
    for (int peer = 0; peer < ranks; peer++) {
        segments theirs;
        lay_out_sends(op, peer, ranks, &theirs);
        shape->pieces[shape->piece_count++] = (output_piece){
            shape->recvs.offsets[peer], shape->recvs.counts[peer], peer, theirs.offsets[rank]};
    }
}

static void append(operation_shape *shape, size_t count, int from_rank, size_t from_index)
{
    shape->pieces[shape->piece_count++] =
        (output_piece){shape->recv_count, count, from_rank, from_index};
    shape->recv_count += count;
}

operation_shape operation_shape_at(const operation *op, int rank, int ranks, bool in_place)
{
    size_t count = op->what.count;
    size_t own_segment = (size_t)rank * count;
    size_t all_segments = (size_t)ranks * count;
    bool is_root = rank == op->root;
    operation_shape shape = {.send_count = count};
    switch (op->kind) {
    case DO_ALLREDUCE:
    case DO_REDUCE:
        if (is_root || op->kind == DO_ALLREDUCE)
            append(&shape, count, FROM_ALL_RANKS, 0);
        break;
    case DO_REDUCE_SCATTER:
        shape.send_count = all_segments;
        shape.recv_at = own_segment;
        append(&shape, count, FROM_ALL_RANKS, own_segment);
        break;
    case DO_ALLGATHER:
    case DO_GATHER:
        for (int peer = 0; peer < ranks && (is_root || op->kind == DO_ALLGATHER); peer++)
            append(&shape, count, peer, 0);
        shape.send_at = shape.recv_count ? own_segment : 0;
        break;
    case DO_SCATTER:
        shape.send_count = is_root ? all_segments : 0;
        shape.recv_at = is_root ? own_segment : 0;
        append(&shape, count, op->root, own_segment);
        break;
    case DO_BROADCAST:
    case DO_SEND:
        shape.send_count = is_root ? count : 0;
        if (op->kind == DO_BROADCAST || rank == (op->root + 1) % ranks)
            append(&shape, count, op->root, 0);
        break;
    case DO_ALLTOALL:
        shape.send_count = all_segments;
        for (int peer = 0; peer < ranks; peer++)
            append(&shape, count, peer, own_segment);
        break;
    case DO_ALLTOALLV:
    case DO_EXCHANGE:
        shape_by_pair(op, rank, ranks, in_place, &shape);
        break;
    case DO_SHIFT:
        append(&shape, count, (rank + ranks - op->root) % ranks, 0);
        break;
    default:
        shape.send_count = 0;
        break;
    }
    if (!in_place)
        shape.send_at = shape.recv_at = 0;
    return shape;
}
