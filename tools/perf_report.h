/* The output of belay perf: for each operation nccl-tests' table, or one line of JSON. The JSON
 * holds only numbers and names from fixed tables, so nothing in it needs escaping. */
#pragma once

#include "perf_plan.h"

typedef struct perf_job {
    int ranks;
    int device;
    char engine[16]; /* the option gpu_engine, if there is a device */
} perf_job;

typedef struct perf_result {
    double seconds; /* per operation, the mean over the ranks */
    uint64_t wrong; /* elements, over all ranks and checks */
} perf_result;

typedef struct perf_report {
    const perf_plan *plan;
    size_t results;
    double bus_bandwidth_sum;
    uint64_t wrong;
} perf_report;

void perf_report_begin(perf_report *report, const perf_plan *plan, const perf_job *job,
                       const perf_operation *operation);
/* results: out of place, then in place if the operation has that form. */
void perf_report_row(perf_report *report, const perf_case *test, const perf_result results[2]);
/* status is BELAY_OK if the run got to its end. */
void perf_report_end(const perf_report *report, belay_status status);
