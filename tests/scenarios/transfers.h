/* Sends and receives between ranks 0 and 1, in the rank's kind of memory. Both ranks of a job of
 * two call the same function, with a healthy self->comm. */
#pragma once

#include "harness/trial.h"

/* Rank `from` sends so many floats to the other. */
trial transfer_from(const job_rank *self, int from, size_t count, uint64_t seed);

/* On a GPU, the ones that wait have streams of their own. */
void waiting_transfers_block_nothing_else(job_rank *self);
/* Each rank posts a large send and then a receive. On a stream, only a group can finish. */
void both_ranks_send_first(job_rank *self, bool is_grouped);
/* These two fail the communicator. */
void a_cycle_on_a_stream_ends_at_its_deadline(job_rank *self);
void transfers_of_different_sizes_are_a_mismatch(job_rank *self, size_t sent, size_t expected);
