/* Checks an operation's arguments and puts them into the form that is posted. No state: any thread.
 */
#pragma once

#include "progress/ledger.h"

/* One side of an alltoallv, in elements. */
typedef struct segment_arrays {
    const size_t *counts;
    const size_t *offsets;
} segment_arrays;

/* As the user gave them. What a kind does not take is 0. */
typedef struct op_arguments {
    op_kind kind;
    belay_dtype dtype;
    belay_redop redop;
    int root; /* or the peer */
    size_t count;
    const void *send;
    void *recv;
    segment_arrays send_segments;
    segment_arrays recv_segments;
    belay_window *window;
    size_t offset;
    int signal;
    bool is_next; /* belay_wait_next_signals */
} op_arguments;

/* Refuses by the argument's name, or fills in all but the timeout and request. A buffer of
 * which this rank uses nothing becomes NULL. After BELAY_OK the caller owns op->extents. */
belay_status arguments_check(const op_arguments *given, const belay_opts *opts, int rank, int size,
                             posted_op *op);
