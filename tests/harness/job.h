/* Runs a function in real rank processes, and lets the test kill, stop and resume them.
 *
 *     static void sums(job_rank *self) { expect_allreduce(self, 1000, 1); }
 *     TEST(two_hosts_agree) { job_run(&(job_plan){.hosts = "aabb", .run = sums}); }
 *
 * The process that starts a job is its parent. It forks, so it must never start CUDA or a
 * communicator itself. When a rank fails, or the case runs out of time, the parent prints what each
 * rank was doing and the case fails. Ranks die with their parent.
 *
 * A job lives in memory that all of them share: unless said otherwise, the parent and any thread of
 * any rank may call these functions. */
#pragma once

#include <belay.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "harness/check.h"

#define JOB_RANKS_MAX 64
#define JOB_PARENT JOB_RANKS_MAX
#define KiB ((size_t)1 << 10)
#define MiB ((size_t)1 << 20)

typedef struct job job;

typedef struct job_rank {
    job *job;
    int rank;
    int size;
    int host; /* 0 for 'a' */
    bool on_gpu;
    const void *arg;
    belay_config *config;
    belay_comm *comm;    /* unless it is NULL by then, destroyed after `run` */
    belay_opts opts;     /* for buffers from buffer_new: on a GPU, a stream of the rank's own */
    atomic_int failures; /* how often the failure callback has run */
} job_rank;

typedef struct job_plan {
    /* A letter per rank. Ranks with one letter share memory; the others use TCP. */
    const char *hosts;
    int ranks; /* instead of `hosts`: so many on one host */
    bool on_gpu;
    const char *options; /* "peer_timeout=1s max_in_flight=4" */
    /* In each rank, before CUDA and Belay start, so it has one thread. May change the config. */
    void (*prepare)(job_rank *self);
    void (*run)(job_rank *self);
    bool creates_itself; /* `run` starts without a communicator */
    uint64_t held_back;  /* bits of the ranks that only job_start_rank starts */
    const void *arg;
} job_plan;

/* ---- The parent only ---- */

job *job_start(const job_plan *plan);
void job_start_rank(job *job, int rank);
/* Waits for the ranks, of which all but the killed must succeed, and frees the job. */
void job_finish(job *job);
void job_run(const job_plan *plan);

/* ---- Faults. Each returns once it has taken effect. A rank may kill, but not stop, itself. ----
 */

void job_kill(job *job, int rank);
void job_stop(job *job, int rank);
void job_resume(job *job, int rank);

pid_t job_pid(const job *job, int rank);
/* How many different hosts the plan names. */
int job_host_count(const job *job);
int job_root_port(const job *job);
void job_await_exit(job *job, int rank);

/* ---- The board: results and meetings that do not depend on Belay ---- */

/* Publishes a value under the caller's rank, or JOB_PARENT. It may be put again. */
void job_put(job *job, const char *name, uint64_t value);
/* Waits until that rank has put the value. */
uint64_t job_get(job *job, int rank, const char *name);
/* The same without waiting: false if it has not. */
bool job_peek(job *job, int rank, const char *name, uint64_t *value);
/* Waits until every rank that is started and not killed has put the value. */
void job_await_all(job *job, const char *name);
/* 4 KiB of zeroed, shared memory for the test's own use. */
void *job_scratch(job *job);

/* ---- A rank only ---- */

/* A barrier among the ranks that are running: neither killed, stopped, ended nor held back. */
void rank_meet(job_rank *self);
void rank_set(job_rank *self, const char *name, const char *value);
/* Posts the create of self->comm, and has its failures counted. */
belay_token rank_begin_create(job_rank *self);
void rank_create(job_rank *self);
void rank_destroy(job_rank *self);
/* With the other ranks, replaces self->comm by a new one from self->config. */
void rank_renew(job_rank *self);
/* self->opts with a timeout. */
belay_opts rank_opts_within(const job_rank *self, int64_t timeout_ms);

/* What this rank is doing, to be printed if the case fails. Does nothing outside a rank. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));
void note_place(const char *file, int line);

/* One clock for all processes. */
int64_t now_ms(void);
void sleep_ms(int64_t ms);
