/* What the flight recorder adds to an 8-byte allreduce. Start one process per rank:
 *
 *     bench_recorder host|gpu ROUNDS
 *
 * No option turns the recorder off, so this program has the library's objects linked in, and the
 * linker sends the recorder's three calls through the switch below. Batches with and without it
 * then alternate on one communicator. Rank 0 prints a line for each round. */
#include <belay.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "perf_trial.h"

#define BATCH 200
#define WARM_UP_ROUNDS 5

static atomic_bool is_recording = true;
static atomic_ulong posts_recorded;

uint64_t __real_recorder_post(void *self, uint64_t number, const void *signature, int64_t now);
uint64_t __wrap_recorder_post(void *self, uint64_t number, const void *signature, int64_t now);
void __real_recorder_start(void *self, uint64_t serial, int64_t now);
void __wrap_recorder_start(void *self, uint64_t serial, int64_t now);
void __real_recorder_end(void *self, uint64_t serial, belay_status status, int64_t now);
void __wrap_recorder_end(void *self, uint64_t serial, belay_status status, int64_t now);

/* Serials count from 1, so 0 marks an operation that is not recorded. */
uint64_t __wrap_recorder_post(void *self, uint64_t number, const void *signature, int64_t now)
{
    if (!atomic_load_explicit(&is_recording, memory_order_relaxed))
        return 0;
    uint64_t serial = __real_recorder_post(self, number, signature, now);
    atomic_store_explicit(&posts_recorded, serial, memory_order_relaxed);
    return serial;
}

void __wrap_recorder_start(void *self, uint64_t serial, int64_t now)
{
    if (serial)
        __real_recorder_start(self, serial, now);
}

void __wrap_recorder_end(void *self, uint64_t serial, belay_status status, int64_t now)
{
    if (serial)
        __real_recorder_end(self, serial, status, now);
}

typedef struct trial {
    belay_comm *comm;
    perf_case test;
    perf_memory memory;
} trial;

static bool run_batch(const trial *self, int times)
{
    return perf_post_all(self->comm, &self->test, &self->memory, times) == BELAY_OK &&
           perf_await(self->comm, &self->memory) == BELAY_OK;
}

/* Without, with, with, without: so a drift within the round cancels. */
static bool run_round(const trial *self, double nanoseconds[2])
{
    for (int i = 0; i < 4; i++) {
        bool with = i == 1 || i == 2;
        atomic_store(&is_recording, with);
        if (!run_batch(self, 1))
            return false;
        double began = seconds_now();
        if (!run_batch(self, BATCH))
            return false;
        nanoseconds[with] += (seconds_now() - began) * 1e9 / (2 * BATCH);
    }
    return true;
}

static bool measure(trial *self, int rounds)
{
    self->test = (perf_case){.operation = &perf_operations[PERF_ALLREDUCE],
                             .data = {.type = &perf_types[BELAY_F32],
                                      .redop = &perf_redops[BELAY_SUM],
                                      .ranks = belay_comm_size(self->comm)},
                             .rank = belay_comm_rank(self->comm)};
    perf_set_size(&self->test, 8);
    bool is_fine = perf_prepare(&self->test, &self->memory);
    for (int round = -WARM_UP_ROUNDS; is_fine && round < rounds; round++) {
        double nanoseconds[2] = {0};
        is_fine = run_round(self, nanoseconds);
        if (is_fine && round >= 0 && self->test.rank == 0)
            printf("figure %.2f %.2f\n", nanoseconds[0], nanoseconds[1]);
    }

    uint64_t wrong = 0;
    if (!is_fine || !perf_check(&self->test, &self->memory, &wrong))
        return false;
    bool has_switched = posts_recorded == 2UL * (BATCH + 1) * (WARM_UP_ROUNDS + (unsigned)rounds);
    if (wrong || !has_switched)
        cli_say(wrong ? "the result is wrong" : "the switch has missed the recorder's calls");
    return !wrong && has_switched;
}

int main(int argc, char **argv)
{
    int rounds;
    if (argc != 3 || !cli_read_int("ROUNDS", argv[2], 1, 100000, &rounds)) {
        cli_say("usage: bench_recorder host|gpu ROUNDS");
        return EXIT_USAGE;
    }
    bool on_gpu = strcmp(argv[1], "gpu") == 0;
    setenv("BELAY_DEVICE", on_gpu ? "0" : "none", 1);

    trial self = {0};
    belay_token token;
    bool is_fine = perf_memory_open(&self.memory, on_gpu ? 0 : PERF_ON_HOST, 64);
    if (is_fine) {
        belay_comm_create(NULL, &self.comm, NULL, &token);
        is_fine = perf_explain(self.comm, belay_wait(token, BELAY_FOREVER)) == BELAY_OK &&
                  measure(&self, rounds);
    }
    if (self.comm) {
        belay_comm_destroy(self.comm, NULL, &token);
        belay_wait(token, BELAY_FOREVER);
    }
    perf_memory_close(&self.memory);
    return is_fine ? EXIT_SUCCESS : EXIT_FAILURE;
}
