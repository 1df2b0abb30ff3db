/* One rank of a comparison: Belay and a peer in the same processes, on the same buffers.
 *
 * For each size every contender is warmed up and its output checked. They then take turns for some
 * rounds. A round's time is that of its slowest rank, and the result is the median round. Rank 0
 * prints "time CONTENDER OPERATION TYPE BYTES MICROSECONDS"; bench/run makes the tables. */
#include "cli.h"
#include "peer.h"
#include "perf_graph.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define ENGINES_MAX 3
#define CONTENDERS_MAX (ENGINES_MAX + 2 + PEER_CONTENDERS_MAX) /* with windows, and the floor */
#define ROUNDS_MAX 99
#define SIZES_MAX 64
#define GRAPH_LAUNCHES 10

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
    bool device_per_rank;
    bool in_place;
    bool in_graphs;
    bool in_windows;
    bool has_floor;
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
    case 'D':
        self->device_per_rank = true;
        return true;
    case 'g':
        self->in_graphs = true;
        return true;
    case 'w':
        self->in_windows = true;
        self->peer.drop_in = optarg;
        return true;
    case 'x':
        self->peer.has_bare = true;
        return true;
    case 'f':
        self->has_floor = true;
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
        {"device-per-rank", no_argument, NULL, 'D'},
        {"graphs", no_argument, NULL, 'g'},
        {"windows", optional_argument, NULL, 'w'},
        {"floor", no_argument, NULL, 'f'},
        {"bare", no_argument, NULL, 'x'},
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

static bool set_environment(benchmark *self)
{
    char host[32] = "host";
    char *rank = host + strlen(host);
    if (belay_config_get(NULL, "rank", rank, sizeof host - strlen(host)) != BELAY_OK)
        return false;
    if (self->host_per_rank &&
        (setenv("BELAY_HOST", host, 1) != 0 || setenv("NCCL_HOSTID", host, 1) != 0))
        return false;
    if (self->device_per_rank && !cli_read_int("rank", rank, 0, 1023, &self->device))
        return false;
    return (self->device == PERF_ON_HOST || set_number_variable("BELAY_DEVICE", self->device)) &&
           (!self->peer.blocks || set_number_variable("BELAY_GPU_BLOCKS", self->peer.blocks));
}

static bool meet(const benchmark *self)
{
    belay_token token;
    return ends_well(self->comm, belay_barrier(self->comm, NULL, &token), &token);
}

/* A contender's part in one measurement. */
typedef struct entry {
    const contender *library;
    const perf_case *test;
    perf_memory memory;
    int times;
    perf_graph *graph; /* of that many operations, or NULL */
} entry;

/* Gives the number of operations, or 0 if they fail. */
static int run(const entry *self)
{
    const contender *library = self->library;
    bool posted = self->graph
                      ? perf_graph_launch(self->graph, &self->memory, GRAPH_LAUNCHES) == BELAY_OK
                      : library->post(library->handle, self->test, &self->memory, self->times);
    if (!posted || !library->await(library->handle, &self->memory))
        return 0;
    return self->times * (self->graph ? GRAPH_LAUNCHES : 1);
}

static bool capture(entry *self)
{
    if (perf_graph_begin(&self->memory) != BELAY_OK)
        return false;
    bool posted =
        self->library->post(self->library->handle, self->test, &self->memory, self->times);
    return perf_graph_end(&self->memory, posted ? BELAY_OK : BELAY_ERR_DEVICE, &self->graph) ==
           BELAY_OK;
}

static bool warm_up_and_check(const benchmark *self, entry *entered)
{
    const perf_case *test = entered->test;
    if (entered->library->is_floor)
        return run(entered);
    if (self->in_graphs && !(meet(self) && run(entered) && capture(entered)))
        return false;

    entry checked = *entered;
    checked.times = test->in_place ? 1 : entered->times;
    return perf_prepare(test, &entered->memory) && meet(self) && run(&checked) &&
           output_is_right(entered->library->name, test, &entered->memory) &&
           (!test->in_place || run(entered));
}

static bool take_turns(const benchmark *self, const perf_case *test, entry *entries)
{
    for (int who = 0; who < self->contender_count; who++)
        if (!warm_up_and_check(self, &entries[who]))
            return false;

    double seconds[CONTENDERS_MAX][ROUNDS_MAX] = {0};
    for (int round = 0; round < self->rounds; round++) {
        for (int who = 0; who < self->contender_count; who++) {
            if (!meet(self))
                return false;
            double start = seconds_now();
            int done = run(&entries[who]);
            if (!done)
                return false;
            seconds[who][round] = (seconds_now() - start) / done;
        }
    }

    belay_token token;
    belay_status status = belay_allreduce(self->comm, seconds, seconds, CONTENDERS_MAX * ROUNDS_MAX,
                                          BELAY_F64, BELAY_MAX, NULL, &token);
    if (!ends_well(self->comm, status, &token))
        return false;
    for (int who = 0; who < self->contender_count && belay_comm_rank(self->comm) == 0; who++)
        printf("time %s %s %s %zu %.3f\n", self->contenders[who].name, test->operation->name,
               test->data.type->short_name, perf_size(test),
               median(seconds[who], self->rounds) * 1e6);
    return true;
}

static bool measure(const benchmark *self, const perf_case *test)
{
    size_t fitting = MAX(self->bytes_per_round / MAX(perf_size(test), 1), 1);
    entry entries[CONTENDERS_MAX] = {0};
    for (int who = 0; who < self->contender_count; who++) {
        const contender *library = &self->contenders[who];
        entries[who] = (entry){library, test, self->memory,
                               (int)MIN(fitting, (size_t)self->most_per_round), NULL};
        if (library->send) {
            entries[who].memory.send = library->send;
            entries[who].memory.recv = library->recv;
        }
    }
    bool good = take_turns(self, test, entries);
    for (int who = 0; who < self->contender_count; who++)
        perf_graph_free(entries[who].graph);
    return good;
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
    size_t bytes = MAX(self->largest, an_element_each);
    if (!perf_memory_open(&self->memory, self->device, bytes))
        return false;
    if (self->in_windows) {
        if (!contender_in_window(self->comm, &self->memory, bytes,
                                 &self->contenders[self->contender_count]))
            return false;
        self->contender_count++;
        self->peer.registered_bytes = bytes;
    }
    self->peer.shares_gpu = !self->device_per_rank;
    if (!peer_open(&self->peer, self->contenders, &self->contender_count))
        return false;
    if (self->has_floor)
        self->contenders[self->contender_count++] = contender_floor();
    return true;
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
        if (self.contenders[who].close)
            self.contenders[who].close(self.contenders[who].handle, healthy);
    perf_memory_close(&self.memory);
    return healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}
