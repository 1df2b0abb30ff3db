/* The output of belay perf: nccl-tests' table, or one line of JSON. Only rank 0 prints. The JSON
 * holds only numbers and names from fixed tables, so nothing in it needs escaping. */
#pragma once

#include "perf_plan.h"

typedef struct perf_result {
    double seconds; /* per operation, the mean over the ranks */
    uint64_t wrong; /* elements, over all ranks and checks */
} perf_result;

typedef struct perf_report {
    const perf_plan *plan;
    size_t rows;
    double bus_bandwidth_sum;
} perf_report;

void perf_report_begin(perf_report *report, const perf_plan *plan, int ranks, int device);
/* results: out of place, then in place. */
void perf_report_row(perf_report *report, const perf_case *test, const perf_result results[2]);
/* status is BELAY_OK if the run got to its end. */
void perf_report_end(const perf_report *report, belay_status status, uint64_t wrong);
