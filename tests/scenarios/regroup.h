/* Agree, shrink, grow and join on self->comm, for the stories about recovery. In a rank only.
 *
 * self->rank and self->size follow the communicator. A rank's seat is its place in the job's plan,
 * by which job_kill and the board know it. */
#pragma once

#include "harness/trial.h"

#define SHORT_PEER_TIMEOUT "peer_timeout=500ms"

/* Takes effect at its first call, which must come before the rank changes. */
int seat_of(const job_rank *self);

belay_agreement expect_agree(job_rank *self, uint64_t vote);
belay_status try_agree(job_rank *self, uint64_t vote, int64_t timeout_ms, belay_agreement *result);

/* Waits for the token of a shrink, grow or join. If it ends OK, `made` takes the place of
 * self->comm, which is destroyed; if not, `made` is destroyed. */
belay_status switch_to(job_rank *self, belay_comm *made, belay_token token);
belay_status try_shrink(job_rank *self, const int *exclude, int n_exclude, int64_t timeout_ms);
#define expect_shrink(self) expect_status(try_shrink(self, NULL, 0, 0), BELAY_OK)
void expect_grow(job_rank *self, int max_new);
/* Agrees until so many wait. */
void await_joiners(job_rank *self, int count);
/* Destroys self->comm first, if there is one. */
void expect_join(job_rank *self);
/* For a plan with creates_itself: the first `founders` seats create, and the others do nothing. */
void found_job(job_rank *self, int founders);

/* A digit for each rank: "023". It also runs an allreduce. */
#define expect_slots(self, slots) (note_place(HERE), check_slots(HERE, self, slots))
void check_slots(const char *file, int line, job_rank *self, const char *slots);
/* Gives the loss, so that its message can be checked. */
belay_loss expect_loss(job_rank *self, int index, int rank, belay_status cause);
