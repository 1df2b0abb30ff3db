/* Running a scenario on each GPU engine within one job, since a CUDA process is slow to start. */
#pragma once

#include "harness/job.h"

#define ENGINE_COUNT 3

/* "kernel", "auto" and "copy". */
extern const char *const engine_names[ENGINE_COUNT];

/* With the other ranks, renews the communicator on that engine. */
void use_engine(job_rank *self, const char *name);
bool engine_is(const job_rank *self, const char *name);
/* Between hosts only the kernel engine runs, whatever is asked for. */
void on_each_engine(job_rank *self, void (*scenario)(job_rank *self));

/* A job that starts on the kernel engine. */
void run_on_gpu(const char *hosts, void (*run)(job_rank *self));
/* A job of on_each_engine. */
void run_on_each_engine(const char *hosts, void (*scenario)(job_rank *self));
