/* Runs a case as a CUDA graph. Whatever fails here has been explained on stderr. */
#pragma once

#include "perf_trial.h"

typedef struct perf_graph perf_graph;

/* Captures `times` operations. *graph is set only on success. */
belay_status perf_graph_capture(belay_comm *comm, const perf_case *test, const perf_memory *memory,
                                int times, perf_graph **graph);
/* Launches it back to back, and waits for the last. */
belay_status perf_graph_replay(belay_comm *comm, perf_graph *graph, const perf_memory *memory,
                               int launches);
/* graph may be NULL. */
void perf_graph_free(perf_graph *graph);
