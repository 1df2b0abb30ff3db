/* Communicators that come and go. Every rank calls these, without a communicator. */
#pragma once

#include "harness/trial.h"

void cycle_create_and_destroy(job_rank *self);
void cycle_create_and_abort(job_rank *self);
/* The ranks have no transport in common. */
void cycle_failed_create(job_rank *self);

/* After a few cycles to warm up, so many more leave no descriptor, thread or mapping behind. */
void holdings_stay_flat(job_rank *self, void (*cycle)(job_rank *self), int cycles);
