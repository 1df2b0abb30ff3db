/* What each operation means: which elements a rank gives, and where its output comes from. Pure
 * functions; counts and offsets are in elements. */
#pragma once

#include "harness/job.h"
#include "harness/reference.h"

typedef enum operation_kind {
    DO_ALLREDUCE,
    DO_REDUCE,
    DO_REDUCE_SCATTER,
    DO_ALLGATHER,
    DO_GATHER,
    DO_SCATTER,
    DO_BROADCAST,
    DO_ALLTOALL,
    DO_ALLTOALLV, /* up to `count` for each pair, with gaps between the segments */
    DO_BARRIER,
    DO_SEND,     /* root sends to the next rank, outside a group unless that is itself */
    DO_SHIFT,    /* a group: each rank sends to the one `root` places on, which may be itself */
    DO_EXCHANGE, /* an alltoallv, as a group of sends and receives */
    DO_KINDS
} operation_kind;

typedef struct operation {
    operation_kind kind;
    reduction what; /* only the first three kinds use its operator */
    int root;
    uint64_t pattern; /* seeds all but the data: the counts of pairs, the place of a scalar */
    /* Floats that round even among three ranks or more. The reference combines in rank order. */
    bool shows_order;
} operation;

typedef struct segments {
    size_t counts[JOB_RANKS_MAX]; /* by peer */
    size_t offsets[JOB_RANKS_MAX];
} segments;

#define FROM_ALL_RANKS (-1)

/* A run of output: a copy of one rank's input, or the combination of all. */
typedef struct output_piece {
    size_t at;
    size_t count;
    int from_rank;
    size_t from_index;
} output_piece;

typedef struct operation_shape {
    size_t send_count;
    size_t recv_count;
    size_t send_at; /* in place, where each lies in the one buffer */
    size_t recv_at;
    segments sends; /* if the counts differ by pair */
    segments recvs;
    output_piece pieces[JOB_RANKS_MAX];
    int piece_count;
} operation_shape;

const char *operation_name(operation_kind kind);
bool operation_reduces(operation_kind kind);
bool operation_can_be_in_place(const operation *op);
input_style operation_style(const operation *op, int ranks);
operation_shape operation_shape_at(const operation *op, int rank, int ranks, bool in_place);
