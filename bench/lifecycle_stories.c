#include "cli.h"
#include "lifecycle.h"

#include <math.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#if BELAY_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

#define MIB ((size_t)1 << 20)
#define LARGE (64 * MIB)
#define FLOOD_POSTS 5000
#define SETTLE_MS 1000
#define IDLE_MS 2000
#define SERIES 1000

static void sleep_ms(int ms)
{
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000L}, NULL);
}

static void meet(participant *self)
{
    pthread_barrier_wait(&self->board->barrier);
}

/* Prints the largest of the ranks' values. */
static void publish(participant *self, const char *figure, double value)
{
    self->board->values[self->rank] = value;
    meet(self);
    for (int rank = 0; rank < self->test.data.ranks; rank++)
        if (rank != self->victim)
            value = fmax(value, self->board->values[rank]);
    if (self->rank == (self->victim == 0 ? 1 : 0) && !self->demo)
        printf("figure %s %s %.4f\n", figure, self->opened.name, value);
    meet(self);
}

static bool load(participant *self, size_t bytes)
{
    self->test.data.count = bytes / sizeof(float);
    self->test.data.seed++;
    return perf_prepare(&self->test, &self->memory);
}

static bool reduce_often(participant *self, int times)
{
    const contender *library = &self->opened;
    return library->post(library->handle, &self->test, &self->memory, times) &&
           library->await(library->handle, &self->memory);
}

static bool reduce(participant *self)
{
    return reduce_often(self, 1);
}

static bool is_right(const participant *self)
{
    return output_is_right(self->opened.name, &self->test, &self->memory);
}

static bool prepare(participant *self)
{
    return !self->library->prepare || self->library->prepare(self);
}

static bool start(participant *self, size_t bytes)
{
    if (!load(self, bytes) || !prepare(self))
        return false;
    meet(self);
    return self->library->create(self) && reduce(self) && is_right(self);
}

static bool finish(participant *self)
{
    meet(self);
    self->opened.close(self->opened.handle, true);
    meet(self);
    return true;
}

static bool time_create(participant *self)
{
    if (!load(self, MIB) || !prepare(self))
        return false;
    self->board->moment = seconds_now(); /* the last to arrive writes last */
    meet(self);
    if (!self->library->create(self) || !reduce(self))
        return false;
    publish(self, "create", (seconds_now() - self->board->moment) * 1e3);
    return is_right(self) && finish(self);
}

static double cpu_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

static bool measure_idle_cpu(participant *self)
{
    if (!start(self, MIB))
        return false;
    meet(self);
    sleep_ms(SETTLE_MS);
    double before = cpu_seconds();
    double since = seconds_now();
    sleep_ms(IDLE_MS);
    publish(self, "idle", 100 * (cpu_seconds() - before) / (seconds_now() - since));
    return finish(self);
}

/* Resident memory, with each shared page divided among those that map it. NAN if it is unknown. */
static double host_mib(void)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    if (!file)
        return NAN;
    double kib = NAN;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, "Pss:", 4) == 0)
            kib = strtod(line + 4, NULL);
    fclose(file);
    return kib / 1024;
}

/* Of the whole GPU. */
static double device_mib(const participant *self)
{
#if BELAY_HAS_CUDA
    size_t unused;
    size_t total;
    if (self->memory.device != PERF_ON_HOST && cudaMemGetInfo(&unused, &total) == cudaSuccess)
        return (double)(total - unused) / MIB;
#endif
    (void)self;
    return NAN;
}

static bool measure_memory(participant *self)
{
    static const size_t sizes[] = {8, 32 << 10, MIB, LARGE};
    if (!load(self, LARGE) || !prepare(self))
        return false;
    meet(self);
    double host_before = host_mib();
    double device_before = device_mib(self);
    meet(self);

    if (!self->library->create(self))
        return false;
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (!load(self, sizes[i]) || !reduce(self) || !is_right(self))
            return false;
    meet(self);
    publish(self, "host-memory", host_mib() - host_before);
    if (self->memory.device != PERF_ON_HOST)
        publish(self, "gpu-memory", (device_mib(self) - device_before) / self->test.data.ranks);
    return finish(self);
}

typedef struct notice {
    sem_t given;
    double moment;
} notice;

static void take_notice(belay_comm *comm, const belay_failure *failure, void *arg)
{
    (void)comm;
    (void)failure;
    notice *news = arg;
    news->moment = seconds_now();
    sem_post(&news->given);
}

/* The survivors are waiting in an allreduce when the victim dies. */
static bool time_kill(participant *self)
{
    static notice news;
    sem_init(&news.given, 0, 0);
    if (!load(self, MIB) || !self->library->create(self) ||
        belay_comm_on_failure(self->opened.handle, take_notice, &news) != BELAY_OK || !reduce(self))
        return false;
    if (self->rank == self->victim) {
        sleep_ms(200);
        if (self->demo)
            printf("rank %d gets SIGKILL while the others wait for it\n", self->rank);
        self->board->moment = seconds_now();
        raise(SIGKILL);
    }
    if (!is_right(self) || !self->library->post(self))
        return false;

    sem_wait(&news.given);
    const belay_failure *failure = belay_comm_failure(self->opened.handle);
    if (failure->cause != BELAY_ERR_PEER_DEAD || failure->rank != self->victim) {
        cli_say("rank %d was killed, but the verdict is: %s", self->victim, failure->message);
        return false;
    }
    double ms = (news.moment - self->board->moment) * 1e3;
    if (self->demo)
        printf("rank %d's callback ran %.2f ms later: %s\n", self->rank, ms, failure->message);
    publish(self, "kill", ms);
    return finish(self);
}

