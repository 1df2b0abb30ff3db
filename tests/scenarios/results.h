/* Healthy collectives, in the rank's kind of memory. Every rank of a job calls the same function,
 * with a healthy self->comm, which stays healthy. */
#pragma once

#include "harness/trial.h"

void every_type_and_operator_is_exact(job_rank *self, size_t count);
/* With segments of about that size, out of place and in place. With 0, pointers are NULL. */
void every_operation_is_exact(job_rank *self, size_t bytes);
/* Operation, type, operator, count, root and grouping come from the seed. Offsets, and in place or
 * not, differ per rank too. */
void random_operations_are_exact(job_rank *self, uint64_t seed, int rounds, size_t max_bytes);
/* Just under, at and just over each power of two, where algorithms and chunks change. */
void sizes_around_powers_of_two_are_exact(job_rank *self, size_t min_bytes, size_t max_bytes);
void prime_counts_stay_inside_their_buffers(job_rank *self);
/* Gives a digest of the results, to compare with another run's. */
uint64_t delays_do_not_change_the_bits(job_rank *self, int rounds);
/* For two ranks or more. */
void special_values_follow_one_rule_on_each_rank(job_rank *self);
void empty_allreduces_keep_their_place(job_rank *self);
void barrier_waits_for_the_last_rank(job_rank *self);
void a_deep_healthy_queue_does_not_expire(job_rank *self);
