/* One rank of a comparison: Belay and a peer in the same processes, on the same buffers.
 *
 * For each size every contender is warmed up and its output checked. They then take turns for some
 * rounds. A round's time is that of its slowest rank, and the result is the median round. Rank 0
 * prints "time CONTENDER OPERATION TYPE BYTES MICROSECONDS"; bench/run makes the tables. */
#include "cli.h"
#include "peer.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define ENGINES_MAX 3
#define CONTENDERS_MAX (ENGINES_MAX + PEER_CONTENDERS_MAX)
#define ROUNDS_MAX 99
#define SIZES_MAX 64

typedef struct benchmark {
    size_t sizes[SIZES_MAX];
    int size_count;
    size_t largest;
    unsigned types;      /* a bit for each row of perf_types */
    unsigned operations; /* and of perf_operations */
    const char
        *engines[ENGINES_MAX]; /* Belay runs once with each, or else as the environment says */
    int engine_count;
    int rounds;
    int most_per_round;
    size_t bytes_per_round;
    int device;
    bool host_per_rank;
    bool in_place;
    peer_request peer;

    belay_comm *comm;
    perf_memory memory;
    contender contenders[CONTENDERS_MAX];
    int contender_count;
} benchmark;

static bool add_type(benchmark *self, const char *name)
{
    for (int i = 0; i < PERF_TYPE_COUNT; i++) {
        if (strcmp(name, perf_types[i].short_name) == 0) {
            self->types |= 1U << i;
            return true;
        }
    }
    cli_say("--type: no type \"%s\"", name);
    return false;
}

static bool add_operation(benchmark *self, const char *name)
{
    const perf_operation *operation = perf_find_operation(name);
    if (operation)
        self->operations |= 1U << operation->kind;
    return operation != NULL;
}

static bool add_engine(benchmark *self, const char *name)
{
    if (self->engine_count == ENGINES_MAX) {
        cli_say("--engine: at most %d", ENGINES_MAX);
        return false;
    }
    self->engines[self->engine_count++] = name;
    return true;
}

static bool read_flag(benchmark *self, int flag)
{
    switch (flag) {
    case 't':
        return add_type(self, optarg);
    case 'o':
        return add_operation(self, optarg);
    case 'e':
        return add_engine(self, optarg);
    case 'O':
        self->peer.own_choice = true;
        return true;
    case 'r':
        return cli_read_int("--rounds", optarg, 1, ROUNDS_MAX, &self->rounds);
    case 'n':
        return cli_read_int("--most-per-round", optarg, 1, 1000000, &self->most_per_round);
    case 'B':
        return cli_read_size("--bytes-per-round", optarg, &self->bytes_per_round);
    case 'd':
        return cli_read_int("--device", optarg, 0, 1023, &self->device);
    case 'b':
        return cli_read_int("--blocks", optarg, 1, 1024, &self->peer.blocks);
    case 'l':
        self->peer.library = optarg;
        return true;
    case 'i':
        self->in_place = true;
        return true;
    case 'H':
        self->host_per_rank = true;
        return true;
    default:
        return false;
    }
}

static bool read_arguments(benchmark *self, int argc, char **argv)
{
    static const struct option flags[] = {
        {"type", required_argument, NULL, 't'},
        {"operation", required_argument, NULL, 'o'},
        {"engine", required_argument, NULL, 'e'},
        {"own-choice", no_argument, NULL, 'O'},
        {"rounds", required_argument, NULL, 'r'},
        {"most-per-round", required_argument, NULL, 'n'},
        {"bytes-per-round", required_argument, NULL, 'B'},
        {"device", required_argument, NULL, 'd'},
        {"blocks", required_argument, NULL, 'b'},
        {"library", required_argument, NULL, 'l'},
        {"host-per-rank", no_argument, NULL, 'H'},
        {"in-place", no_argument, NULL, 'i'},
        {0},
    };
    for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;)
        if (!read_flag(self, flag))
            return false;
    if (!self->types || !self->operations || optind == argc || argc - optind > SIZES_MAX) {
        cli_say("needs a --type, an --operation and 1 to %d sizes; bench/run starts it", SIZES_MAX);
        return false;
    }
    for (; optind < argc; optind++) {
        size_t *size = &self->sizes[self->size_count++];
        if (!cli_read_size("size", argv[optind], size))
            return false;
        self->largest = MAX(self->largest, *size);
    }
    return true;
}

static bool set_environment(const benchmark *self)
{
    char host[32] = "host";
    if (self->host_per_rank &&
        (belay_config_get(NULL, "rank", host + 4, sizeof host - 4) != BELAY_OK ||
         setenv("BELAY_HOST", host, 1) != 0 || setenv("NCCL_HOSTID", host, 1) != 0))
        return false;
    return (self->device == PERF_ON_HOST || set_number_variable("BELAY_DEVICE", self->device)) &&
           (!self->peer.blocks || set_number_variable("BELAY_GPU_BLOCKS", self->peer.blocks));
}

