/* Signals and puts between two ranks on one GPU, each beside the bare thing that it is built on.
 *
 * usage: belay run -n 2 -- bench_windows ROUNDS
 *
 * Rank 0 prints "figure NAME MICROSECONDS" for each round. The contenders take turns within a
 * round.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"
#include "window_kernels.h"

#define TIMED_TRIPS 2000
#define TRIPS (UNTIMED_TRIPS + TIMED_TRIPS)
#define LARGE_BYTES ((size_t)256 << 20)
#define COPIES 20

static int rank;

static void require(bool holds, const char *what, const char *why)
{
    if (holds)
        return;
    fprintf(stderr, "bench_windows: %s: %s\n", what, why);
    /* Under MPS a process must not end while its kernel runs. */
    cudaDeviceSynchronize();
    exit(1);
}

static void require_cuda(cudaError_t error)
{
    require(error == cudaSuccess, "CUDA", cudaGetErrorString(error));
}

static void require_system(bool holds, const char *what)
{
    require(holds, what, holds ? "" : strerror(errno));
}

static void finish(belay_comm *comm, belay_token token)
{
    belay_status status = belay_wait(token, BELAY_FOREVER);
    const belay_failure *failure = comm ? belay_comm_failure(comm) : NULL;
    require(status == BELAY_OK, belay_status_name(status),
            failure ? failure->message : belay_last_error());
}

static void meet(belay_comm *comm)
{
    belay_token token = 0;
    belay_barrier(comm, NULL, &token);
    finish(comm, token);
}

static void swap(belay_comm *comm, const void *own, void *peers, size_t bytes)
{
    belay_token token = 0;
    belay_group_begin();
    belay_send(comm, own, bytes, BELAY_U8, !rank, NULL, NULL);
    belay_recv(comm, peers, bytes, BELAY_U8, !rank, NULL, NULL);
    belay_group_end(NULL, &token);
    finish(comm, token);
}

static void print_figure(const char *name, double microseconds)
{
    if (rank == 0)
        printf("figure %s %f\n", name, microseconds);
}

/* ---- Belay's side ---- */

typedef struct venue {
    belay_comm *comm;
    belay_window *window;
    belay_device_window handle;
} venue;

/* It has signal 0 for kernels, and 1 for the stream. */
static venue venue_open(const char *engine, const char *transports, size_t bytes)
{
    venue v = {0};
    belay_token token = 0;
    belay_config *config = belay_config_new();
    require(belay_config_set(config, "device", "0") == BELAY_OK &&
                belay_config_set(config, "gpu_engine", engine) == BELAY_OK &&
                belay_config_set(config, "transports", transports) == BELAY_OK,
            "options", belay_last_error());
    belay_comm_create(config, &v.comm, NULL, &token);
    belay_config_free(config);
    finish(v.comm, token);
    require(belay_comm_size(v.comm) == 2, "ranks", "it needs two");
    rank = belay_comm_rank(v.comm);
    belay_window_create(v.comm, bytes, 2, &v.window, BELAY_STREAM(NULL), &token);
    finish(v.comm, token);
    require(belay_window_get_handle(v.window, 0, &v.handle) == BELAY_OK, "the handle",
            belay_last_error());
    return v;
}

static void venue_close(const venue *v)
{
    belay_token token = 0;
    meet(v->comm);
    belay_comm_destroy(v->comm, NULL, &token);
    finish(NULL, token);
}

/* Device memory of this rank's, and the peer's like it, shared by CUDA alone. */
typedef struct shared {
    void *own;
    void *peers;
} shared;

