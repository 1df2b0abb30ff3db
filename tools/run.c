/* belay run: starts this machine's ranks under a keeper, relays their output and the user's
 * signals, and reports how each ends. */
#include "cli.h"
#include "run_keeper.h"
#include "run_relay.h"

#include <belay.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NODES_MAX 65536
#define ECHO_MS 200
#define EXIT_LAUNCHER_FAILED 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNALLED 128

static const char help[] =
    "Usage: belay run [-n RANKS] [FLAG...] [--] PROGRAM [ARGUMENT...]\n\n"
    "Starts the ranks of a job on this machine. If one dies, the others keep running.\n"
    "Exits with the status of the first rank that fails.\n\n"
    "  -n, --ranks N         ranks on this machine (1)\n"
    "      --no-prefix       do not put \"[RANK] \" before each line of output\n"
    "  -q, --quiet           report only the ranks that fail\n"
    "  -h, --help            show this\n\n"
    "For several machines, start it once on each, with the same -n:\n"
    "      --nodes N         how many machines\n"
    "      --node-rank I     which one this is, from 0\n"
    "      --root HOST:PORT  where rank 0 listens, on machine 0 (BELAY_ROOT)\n"
    "They share the secret in BELAY_SECRET or, without it, in the user's secret file.\n";

typedef struct request {
    int ranks;
    int nodes;
    int node_rank;
    char *root;
    bool no_prefix;
    bool quiet;
    bool wants_help;
} request;

typedef struct job {
    keeper_plan plan;
    relay streams[LOCAL_RANKS_MAX][2];
    bool quiet;
    int status;
} job;

/* For the signal handlers. */
static volatile sig_atomic_t keeper_socket = -1;
static _Atomic long long first_interrupt_ms;

static bool read_flag(int flag, request *asked)
{
    switch (flag) {
    case 'n':
        return cli_read_int("-n", optarg, 1, LOCAL_RANKS_MAX, &asked->ranks);
    case 'N':
        return cli_read_int("--nodes", optarg, 1, NODES_MAX, &asked->nodes);
    case 'I':
        return cli_read_int("--node-rank", optarg, 0, NODES_MAX - 1, &asked->node_rank);
    case 'R':
        asked->root = cli_trim(optarg);
        return true;
    case 'P':
        asked->no_prefix = true;
        return true;
    case 'q':
        asked->quiet = true;
        return true;
    case 'h':
        asked->wants_help = true;
        return true;
    default:
        return false;
    }
}