static bool meet(const benchmark *self)
{
    belay_token token;
    return ends_well(self->comm, belay_barrier(self->comm, NULL, &token), &token);
}

static bool run(const benchmark *self, int who, const perf_case *test, int times)
{
    const contender *library = &self->contenders[who];
    return library->run(library->handle, test, &self->memory, times);
}

static bool measure(const benchmark *self, const perf_case *test)
{
    size_t bytes = perf_size(test);
    int times =
        (int)MIN(MAX(self->bytes_per_round / MAX(bytes, 1), 1), (size_t)self->most_per_round);
    for (int who = 0; who < self->contender_count; who++)
        if (!perf_prepare(test, &self->memory) || !meet(self) ||
            !run(self, who, test, test->in_place ? 1 : times) ||
            !output_is_right(self->contenders[who].name, test, &self->memory) ||
            (test->in_place && !run(self, who, test, times)))
            return false;

    double seconds[CONTENDERS_MAX][ROUNDS_MAX] = {0};
    for (int round = 0; round < self->rounds; round++) {
        for (int who = 0; who < self->contender_count; who++) {
            if (!meet(self))
                return false;
            double start = seconds_now();
            if (!run(self, who, test, times))
                return false;
            seconds[who][round] = (seconds_now() - start) / times;
        }
    }

    belay_token token;
    belay_status status = belay_allreduce(self->comm, seconds, seconds, CONTENDERS_MAX * ROUNDS_MAX,
                                          BELAY_F64, BELAY_MAX, NULL, &token);
    if (!ends_well(self->comm, status, &token))
        return false;
    for (int who = 0; who < self->contender_count && belay_comm_rank(self->comm) == 0; who++)
        printf("time %s %s %s %zu %.3f\n", self->contenders[who].name, test->operation->name,
               test->data.type->short_name, bytes, median(seconds[who], self->rounds) * 1e6);
    return true;
}

static bool measure_sizes(const benchmark *self, perf_case *test)
{
    /* MPI broadcasts only in place. */
    perf_kind kind = test->operation->kind;
    test->in_place = (kind == PERF_BROADCAST && self->device == PERF_ON_HOST) ||
                     (kind == PERF_ALLREDUCE && self->in_place);
    for (int i = 0; i < self->size_count; i++) {
        perf_set_size(test, self->sizes[i]);
        test->data.count = MAX(test->data.count, 1);
        test->data.seed++;
        if (!measure(self, test))
            return false;
    }
    return true;
}

static bool measure_all(const benchmark *self)
{
    perf_case test = {
        .data = {.redop = &perf_redops[BELAY_SUM], .ranks = belay_comm_size(self->comm)},
        .rank = belay_comm_rank(self->comm),
    };
    for (int kind = 0; kind < PERF_KIND_COUNT; kind++) {
        for (int type = 0; type < PERF_TYPE_COUNT; type++) {
            test.operation = &perf_operations[kind];
            test.data.type = &perf_types[type];
            if ((self->operations >> kind & 1) && (self->types >> type & 1) &&
                !measure_sizes(self, &test))
                return false;
        }
    }
    return meet(self);
}

/* engine may be NULL. */
static bool open_belay(benchmark *self, const char *engine)
{
    if (engine && setenv("BELAY_GPU_ENGINE", engine, 1) != 0) {
        cli_say("cannot set the environment");
        return false;
    }
    belay_comm *comm;
    belay_token token;
    belay_status status = belay_comm_create(NULL, &comm, NULL, &token);
    if (comm) {
        contender *opened = &self->contenders[self->contender_count++];
        *opened = contender_from_belay(comm);
        opened->name = engine ? engine : opened->name;
    }
    return ends_well(comm, status, &token);
}

static bool open_contenders(benchmark *self)
{
    for (int i = 0; i < MAX(self->engine_count, 1); i++)
        if (!open_belay(self, self->engines[i]))
            return false;
    self->peer.comm = self->comm = self->contenders[0].handle;
    size_t an_element_each = (size_t)belay_comm_size(self->comm) * sizeof(uint64_t);
    return perf_memory_open(&self->memory, self->device, MAX(self->largest, an_element_each)) &&
           peer_open(&self->peer, self->contenders, &self->contender_count);
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN); /* a client of MPS must not die because its reader has */
    setvbuf(stdout, NULL, _IOLBF, 0);
    benchmark self = {
        .rounds = 5,
        .most_per_round = 200,
        .bytes_per_round = (size_t)32 << 20,
        .device = PERF_ON_HOST,
    };
    if (!read_arguments(&self, argc, argv))
        return EXIT_USAGE;
    if (!set_environment(&self)) {
        cli_say("cannot set the environment");
        return EXIT_FAILURE;
    }

    bool healthy = open_contenders(&self) && measure_all(&self);
    for (int who = 0; who < self.contender_count; who++)
        self.contenders[who].close(self.contenders[who].handle, healthy);
    perf_memory_close(&self.memory);
    return healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}
