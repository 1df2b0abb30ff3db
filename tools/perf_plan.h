/* What belay perf is to measure: the table of operations, and the flags. */
#pragma once

#include "perf_data.h"

/* A new collective is a new row of the table in perf_plan.c. */
typedef struct perf_operation {
    const char *name;
    const char *other_name; /* as nccl-tests spells it */
    belay_status (*post)(belay_comm *comm, const perf_case *test, const void *send, void *recv,
                         const belay_opts *opts, belay_token *token);
    uint64_t (*count_wrong)(const perf_case *test, const void *result);
    /* Bus bandwidth over algorithm bandwidth. */
    double (*bus_factor)(int ranks);
} perf_operation;

typedef struct perf_plan {
    const perf_operation *operation;
    size_t least_bytes;
    size_t most_bytes;
    size_t step_bytes; /* if it is 0, sizes grow by step_factor */
    int step_factor;
    int iterations;
    int warmups;
    int checks;
    unsigned types;     /* a bit for each row of perf_types */
    unsigned redops;    /* and of perf_redops */
    const char *device; /* for the option `device`, or NULL */
    bool gpu_by_local_rank;
    bool json;
    bool wants_help;
} perf_plan;

extern const char perf_help[];

/* Says what is wrong if it returns false. */
bool perf_plan_read(int argc, char **argv, perf_plan *plan);
size_t perf_plan_next_size(const perf_plan *plan, size_t bytes);
/* Whether this row of perf_types is measured with this row of perf_redops. */
bool perf_plan_has(const perf_plan *plan, int type, int redop);
