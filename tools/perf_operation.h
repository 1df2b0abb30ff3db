/* The operations that can be measured, in one table: their buffers, where each part of their result
 * comes from, and how they are posted. Sizes and bandwidths follow nccl-tests. */
#pragma once

#include "perf_data.h"

typedef enum perf_kind {
    PERF_ALLREDUCE,
    PERF_REDUCE,
    PERF_REDUCE_SCATTER,
    PERF_ALLGATHER,
    PERF_GATHER,
    PERF_SCATTER,
    PERF_BROADCAST,
    PERF_ALLTOALL,
    PERF_ALLTOALLV, /* with equal counts */
    PERF_SENDRECV,  /* each rank to the next, in one group */
    PERF_BARRIER,
    PERF_KIND_COUNT
} perf_kind;

/* Whose input a segment of the result is. */
typedef enum perf_origin {
    FROM_NOWHERE,
    FROM_ALL,  /* reduced */
    FROM_EACH, /* segment r from rank r */
    FROM_ROOT,
    FROM_PREVIOUS
} perf_origin;

typedef struct perf_operation {
    perf_kind kind;
    const char *name;
    const char *other_name; /* as nccl-tests spells it */
    perf_origin origin;
    bool sends_segments; /* the input has a segment for each rank, and not just one */
    bool to_root;        /* only the root gets a result */
    bool has_in_place_form;
} perf_operation;

extern const perf_operation perf_operations[PERF_KIND_COUNT];

/* One operation, as one rank posts it. */
typedef struct perf_case {
    const perf_operation *operation;
    perf_data data;
    int rank;
    int root;
    bool in_place;
} perf_case;

/* By either name, in any case. NULL, having said so, if there is none. */
const perf_operation *perf_find_operation(const char *name);
bool perf_has_root(const perf_operation *operation);

int perf_input_segments(const perf_case *test);
int perf_output_segments(const perf_case *test);
size_t perf_segment_bytes(const perf_case *test);
/* The size of an operation is that of its larger buffer. */
size_t perf_size(const perf_case *test);
/* Sets the count to the largest that keeps within this size. */
void perf_set_size(perf_case *test, size_t bytes);
/* Bus bandwidth over algorithm bandwidth. */
double perf_bus_factor(const perf_case *test);
/* What a segment of this rank's result must hold. */
perf_segment perf_source(const perf_case *test, int segment);

belay_status perf_post(belay_comm *comm, const perf_case *test, const void *send, void *recv,
                       const belay_opts *opts, belay_token *token);
