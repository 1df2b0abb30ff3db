/* Runs a case on real buffers: its input, the operations, and the check of its result. Whatever
 * fails here has been explained on stderr. */
#pragma once

#include "perf_memory.h"
#include "perf_operation.h"

/* Where the case's input and output lie. In place, both are within memory->recv. */
void *perf_send_buffer(const perf_case *test, const perf_memory *memory);
void *perf_recv_buffer(const perf_case *test, const perf_memory *memory);

/* Loads the input, and gives the rest of the output a wrong value in every element. */
bool perf_prepare(const perf_case *test, const perf_memory *memory);
/* Adds the elements of this rank's result that are wrong. */
bool perf_check(const perf_case *test, const perf_memory *memory, uint64_t *wrong);

/* Passes a status on, and prints the cause if it is an error. comm may be NULL. */
belay_status perf_explain(belay_comm *comm, belay_status status);
/* Host operations run one at a time, since the buffers belong to each. A stream keeps its own in
 * order, so they are posted back to back. */
belay_status perf_post_all(belay_comm *comm, const perf_case *test, const perf_memory *memory,
                           int times);
/* Waits for what was posted, or launched in a graph. */
belay_status perf_await(belay_comm *comm, const perf_memory *memory);
