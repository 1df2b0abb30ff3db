/* A fault at a random moment of a queue of operations: every token ends, and every OK is checked.
 * Every rank of a job of two or more calls the same function, with a healthy self->comm. */
#pragma once

#include "harness/cluster.h"
#include "harness/trial.h"

/* As a kind: one operation of each. */
#define DO_EACH_KIND DO_KINDS

/* The seed picks the moment, the sizes and, for an abort, the rank. */
void an_abort_strikes(job_rank *self, operation_kind kind, uint64_t seed);
/* The last rank dies. */
void a_kill_strikes(job_rank *self, operation_kind kind, uint64_t seed);

/* Runs a job on hosts that two rails join. self->arg is the cluster. Skips the case where
 * namespaces are not to be had. */
void run_on_two_rails(job_plan plan);
/* In such a job. It renews the communicator first, and mends the rail afterwards. */
void a_pulled_rail_strikes(job_rank *self, operation_kind kind, uint64_t seed);