static shared share(belay_comm *comm, size_t bytes)
{
    shared memory = {0};
    cudaIpcMemHandle_t own;
    cudaIpcMemHandle_t peers;
    require_cuda(cudaMalloc(&memory.own, bytes));
    require_cuda(cudaMemset(memory.own, 0, bytes));
    require_cuda(cudaDeviceSynchronize());
    require_cuda(cudaIpcGetMemHandle(&own, memory.own));
    swap(comm, &own, &peers, sizeof own);
    require_cuda(cudaIpcOpenMemHandle(&memory.peers, peers, cudaIpcMemLazyEnablePeerAccess));
    return memory;
}

static void stop_sharing(belay_comm *comm, shared memory)
{
    require_cuda(cudaIpcCloseMemHandle(memory.peers));
    meet(comm);
    require_cuda(cudaFree(memory.own));
}

/* ---- Round trips ---- */

static rally rally_after(belay_comm *comm, int earlier_rallies)
{
    static void *nanos;
    if (!nanos)
        require_cuda(cudaMalloc(&nanos, sizeof(unsigned long long)));
    meet(comm);
    return (rally){rank, (unsigned long long)earlier_rallies * TRIPS, TRIPS, nanos};
}

static void finish_rally(const char *name, rally plan, cudaError_t launch)
{
    unsigned long long nanos = 0;
    require_cuda(launch);
    require_cuda(cudaMemcpy(&nanos, plan.nanos, sizeof nanos, cudaMemcpyDefault));
    require(nanos > 0, name, "the kernel gave up");
    print_figure(name, (double)nanos / 1e3 / TIMED_TRIPS);
}

static void time_signals_on_one_gpu(int rounds)
{
    venue v = venue_open("kernel", "shm,tcp", 0);
    shared flag = share(v.comm, sizeof(unsigned long long));
    for (int round = 0; round < rounds; round++) {
        rally plan = rally_after(v.comm, 2 * round);
        finish_rally("flags", plan, launch_flags(plan, flag.own, flag.peers, true));
        plan = rally_after(v.comm, 2 * round + 1);
        finish_rally("flags-relaxed", plan, launch_flags(plan, flag.own, flag.peers, false));
        plan = rally_after(v.comm, round);
        finish_rally("signals", plan, launch_signals(plan, v.handle));
    }
    stop_sharing(v.comm, flag);
    venue_close(&v);
}

static int connect_over_loopback(belay_comm *comm)
{
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in peers;
    socklen_t length = sizeof own;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    require_system(fd >= 0 && bind(fd, (struct sockaddr *)&own, length) == 0 &&
                       getsockname(fd, (struct sockaddr *)&own, &length) == 0 &&
                       (rank == 1 || listen(fd, 1) == 0),
                   "a socket");
    swap(comm, &own, &peers, sizeof own);
    if (rank == 1)
        require_system(connect(fd, (struct sockaddr *)&peers, length) == 0, "connect");
    meet(comm);
    if (rank == 0) {
        int listener = fd;
        fd = accept(listener, NULL, NULL);
        require_system(fd >= 0, "accept");
        close(listener);
    }
    require_system(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0,
                   "TCP_NODELAY");
    return fd;
}

static void time_bare_tcp(const char *name, int fd, int receive_flags)
{
    double start = 0;
    char byte = 0;
    for (int turn = 0; turn < 2 * TRIPS; turn++) {
        if (turn == 2 * UNTIMED_TRIPS)
            start = seconds_now();
        ssize_t moved = 0;
        do
            moved = turn % 2 == rank ? send(fd, &byte, 1, MSG_NOSIGNAL)
                                     : recv(fd, &byte, 1, receive_flags);
        while (moved < 0 && errno == EAGAIN);
        require(moved == 1, name, "the connection has ended");
    }
    print_figure(name, (seconds_now() - start) * 1e6 / TIMED_TRIPS);
}

static void time_signals_over_tcp(int rounds)
{
    venue v = venue_open("kernel", "tcp", 0);
    int fd = connect_over_loopback(v.comm);
    for (int round = 0; round < rounds; round++) {
        time_bare_tcp("tcp-polled", fd, MSG_DONTWAIT);
        time_bare_tcp("tcp-blocking", fd, 0);
        rally plan = rally_after(v.comm, round);
        finish_rally("signals-tcp", plan, launch_signals(plan, v.handle));
    }
    close(fd);
    venue_close(&v);
}

