/* What a call of the drop-in libnccl.so.2 costs over the native one. Run under `belay run`.
 *
 * Each rank has a communicator of each kind, with equal options, and posts batches of 8-byte
 * operations on them in turn. Rank 0 prints medians, in microseconds for one operation: the time
 * in the call, and the time until the stream is idle. */
#include <belay.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "contender.h"
#include "nccl/abi.h"

#define BATCH 100 /* few enough that Belay has room */
#define ROUNDS_MAX 1001

typedef struct rank {
    belay_comm *native;
    ncclComm_t drop_in;
    cudaStream_t stream;
    float *send;
    float *recv;
    int number;
    int size;
    int rounds;
} rank;

typedef bool post_fn(const rank *self);

static bool native_allreduce(const rank *self)
{
    belay_token token;
    return belay_allreduce(self->native, self->send, self->recv, 2, BELAY_F32, BELAY_SUM,
                           BELAY_STREAM(self->stream), &token) == BELAY_IN_PROGRESS;
}

static bool drop_in_allreduce(const rank *self)
{
    return ncclAllReduce(self->send, self->recv, 2, ncclFloat32, ncclSum, self->drop_in,
                         self->stream) == ncclSuccess;
}

static int neighbour(const rank *self, int step)
{
    return (self->number + self->size + step) % self->size;
}

static bool native_shift(const rank *self)
{
    belay_token token;
    const belay_opts *opts = BELAY_STREAM(self->stream);
    belay_group_begin();
    belay_send(self->native, self->send, 2, BELAY_F32, neighbour(self, 1), opts, NULL);
    belay_recv(self->native, self->recv, 2, BELAY_F32, neighbour(self, -1), opts, NULL);
    return belay_group_end(NULL, &token) == BELAY_IN_PROGRESS;
}

static bool drop_in_shift(const rank *self)
{
    ncclGroupStart();
    ncclSend(self->send, 2, ncclFloat32, neighbour(self, 1), self->drop_in, self->stream);
    ncclRecv(self->recv, 2, ncclFloat32, neighbour(self, -1), self->drop_in, self->stream);
    return ncclGroupEnd() == ncclSuccess;
}

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static bool time_batch(const rank *self, post_fn *post, float expected, double *call, double *whole)
{
    belay_token token;
    float output[2] = {0};
    if (cudaMemcpy(self->recv, output, sizeof output, cudaMemcpyDefault) != cudaSuccess ||
        !ends_well(self->native, belay_barrier(self->native, NULL, &token), &token))
        return false;

    bool is_posted = true;
    double start = now_us();
    for (int i = 0; i < BATCH && is_posted; i++)
        is_posted = post(self);
    *call = (now_us() - start) / BATCH;
    cudaStreamSynchronize(self->stream);
    *whole = (now_us() - start) / BATCH;

    cudaMemcpy(output, self->recv, sizeof output, cudaMemcpyDefault);
    if (is_posted && output[0] == expected && output[1] == expected)
        return true;
    fprintf(stderr, "bench_drop_in: %s\n", is_posted ? "a wrong result" : belay_last_error());
    return false;
}

static bool compare(const rank *self, const char *name, post_fn *const posts[2], float expected)
{
    static double calls[2][ROUNDS_MAX];
    static double wholes[2][ROUNDS_MAX];
    for (int round = 0; round < self->rounds; round++) {
        for (int turn = 0; turn < 2; turn++) {
            int side = (round + turn) % 2;
            if (!time_batch(self, posts[side], expected, &calls[side][round], &wholes[side][round]))
                return false;
        }
    }
    if (self->number == 0) {
        printf("figure %s call %f %f\n", name, median(calls[0], self->rounds),
               median(calls[1], self->rounds));
        printf("figure %s whole %f %f\n", name, median(wholes[0], self->rounds),
               median(wholes[1], self->rounds));
    }
    return true;
}

static bool connect_both(rank *self)
{
    belay_token token;
    belay_status posted = belay_comm_create(NULL, &self->native, NULL, &token);
    if (!ends_well(self->native, posted, &token))
        return false;
    self->number = belay_comm_rank(self->native);
    self->size = belay_comm_size(self->native);

    ncclUniqueId id = {0};
    if (self->number == 0 && ncclGetUniqueId(&id) != ncclSuccess)
        return false;
    posted = belay_broadcast(self->native, &id, &id, sizeof id, BELAY_U8, 0, NULL, &token);
    return ends_well(self->native, posted, &token) &&
           ncclCommInitRank(&self->drop_in, self->size, id, self->number) == ncclSuccess;
}

static bool prepare_gpu(rank *self)
{
    const float ones[2] = {1, 1};
    cudaError_t error = cudaStreamCreate(&self->stream);
    if (error == cudaSuccess)
        error = cudaMalloc((void **)&self->send, sizeof ones);
    if (error == cudaSuccess)
        error = cudaMalloc((void **)&self->recv, sizeof ones);
    if (error == cudaSuccess)
        error = cudaMemcpy(self->send, ones, sizeof ones, cudaMemcpyDefault);
    if (error != cudaSuccess)
        fprintf(stderr, "bench_drop_in: %s\n", cudaGetErrorString(error));
    return error == cudaSuccess;
}

int main(int argc, char **argv)
{
    long rounds = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (rounds < 1 || rounds > ROUNDS_MAX) {
        fprintf(stderr, "usage: bench_drop_in ROUNDS, from 1 to %d\n", ROUNDS_MAX);
        return 2;
    }
    /* For both communicators. A failure must not leave a stream held: nothing here would abort. */
    setenv("BELAY_DEVICE", "0", 1);
    setenv("BELAY_GPU_ENGINE", "kernel", 1);
    setenv("BELAY_MAX_IN_FLIGHT", "1024", 1);
    setenv("BELAY_ON_FAILURE", "release", 1);

    rank self = {.rounds = (int)rounds};
    bool is_right = prepare_gpu(&self) && connect_both(&self) &&
                    compare(&self, "allreduce", (post_fn *[]){native_allreduce, drop_in_allreduce},
                            (float)self.size) &&
                    compare(&self, "sendrecv", (post_fn *[]){native_shift, drop_in_shift}, 1);

    belay_token token;
    ncclCommAbort(self.drop_in);
    belay_comm_destroy(self.native, NULL, &token);
    belay_wait(token, BELAY_FOREVER);
    cudaDeviceSynchronize();
    return is_right ? 0 : 1;
}
