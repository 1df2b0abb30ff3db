/* Forks the ranks of a story, for some rounds. Each round prints "figure NAME LIBRARY VALUE".
 * bench/run starts it under `belay run`, which gives it a root and a secret. */
#include "lifecycle.h"

#include "cli.h"
#include "cluster.h"

#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANK_SECONDS_MAX 120

typedef struct request {
    const story *story;
    int ranks;
    int rounds;
    int device;
    bool demo;
    const library *library;
    const char *library_path;
    cluster *network; /* with a host for each rank; or NULL */
} request;

static bool read_flag(request *asked, int flag)
{
    switch (flag) {
    case 'n':
        return cli_read_int("--ranks", optarg, 2, LIFECYCLE_RANKS_MAX, &asked->ranks);
    case 'r':
        return cli_read_int("--rounds", optarg, 1, 999, &asked->rounds);
    case 'd':
        return cli_read_int("--device", optarg, 0, 1023, &asked->device);
    case 'D':
        asked->demo = true;
        return true;
    case 'l':
#if BENCH_HAS_NCCL
        asked->library = &nccl_library;
        asked->library_path = optarg;
        return true;
#else
        cli_say("--library: this build did not find nccl.h");
        return false;
#endif
    default:
        return false;
    }
}

static bool read_arguments(request *asked, int argc, char **argv)
{
    static const struct option flags[] = {
        {"ranks", required_argument, NULL, 'n'},  {"rounds", required_argument, NULL, 'r'},
        {"device", required_argument, NULL, 'd'}, {"library", required_argument, NULL, 'l'},
        {"demo", no_argument, NULL, 'D'},         {0},
    };
    for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;)
        if (!read_flag(asked, flag))
            return false;
    for (const story *each = stories; each->name && optind == argc - 1; each++)
        if (strcmp(each->name, argv[optind]) == 0)
            asked->story = each;
    if (!asked->story) {
        cli_say("needs the name of a story; bench/run starts it");
        return false;
    }
    if (asked->library_path && (asked->story->needs_belay || asked->device == PERF_ON_HOST)) {
        cli_say("NCCL cannot act out %s here", asked->story->name);
        return false;
    }
    return true;
}

static _Noreturn void be_rank(const request *asked, board *shared, int rank, int victim)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(RANK_SECONDS_MAX);
    participant self = {
        .library = asked->library,
        .library_path = asked->library_path,
        .board = shared,
        .rank = rank,
        .victim = victim,
        .rounds = asked->rounds,
        .demo = asked->demo,
        .test.operation = &perf_operations[PERF_ALLREDUCE],
        .test.data = {&perf_types[BELAY_F32], &perf_redops[BELAY_SUM], .ranks = asked->ranks},
        .test.rank = rank,
    };
    /* Opening the buffers also makes the CUDA context. */
    bool good = set_number_variable("BELAY_RANK", rank) &&
                (!asked->network || cluster_enter(asked->network, rank)) &&
                perf_memory_open(&self.memory, asked->device, asked->story->buffer_bytes) &&
                asked->story->act(&self);
    if (!good)
        _exit(EXIT_FAILURE); /* work may be pending, for which CUDA's exit would wait */
    perf_memory_close(&self.memory);
    exit(EXIT_SUCCESS);
}

/* Ranks that are left after a failure die with this process. */
static bool run_job(const request *asked, board *shared, int victim)
{
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &between_processes,
                         (unsigned)(asked->ranks - (victim >= 0)));

    pid_t victim_pid = 0;
    for (int rank = 0; rank < asked->ranks; rank++) {
        pid_t pid = fork();
        if (pid == 0)
            be_rank(asked, shared, rank, victim);
        if (pid < 0) {
            cli_say("cannot fork: %s", strerror(errno));
            return false;
        }
        if (rank == victim)
            victim_pid = pid;
    }

    int status;
    for (pid_t pid; (pid = wait(&status)) > 0;) {
        if (pid == victim_pid ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : status == 0)
            continue;
        cli_say("a rank of %s failed%s%s", asked->story->name, WIFSIGNALED(status) ? ": " : "",
                WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
        return false;
    }
    return pthread_barrier_destroy(&shared->barrier) == 0;
}

static bool open_network(request *asked)
{
    asked->network = cluster_open(&(cluster_plan){.hosts = asked->ranks, .rails = 1});
    if (!asked->network) {
        cli_say("%s", cluster_problem());
        puts("figure no-namespaces");
        return false;
    }
    char root[80];
    snprintf(root, sizeof root, "%s:29400", cluster_address(asked->network, (cable){0, 0}).text);
    return setenv("BELAY_ROOT", root, 1) == 0 && unsetenv("BELAY_RAILS") == 0;
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    request asked = {.ranks = 2, .rounds = 1, .device = PERF_ON_HOST, .library = &belay_library};
    if (!read_arguments(&asked, argc, argv))
        return EXIT_USAGE;
    if (asked.story->is_apart && !open_network(&asked))
        return EXIT_FAILURE;

    board *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    /* These ranks may be killed, so they must not find an MPS server. */
    if (shared == MAP_FAILED || setenv("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent", 1) != 0 ||
        !set_number_variable("BELAY_SIZE", asked.ranks) ||
        (asked.device != PERF_ON_HOST && !set_number_variable("BELAY_DEVICE", asked.device))) {
        cli_say("cannot start: %s", strerror(errno));
        return EXIT_FAILURE;
    }

    for (int job = 0; job < (asked.story->repeats_itself ? 1 : asked.rounds); job++)
        if (!run_job(&asked, shared, asked.story->kills ? job % asked.ranks : -1))
            return EXIT_FAILURE;
    return EXIT_SUCCESS;
}
