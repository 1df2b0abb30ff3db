/* Healthy collectives, in the rank's kind of memory. Every rank of a job calls the same function,
 * with a healthy self->comm, which stays healthy. */
#pragma once

#include "harness/trial.h"

void every_type_and_operator_is_exact(job_rank *self, size_t count);
/* Type, operator, count and in place or not come from the seed; offsets differ per rank too. */
void random_allreduces_are_exact(job_rank *self, uint64_t seed, int rounds, size_t max_bytes);
/* Just under, at and just over each power of two, where algorithms and chunks change. */
void sizes_around_powers_of_two_are_exact(job_rank *self, size_t min_bytes, size_t max_bytes);
void prime_counts_stay_inside_their_buffers(job_rank *self);
void delays_do_not_change_the_bits(job_rank *self, int rounds);
void empty_allreduces_keep_their_place(job_rank *self);
void barrier_waits_for_the_last_rank(job_rank *self);
void a_deep_healthy_queue_does_not_expire(job_rank *self);
