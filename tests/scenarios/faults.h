/* Faults, in the rank's kind of memory. Every rank of a job of two or more calls the same function,
 * with a healthy self->comm. rank_renew makes it ready for the next, unless a rank was killed.
 * The last rank is the one at fault. */
#pragma once

#include "harness/trial.h"

/* Renews the communicator for each way to differ. */
void every_mismatch_is_described(job_rank *self);
/* The same for each operation that has a root. */
void every_mismatch_in_root_is_described(job_rank *self);
void a_late_rank_is_named_at_the_deadline(job_rank *self);
/* It dies a moment into a long series of allreduces. */
void a_rank_killed_in_mid_flight_is_named(job_rank *self, size_t count);
/* Renews the communicator with a short peer_timeout, and puts the usual one back in the config. */
void a_stopped_rank_is_named_as_silent(job_rank *self);
void abort_needs_nothing_from_a_stopped_peer(job_rank *self);
/* Renews the communicator with a large max_in_flight. */
void a_flood_of_posts_ends_with_an_abort(job_rank *self);

/* Each of these renews the communicator every round. */
void a_rank_that_leaves_at_once_harms_no_slower_one(job_rank *self, int rounds);
/* Also for a group of one. */
void abort_races_with_post_and_wait(job_rank *self, int rounds);
