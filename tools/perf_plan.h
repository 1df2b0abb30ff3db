/* What belay perf is to measure: its flags. */
#pragma once

#include "perf_operation.h"

typedef struct perf_plan {
    unsigned operations; /* a bit for each row of perf_operations */
    size_t least_bytes;
    size_t most_bytes;
    size_t step_bytes; /* if it is 0, sizes grow by step_factor */
    int step_factor;
    int iterations;
    int warmups;
    int checks;
    int graph_launches; /* 0: no graphs */
    int root;           /* or PERF_ALL_RANKS, for each in turn */
    unsigned types;     /* a bit for each row of perf_types */
    unsigned redops;    /* and of perf_redops */
    const char *device; /* for the option `device`, or NULL */
    const char *engine; /* for `gpu_engine`, or NULL */
    bool gpu_by_local_rank;
    bool json;
    bool wants_help;
} perf_plan;

extern const char perf_help[];

/* Says what is wrong if it returns false. */
bool perf_plan_read(int argc, char **argv, perf_plan *plan);
size_t perf_plan_next_size(const perf_plan *plan, size_t bytes);
/* Whether the operation is measured with these rows of perf_types and perf_redops. */
bool perf_plan_has(const perf_plan *plan, const perf_operation *operation, int type, int redop);