/* ---- Large puts ---- */

/* Rank 0 only. Without `to`, it puts. The first copy is not timed. */
static void time_copies(const char *name, const venue *v, void *to, const void *from,
                        cudaStream_t stream)
{
    cudaEvent_t events[2];
    belay_token token = 0;
    for (int i = 0; i < 2; i++)
        require_cuda(cudaEventCreate(&events[i]));
    for (int i = 0; i <= COPIES; i++) {
        if (to)
            require_cuda(cudaMemcpyAsync(to, from, LARGE_BYTES, cudaMemcpyDefault, stream));
        else if (belay_put(v->window, from, LARGE_BYTES, 1, 0, 1, BELAY_STREAM(stream), &token) < 0)
            finish(v->comm, token);
        if (i == 0 || i == COPIES)
            require_cuda(cudaEventRecord(events[i != 0], stream));
    }
    float milliseconds = 0;
    require_cuda(cudaStreamSynchronize(stream));
    require_cuda(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
    print_figure(name, milliseconds * 1e3 / COPIES);
    for (int i = 0; i < 2; i++)
        require_cuda(cudaEventDestroy(events[i]));
}

static void check_arrival(const venue *v, const uint64_t *expected, int rounds)
{
    belay_token token = 0;
    belay_wait_signal(v->window, 0, 1, (uint64_t)rounds * (COPIES + 1), BELAY_STREAM(NULL), &token);
    finish(v->comm, token);
    void *arrived = malloc(LARGE_BYTES);
    require_system(arrived, "malloc");
    require_cuda(cudaMemcpy(arrived, v->handle.base, LARGE_BYTES, cudaMemcpyDefault));
    require(memcmp(arrived, expected, LARGE_BYTES) == 0, "the put", "its data is wrong");
    free(arrived);
}

static void time_large_puts(int rounds)
{
    venue kernel = venue_open("kernel", "shm,tcp", LARGE_BYTES);
    venue copy = venue_open("copy", "shm,tcp", LARGE_BYTES);
    shared plain = share(kernel.comm, LARGE_BYTES);
    cudaStream_t stream = NULL;
    require_cuda(cudaStreamCreate(&stream));
    uint64_t *words = malloc(LARGE_BYTES);
    require_system(words, "malloc");
    for (size_t i = 0; i < LARGE_BYTES / sizeof *words; i++)
        words[i] = (i + 1) * 0x9e3779b97f4a7c15;
    if (rank == 0)
        require_cuda(cudaMemcpy(plain.own, words, LARGE_BYTES, cudaMemcpyDefault));

    for (int round = 0; round < rounds && rank == 0; round++) {
        time_copies("memcpy", NULL, plain.peers, plain.own, stream);
        time_copies("put-kernel", &kernel, NULL, plain.own, stream);
        time_copies("put-copy", &copy, NULL, plain.own, stream);
    }
    meet(kernel.comm);
    if (rank == 1) {
        check_arrival(&kernel, words, rounds);
        check_arrival(&copy, words, rounds);
    }
    free(words);
    require_cuda(cudaStreamDestroy(stream));
    stop_sharing(kernel.comm, plain);
    venue_close(&copy);
    venue_close(&kernel);
}

int main(int argc, char **argv)
{
    int rounds = 0;
    if (argc != 2 || !cli_read_int("ROUNDS", argv[1], 1, 100000, &rounds)) {
        fprintf(stderr, "usage: belay run -n 2 -- bench_windows ROUNDS\n");
        return EXIT_USAGE;
    }
    time_signals_on_one_gpu(rounds);
    time_signals_over_tcp(rounds);
    time_large_puts(rounds);
    return 0;
}