/* The survivors are waiting in an allreduce when the victim dies. They shrink and run it again. */
static bool time_recovery(participant *self)
{
    if (!load(self, MIB) || !self->library->create(self) || !reduce(self))
        return false;
    if (self->rank == self->victim) {
        sleep_ms(200);
        self->board->moment = seconds_now();
        raise(SIGKILL);
    }
    /* The input of the smaller group: both allreduces leave it as it is. */
    int ranks = self->test.data.ranks--;
    self->test.rank -= self->rank > self->victim;
    if (!load(self, MIB) || !self->library->post(self))
        return false;

    belay_comm *survivors = NULL;
    belay_token token;
    contender parent = self->opened;
    belay_status cause = belay_wait(self->last_post, BELAY_FOREVER);
    double noticed = seconds_now();
    belay_status posted = belay_comm_shrink(parent.handle, NULL, 0, &survivors, NULL, &token);
    if (!ends_well(survivors, posted, &token))
        return false;
    double shrunk = seconds_now();
    self->opened = contender_from_belay(survivors);
    if (!reduce(self))
        return false;
    double reduced = seconds_now();
    if (cause != BELAY_ERR_PEER_DEAD || !is_right(self))
        return false;

    self->test.data.ranks = ranks;
    publish(self, "recover", (reduced - self->board->moment) * 1e3);
    publish(self, "recover-notice", (noticed - self->board->moment) * 1e3);
    publish(self, "recover-shrink", (shrunk - noticed) * 1e3);
    parent.close(parent.handle, true);
    return finish(self);
}

static bool agree_often(participant *self, int times)
{
    belay_comm *comm = self->opened.handle;
    uint64_t all = UINT64_MAX << 1 << (self->test.data.ranks - 1);
    for (int i = 0; i < times; i++) {
        belay_agreement result;
        belay_token token;
        belay_status posted =
            belay_comm_agree(comm, ~((uint64_t)1 << self->rank), &result, NULL, &token);
        if (!ends_well(comm, posted, &token))
            return false;
        if (result.flags != all || result.failed) {
            cli_say("agree gave a wrong result");
            return false;
        }
    }
    return true;
}

/* Each round times a series of each, one call after another. */
static bool time_agree(participant *self)
{
    if (!start(self, 8) || !agree_often(self, 1))
        return false;
    for (int round = 0; round < self->rounds; round++) {
        meet(self);
        double since = seconds_now();
        if (!reduce_often(self, SERIES))
            return false;
        publish(self, "agree-allreduce", (seconds_now() - since) * 1e6 / SERIES);
        since = seconds_now();
        if (!agree_often(self, SERIES))
            return false;
        publish(self, "agree", (seconds_now() - since) * 1e6 / SERIES);
    }
    return is_right(self) && finish(self);
}

static void *abort_soon(void *arg)
{
    participant *self = arg;
    sleep_ms(50);
    self->board->moment = seconds_now();
    self->library->abort(self);
    return NULL;
}

/* From another thread's abort to an idle stream or, on the host, to the last token's end. */
static bool time_release(participant *self, double *ms)
{
    pthread_t monitor;
    self->board->moment = INFINITY;
    if (pthread_create(&monitor, NULL, abort_soon, self) != 0) {
        cli_say("cannot start a thread");
        return false;
    }
    bool released = self->memory.device == PERF_ON_HOST
                        ? belay_wait(self->last_post, BELAY_FOREVER) == BELAY_ERR_ABORTED
                        : perf_memory_wait(&self->memory);
    *ms = (seconds_now() - self->board->moment) * 1e3;
    pthread_join(monitor, NULL);
    if (!released || *ms < 0)
        cli_say("the work did not wait for the abort");
    return released && *ms >= 0;
}

/* Returns how many posts were accepted before Belay asked for a pause. */
static int flood(participant *self)
{
    int accepted = 0;
    belay_token token;
    while (accepted < FLOOD_POSTS &&
           belay_allreduce(self->opened.handle, self->memory.send, self->memory.recv,
                           self->test.data.count, BELAY_F32, BELAY_SUM, &self->memory.opts,
                           &token) == BELAY_IN_PROGRESS) {
        self->last_post = token;
        accepted++;
    }
    return accepted;
}

/* Only rank 0 posts, so its work waits until it is aborted. */
static bool time_aborts(participant *self, bool flooded)
{
    for (int round = 0; round < self->rounds; round++) {
        if (!start(self, flooded ? 16 * MIB : MIB))
            return false;
        meet(self);
        double ms = 0;
        int more = 0;
        if (self->rank == 0) {
            if (!self->library->post(self))
                return false;
            more = flooded ? flood(self) : 0;
            if (!time_release(self, &ms))
                return false;
        }
        publish(self, flooded ? "flood" : "abort", ms);
        if (flooded)
            publish(self, "flood-posts", 1 + more);
        finish(self);
    }
    return true;
}

static bool time_single_abort(participant *self)
{
    return time_aborts(self, false);
}

static bool time_flooded_abort(participant *self)
{
    return time_aborts(self, true);
}

const story stories[] = {
    {"create", time_create, MIB, .repeats_itself = false},
    {"idle", measure_idle_cpu, MIB, .repeats_itself = false},
    {"memory", measure_memory, LARGE, .repeats_itself = false},
    {"kill", time_kill, MIB, .kills = true, .needs_belay = true},
    {"recover", time_recovery, MIB, .kills = true, .needs_belay = true},
    {"agree", time_agree, MIB, .repeats_itself = true, .needs_belay = true},
    {"agree-apart", time_agree, MIB, .repeats_itself = true, .needs_belay = true, .is_apart = true},
    {"abort", time_single_abort, MIB, .repeats_itself = true},
    {"flood", time_flooded_abort, 16 * MIB, .repeats_itself = true, .needs_belay = true},
    {0},
};