static bool read_flags(int argc, char **argv, request *asked)
{
    static const struct option flags[] = {
        {"ranks", required_argument, NULL, 'n'},
        {"nodes", required_argument, NULL, 'N'},
        {"node-rank", required_argument, NULL, 'I'},
        {"root", required_argument, NULL, 'R'},
        {"no-prefix", no_argument, NULL, 'P'},
        {"quiet", no_argument, NULL, 'q'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    /* The + leaves the program's own flags alone. */
    for (int flag; (flag = getopt_long(argc, argv, "+n:qh", flags, NULL)) != -1;)
        if (!read_flag(flag, asked))
            return false;
    return true;
}

static bool is_set(const char *variable)
{
    const char *value = getenv(variable);
    return value && value[strspn(value, " \t\r\n")];
}

/* The library judges it, so that a mistake gives one message and starts nothing. */
static bool is_option_value(const char *what, const char *name, const char *value)
{
    belay_config *config = belay_config_new();
    bool good = belay_config_set(config, name, value) == BELAY_OK;
    if (!good)
        cli_say("%s: %s", what, belay_last_error());
    belay_config_free(config);
    return good;
}

static bool is_sound(const request *asked)
{
    if (asked->nodes > 1 && asked->node_rank < 0) {
        cli_say("--nodes needs --node-rank, from 0 to %d", asked->nodes - 1);
        return false;
    }
    if (asked->node_rank >= asked->nodes) {
        cli_say("--node-rank %d is not below --nodes %d", asked->node_rank, asked->nodes);
        return false;
    }
    if (asked->root ? !*asked->root : asked->nodes > 1 && !is_set("BELAY_ROOT")) {
        cli_say("say where rank 0 listens, with --root HOST:PORT");
        return false;
    }
    char size[16];
    snprintf(size, sizeof size, "%d", asked->nodes * asked->ranks);
    return is_option_value("too many ranks", "size", size) &&
           (!asked->root || is_option_value("--root", "root", asked->root));
}

/* The socket stays bound for the life of the job and never listens: the kernel then gives its port
 * to nobody else, while rank 0 can still listen on it. */
static bool set_local_root(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (holder < 0 || bind(holder, (struct sockaddr *)&address, length) != 0 ||
        setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        getsockname(holder, (struct sockaddr *)&address, &length) != 0)
        return false;

    char root[32];
    snprintf(root, sizeof root, "127.0.0.1:%d", ntohs(address.sin_port));
    return setenv("BELAY_ROOT", root, 1) == 0;
}

static bool set_random_secret(void)
{
    uint64_t words[4];
    if (getentropy(words, sizeof words) != 0)
        return false;
    char secret[2 * sizeof words + 1];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        snprintf(secret + 16 * i, 17, "%016" PRIx64, words[i]);
    return setenv("BELAY_SECRET", secret, 1) == 0;
}

static bool set_environment(const request *asked)
{
    if (!set_number_variable("BELAY_SIZE", asked->nodes * asked->ranks) ||
        (asked->root && setenv("BELAY_ROOT", asked->root, 1) != 0))
        return false;
    if (asked->nodes > 1)
        return true;
    return (asked->root || set_local_root()) && (is_set("BELAY_SECRET") || set_random_secret());
}

static bool open_streams(job *self, bool with_prefix)
{
    for (int i = 0; i < self->plan.count; i++) {
        for (int kind = 0; kind < 2; kind++) {
            int ends[2];
            if (pipe2(ends, O_CLOEXEC) != 0 || fcntl(ends[0], F_SETFL, O_NONBLOCK) != 0)
                return false;
            relay *stream = &self->streams[i][kind];
            *stream = (relay){.from = ends[0], .to = STDOUT_FILENO + kind};
            if (with_prefix)
                snprintf(stream->prefix, sizeof stream->prefix, "[%d] ", self->plan.first_rank + i);
            self->plan.output[i][kind] = ends[1];
        }
    }
    return true;
}

static void tell_keeper(int number)
{
    unsigned char byte = (unsigned char)number;
    send(keeper_socket, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* sudo and timeout deliver one interrupt twice, in quick succession. */
static bool is_second_interrupt(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long long now_ms = now.tv_sec * 1000LL + now.tv_nsec / 1000000;
    if (!first_interrupt_ms)
        first_interrupt_ms = now_ms;
    return now_ms - first_interrupt_ms > ECHO_MS;
}

/* A handler, so that it works while output is blocked. */
static void forward_signal(int number)
{
    int saved_errno = errno;
    if (number == SIGTSTP) {
        /* SIGTSTP does nothing to a process without a terminal. */
        tell_keeper(SIGSTOP);
        raise(SIGSTOP);
    } else {
        tell_keeper(number == SIGINT && is_second_interrupt() ? SIGKILL : number);
    }
    /* A stopped rank acts on no signal until it runs again. */
    if (number != SIGUSR1 && number != SIGUSR2)
        tell_keeper(SIGCONT);
    errno = saved_errno;
}

static void forward_signals(void)
{
    static const int forwarded[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP};
    /* No SA_RESTART: ThreadSanitizer holds a handler back until the blocked call returns. */
    struct sigaction action = {.sa_handler = forward_signal};
    for (size_t i = 0; i < COUNT_OF(forwarded); i++) {
        struct sigaction before;
        sigaction(forwarded[i], &action, &before);
        if (forwarded[i] == SIGHUP && before.sa_handler == SIG_IGN)
            signal(SIGHUP, SIG_IGN); /* under nohup */
    }
    signal(SIGPIPE, SIG_IGN);
}

/* Returns its pid, or -1. */
static pid_t start_keeper(job *self)
{
    int ends[2];
    /* If the keeper is killed, what the ranks leave behind comes to this process. */
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;

    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    signal(SIGCHLD, SIG_DFL);
    pid_t pid = fork();
    if (pid < 0)
        return -1;
    for (int i = 0; i < self->plan.count; i++)
        for (int kind = 0; kind < 2; kind++)
            close(pid ? self->plan.output[i][kind] : self->streams[i][kind].from);
    if (pid == 0) {
        close(ends[0]);
        self->plan.launcher = ends[1];
        keeper_main(&self->plan);
    }

    close(ends[1]);
    keeper_socket = ends[0];
    forward_signals();
    sigemptyset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    return pid;
}

static void note_status(job *self, int status)
{
    if (!self->status)
        self->status = status;
}

static void announce(job *self, const rank_report *news)
{
    int rank = self->plan.first_rank + news->local_rank;
    int status = news->wait_status;
    relay_pump(&self->streams[news->local_rank][0]);
    relay_pump(&self->streams[news->local_rank][1]);

    if (news->start_error) {
        cli_say("cannot start \"%s\": %s", self->plan.command[0], strerror(news->start_error));
        note_status(self, news->start_error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
    } else if (WIFSIGNALED(status)) {
        cli_say("rank %d (pid %d) was killed by signal %d (%s)", rank, news->pid, WTERMSIG(status),
                strsignal(WTERMSIG(status)));
        note_status(self, EXIT_SIGNALLED + WTERMSIG(status));
    } else if (WEXITSTATUS(status) || !self->quiet) {
        cli_say("rank %d (pid %d) exited with status %d", rank, news->pid, WEXITSTATUS(status));
        note_status(self, WEXITSTATUS(status));
    }
}

/* Returns when the keeper has gone. */
static void follow(job *self)
{
    int streams = 2 * self->plan.count;
    struct pollfd sources[2 * LOCAL_RANKS_MAX + 1];
    for (;;) {
        for (int i = 0; i < streams; i++)
            sources[i] = (struct pollfd){.fd = self->streams[i / 2][i % 2].from, .events = POLLIN};
        sources[streams] = (struct pollfd){.fd = keeper_socket, .events = POLLIN};
        if (poll(sources, (nfds_t)streams + 1, -1) < 0)
            continue;

        for (int i = 0; i < streams; i++)
            if (sources[i].revents)
                relay_pump(&self->streams[i / 2][i % 2]);
        if (!sources[streams].revents)
            continue;
        rank_report news;
        ssize_t got = TEMP_FAILURE_RETRY(recv(keeper_socket, &news, sizeof news, 0));
        /* A keeper that leaves a signal unread gives ECONNRESET once, ahead of its last reports. */
        if (got == (ssize_t)sizeof news)
            announce(self, &news);
        else if (got >= 0 || errno != ECONNRESET)
            return;
    }
}

static void finish(job *self, pid_t keeper)
{
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(keeper, &status, 0)) != keeper || status != 0) {
        end_descendants();
        cli_say("the ranks' keeper (pid %d) died, and the ranks with it", keeper);
        note_status(self, EXIT_LAUNCHER_FAILED);
    }

    int error = 0;
    for (int i = 0; i < 2 * self->plan.count; i++) {
        relay *stream = &self->streams[i / 2][i % 2];
        relay_pump(stream);
        relay_close(stream);
        if (stream->error && stream->error != EPIPE)
            error = stream->error;
    }
    if (error) {
        cli_say("some of the ranks' output was lost: %s", strerror(error));
        note_status(self, EXIT_LAUNCHER_FAILED);
    }
}

int run_command(int argc, char **argv)
{
    request asked = {.ranks = 1, .nodes = 1, .node_rank = -1};
    if (!read_flags(argc, argv, &asked))
        return cli_usage_error();
    if (asked.wants_help) {
        fputs(help, stdout);
        return EXIT_SUCCESS;
    }
    if (optind == argc) {
        cli_say("no program is given");
        return cli_usage_error();
    }
    if (!is_sound(&asked))
        return cli_usage_error();

    job self = {
        .plan.command = argv + optind,
        .plan.first_rank = asked.nodes > 1 ? asked.node_rank * asked.ranks : 0,
        .plan.count = asked.ranks,
        .quiet = asked.quiet,
    };
    bool ready = set_environment(&asked) && open_streams(&self, !asked.no_prefix);
    pid_t keeper = ready ? start_keeper(&self) : -1;
    if (keeper < 0) {
        cli_say("cannot start the job: %s", strerror(errno));
        return EXIT_LAUNCHER_FAILED;
    }
    follow(&self);
    finish(&self, keeper);
    return self.status;
}
