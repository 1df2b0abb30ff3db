/* What two processes on this machine can do without a library: with shared memory, and with
 * loopback TCP. Nothing is checked, timed out or kept for a replay. Each figure is the best round.
 */
#include "cli.h"

#include <arpa/inet.h>
#include <errno.h>
#include <math.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define ROUNDS 9
#define STEPS 2
#define LANES 4
#define PIECE_BYTES ((size_t)32 << 10)
#define PIECE_LINES (PIECE_BYTES / sizeof(line))
#define PREFETCH_LINES 32
#define CHUNK_BYTES ((size_t)128 << 10)
#define CONNECTIONS_MAX 8
#define MIB_PER_STREAM 16

typedef float line __attribute__((vector_size(64)));

typedef struct side {
    struct {
        _Alignas(128) atomic_uint count;
    } flags[STEPS];
    _Alignas(128) line slots[LANES][PIECE_LINES];
} side;

static side *sides;
static int me;
static cpu_set_t cores;
static int sockets[CONNECTIONS_MAX][2];
static int connections;

static void need(bool holds, const char *what)
{
    if (holds)
        return;
    cli_say("cannot %s: %s", what, strerror(errno));
    exit(EXIT_FAILURE);
}

/* Threads that spin must not share one. */
static void bind_to_own_core(int thread)
{
    cpu_set_t own = cores;
    for (int core = 0, nth = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &own) && nth++ != 2 * thread + me)
            CPU_CLR(core, &own);
    need(sched_setaffinity(0, sizeof own, &own) == 0, "bind to a core");
}

/* ---- Shared memory ---- */

static void signal_peer(int step)
{
    atomic_fetch_add(&sides[me].flags[step].count, 1);
}

static void await_peer(int step)
{
    static unsigned seen[STEPS];
    while (atomic_load(&sides[!me].flags[step].count) == seen[step])
        continue;
    seen[step]++;
}

static void exchange_flag(void)
{
    signal_peer(0);
    await_peer(0);
}

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static void
add(line *output, line *slot, const line *input)
{
    for (size_t i = 0; i < PIECE_LINES; i++) {
        __builtin_prefetch(&slot[(i + PREFETCH_LINES) % PIECE_LINES]);
        __builtin_prefetch(&input[(i + PREFETCH_LINES) % PIECE_LINES]);
        output[i] = slot[i] += input[i];
    }
}

/* Each sums one half, and answers in the slot that brought the question. */
static void allreduce_a_mib(void)
{
    static line input[2][MIB / 2 / PIECE_BYTES][PIECE_LINES];
    static _Alignas(64) __typeof__(input) output;
    if (input[0][0][0][0] == 0)
        memset(input, 0x3f, sizeof input);

    for (size_t first = 0; first < COUNT_OF(input[0]); first += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            memcpy(sides[me].slots[lane], input[!me][first + lane], PIECE_BYTES);
            signal_peer(0);
        }
        for (size_t lane = 0; lane < LANES; lane++) {
            await_peer(0);
            add(output[me][first + lane], sides[!me].slots[lane], input[me][first + lane]);
            signal_peer(1);
        }
        for (size_t lane = 0; lane < LANES; lane++) {
            await_peer(1);
            memcpy(output[!me][first + lane], sides[me].slots[lane], PIECE_BYTES);
        }
    }
    /* Or the compiler could drop the stores. */
    __asm__ volatile("" : : "r"(output) : "memory");
}

/* ---- TCP ---- */

static void connect_over_loopback(int ends[2])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    need(listener >= 0 && bind(listener, name, length) == 0 && listen(listener, 1) == 0 &&
             getsockname(listener, name, &length) == 0,
         "listen");
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    need(ends[0] >= 0 && connect(ends[0], name, length) == 0, "connect");
    ends[1] = accept(listener, NULL, NULL);
    close(listener);
    for (int i = 0; i < 2; i++)
        need(setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0, "accept");
}

/* Sends and receives `total` bytes, through buffers that stay in the cache. */
static void swap_bytes(int connection, size_t total)
{
    static char buffers[CONNECTIONS_MAX][2][CHUNK_BYTES];
    struct pollfd watched = {.fd = sockets[connection][me], .revents = POLLOUT};
    for (size_t sent = 0, received = 0; sent < total || received < total;) {
        if (watched.revents & POLLOUT) {
            size_t bytes = total - sent < CHUNK_BYTES ? total - sent : CHUNK_BYTES;
            ssize_t written =
                send(watched.fd, buffers[connection][0], bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
            need(written > 0 || errno == EAGAIN, "send");
            sent += written > 0 ? (size_t)written : 0;
        }
        if (watched.revents & ~POLLOUT) {
            size_t bytes = total - received < CHUNK_BYTES ? total - received : CHUNK_BYTES;
            ssize_t got = recv(watched.fd, buffers[connection][1], bytes, MSG_DONTWAIT);
            need(got > 0, "receive");
            received += (size_t)got;
        }
        watched.events = (short)((received < total ? POLLIN : 0) |
                                 (sent < total && sent < received + 2 * CHUNK_BYTES ? POLLOUT : 0));
        need(!watched.events || poll(&watched, 1, 0) >= 0, "poll");
    }
}

static void exchange_message(void)
{
    swap_bytes(0, 8);
}

static void *stream(void *connection)
{
    bind_to_own_core(*(int *)connection);
    swap_bytes(*(int *)connection, MIB_PER_STREAM * MIB);
    return NULL;
}

static void stream_on_all(void)
{
    pthread_t threads[CONNECTIONS_MAX];
    int numbers[CONNECTIONS_MAX];
    int count = connections;
    for (int i = 0; i < count; i++) {
        numbers[i] = i;
        need((errno = pthread_create(&threads[i], NULL, stream, &numbers[i])) == 0,
             "start a thread");
    }
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

/* ---- Timing ---- */

static void measure(const char *what, void (*run)(void), int times, int units_each)
{
    double best = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double start = seconds_now();
        for (int i = 0; i < times; i++)
            run();
        double seconds = (seconds_now() - start) / times / units_each;
        best = seconds < best ? seconds : best;
    }
    if (me == 0)
        printf("%8.2f us  %s\n", best * 1e6, what);
}

int main(void)
{
    if (sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) < 2) {
        cli_say("needs two cores");
        return EXIT_FAILURE;
    }
    sides = mmap(NULL, 2 * sizeof(side), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    need(sides != MAP_FAILED, "map memory");
    for (int i = 0; i < CONNECTIONS_MAX; i++)
        connect_over_loopback(sockets[i]);
    pid_t child = fork();
    need(child >= 0, "fork");
    me = child == 0;
    /* Neither spins for ever if the other has failed. */
    alarm(60);
    prctl(PR_SET_PDEATHSIG, me ? SIGKILL : 0);

    bind_to_own_core(0);
    measure("TCP, 8 bytes each way", exchange_message, 300, 1);
    for (connections = 1; connections <= CONNECTIONS_MAX && 2 * connections <= CPU_COUNT(&cores);
         connections *= 2) {
        char what[80];
        snprintf(what, sizeof what, "TCP, 1 MiB each way; connections and threads: %d",
                 connections);
        measure(what, stream_on_all, 1, MIB_PER_STREAM * connections);
    }
    measure("shared memory, a flag each way", exchange_flag, 2000, 1);
    measure("shared memory, allreduce of 1 MiB", allreduce_a_mib, 32, 1);

    int status = 0;
    return me || (waitpid(child, &status, 0) == child && status == 0) ? EXIT_SUCCESS : EXIT_FAILURE;
}
