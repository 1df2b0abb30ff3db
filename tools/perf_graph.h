/* Runs a case as a CUDA graph. Whatever fails here has been explained on stderr. */
#pragma once

#include "perf_memory.h"

typedef struct perf_graph perf_graph;

/* Captures what is posted on the memory's stream between these two. `posted` is how that went, and
 * is passed on. *graph is set only on success. */
belay_status perf_graph_begin(const perf_memory *memory);
belay_status perf_graph_end(const perf_memory *memory, belay_status posted, perf_graph **graph);
/* Back to back; it does not wait. */
belay_status perf_graph_launch(perf_graph *graph, const perf_memory *memory, int launches);
/* graph may be NULL. */
void perf_graph_free(perf_graph *graph);
