#include "nccl_loader.h"

#include "cli.h"

#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define STALL_SECONDS_MIN 5

#define NCCL_FUNCTIONS(X)                                                                          \
    X(ncclGetVersion)                                                                              \
    X(ncclGetErrorString)                                                                          \
    X(ncclGetUniqueId)                                                                             \
    X(ncclCommInitRankConfig)                                                                      \
    X(ncclAllReduce)                                                                               \
    X(ncclReduce)                                                                                  \
    X(ncclReduceScatter)                                                                           \
    X(ncclAllGather)                                                                               \
    X(ncclBroadcast) X(ncclSend) X(ncclRecv) X(ncclGroupStart) X(ncclGroupEnd) X(ncclCommAbort)

typedef struct nccl_calls {
    void *library;
#define DECLARE(name) __typeof__(name) *name;
    NCCL_FUNCTIONS(DECLARE)
} nccl_calls;

/* Of the library that was loaded last. */
static nccl_calls latest;

_Static_assert(sizeof(ncclUniqueId) == NCCL_ID_BYTES, "the id is passed round as bytes");

/* NCCL waits for a lost peer for ever, and killing a client of MPS can hang the GPU. So a guard
 * thread aborts a communicator that stalls, and the rank then leaves in good order. */
typedef struct guarded_comm {
    nccl_calls nccl;
    ncclComm_t comm;
    const char *name;
    int stall_seconds;
    pthread_t guard;
    _Atomic double busy_since; /* 0 while idle */
    atomic_bool aborted;
} guarded_comm;

static bool succeeded(ncclResult_t result, const char *call)
{
    if (result != ncclSuccess)
        cli_say("%s: %s; NCCL_DEBUG=WARN says more", call, latest.ncclGetErrorString(result));
    return result == ncclSuccess;
}

bool nccl_load(const char *path, int rank)
{
    void *library = latest.library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    bool loaded = library != NULL;
#define LOAD(name) loaded = loaded && (latest.name = (__typeof__(name) *)dlsym(library, #name));
    NCCL_FUNCTIONS(LOAD)
    if (!loaded) {
        cli_say("cannot load NCCL: %s", dlerror());
        return false;
    }
    int version;
    if (!succeeded(latest.ncclGetVersion(&version), "ncclGetVersion"))
        return false;
    if (rank == 0)
        printf("version NCCL %d.%d.%d\n", version / 10000, version / 100 % 100, version % 100);
    return true;
}

bool nccl_make_id(unsigned char id[NCCL_ID_BYTES])
{
    ncclUniqueId made;
    if (!succeeded(latest.ncclGetUniqueId(&made), "ncclGetUniqueId"))
        return false;
    memcpy(id, &made, sizeof made);
    return true;
}

void nccl_abort(void *handle)
{
    guarded_comm *self = handle;
    if (!atomic_exchange(&self->aborted, true))
        succeeded(self->nccl.ncclCommAbort(self->comm), "ncclCommAbort");
}

static void *guard(void *handle)
{
    guarded_comm *self = handle;
    while (!self->aborted) {
        nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
        double since = self->busy_since;
        if (since > 0 && seconds_now() - since > self->stall_seconds) {
            cli_say("%s has stalled for %d s: aborting it", self->name, self->stall_seconds);
            nccl_abort(self);
        }
    }
    return NULL;
}

/* An alltoall or a ring, as a group of sends and receives, the way that nccl-tests posts them. */
static ncclResult_t post_exchange(const guarded_comm *self, const perf_case *test,
                                  const perf_memory *memory, ncclDataType_t type)
{
    bool is_ring = test->operation->kind == PERF_SENDRECV;
    size_t count = test->data.count;
    cudaStream_t stream = memory->opts.stream;
    ncclResult_t result = self->nccl.ncclGroupStart();
    for (int i = 0; result == ncclSuccess && i < perf_output_segments(test); i++) {
        size_t offset = i * perf_segment_bytes(test);
        int to = is_ring ? (test->rank + 1) % test->data.ranks : i;
        result =
            self->nccl.ncclSend((char *)memory->send + offset, count, type, to, self->comm, stream);
        if (result == ncclSuccess)
            result = self->nccl.ncclRecv((char *)memory->recv + offset, count, type,
                                         perf_source(test, i).rank, self->comm, stream);
    }
    ncclResult_t ended = self->nccl.ncclGroupEnd();
    return result == ncclSuccess ? ended : result;
}

static ncclResult_t post(const guarded_comm *self, const perf_case *test, const perf_memory *memory,
                         ncclDataType_t type)
{
    const void *send = perf_send_buffer(test, memory);
    void *recv = perf_recv_buffer(test, memory);
    size_t count = test->data.count;
    cudaStream_t stream = memory->opts.stream;
    switch (test->operation->kind) {
    case PERF_ALLREDUCE:
        return self->nccl.ncclAllReduce(send, recv, count, type, ncclSum, self->comm, stream);
    case PERF_REDUCE:
        return self->nccl.ncclReduce(send, recv, count, type, ncclSum, test->root, self->comm,
                                     stream);
    case PERF_REDUCE_SCATTER:
        return self->nccl.ncclReduceScatter(send, recv, count, type, ncclSum, self->comm, stream);
    case PERF_ALLGATHER:
        return self->nccl.ncclAllGather(send, recv, count, type, self->comm, stream);
    case PERF_BROADCAST:
        return self->nccl.ncclBroadcast(send, recv, count, type, test->root, self->comm, stream);
    case PERF_ALLTOALL:
    case PERF_SENDRECV:
        return post_exchange(self, test, memory, type);
    default:
        cli_say("NCCL is not compared on %s", test->operation->name);
        return ncclInvalidUsage;
    }
}

bool nccl_post(void *handle, const perf_case *test, const perf_memory *memory)
{
    guarded_comm *self = handle;
    belay_dtype dtype = test->data.type->dtype;
    if (dtype != BELAY_F32 && dtype != BELAY_BF16 && dtype != BELAY_F16) {
        cli_say("NCCL is compared on f32, f16 and bf16");
        return false;
    }
    ncclDataType_t narrow = dtype == BELAY_F16 ? ncclFloat16 : ncclBfloat16;
    ncclDataType_t type = dtype == BELAY_F32 ? ncclFloat32 : narrow;
    return !self->aborted && succeeded(post(self, test, memory, type), test->operation->name);
}

static bool post_nccl(void *handle, const perf_case *test, const perf_memory *memory, int times)
{
    guarded_comm *self = handle;
    self->busy_since = seconds_now();
    bool good = true;
    for (int i = 0; good && i < times; i++)
        good = nccl_post(self, test, memory);
    self->busy_since = 0;
    return good;
}

static bool await_nccl(void *handle, const perf_memory *memory)
{
    guarded_comm *self = handle;
    self->busy_since = seconds_now();
    bool good = perf_memory_wait(memory);
    self->busy_since = 0;
    return good && !self->aborted;
}

/* Unlike ncclCommDestroy, an abort needs nothing from the peers. */
static void close_nccl(void *handle, bool healthy)
{
    (void)healthy;
    guarded_comm *self = handle;
    nccl_abort(self);
    pthread_join(self->guard, NULL);
    free(self);
}

bool nccl_open(const unsigned char id[NCCL_ID_BYTES], int rank, int ranks, int blocks,
               contender *opened)
{
    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    if (blocks)
        config.minCTAs = config.maxCTAs = blocks;
    ncclComm_t comm;
    if (!succeeded(latest.ncclCommInitRankConfig(&comm, ranks, unique, rank, &config),
                   "ncclCommInitRankConfig"))
        return false;

    guarded_comm *self = calloc(1, sizeof *self);
    if (self) {
        self->nccl = latest;
        self->comm = comm;
        self->name = blocks ? "nccl-equal" : "nccl";
        self->stall_seconds = MAX(STALL_SECONDS_MIN, ranks); /* they may take turns on the GPU */
    }
    if (!self || pthread_create(&self->guard, NULL, guard, self) != 0) {
        cli_say("cannot start a thread");
        latest.ncclCommAbort(comm);
        free(self);
        return false;
    }
    *opened = (contender){.name = self->name,
                          .handle = self,
                          .post = post_nccl,
                          .await = await_nccl,
                          .close = close_nccl};
    return true;
}

/* By name, since the header may be older than the library. The process's end frees the buffers. */
bool nccl_register(contender *opened, size_t bytes)
{
    guarded_comm *self = opened->handle;
    ncclResult_t (*allocate)(void **, size_t) = dlsym(self->nccl.library, "ncclMemAlloc");
    ncclResult_t (*enrol)(ncclComm_t, void *, size_t, void **, int) =
        dlsym(self->nccl.library, "ncclCommWindowRegister");
    if (!allocate || !enrol) {
        cli_say("this NCCL has no windows; they came with 2.27");
        return false;
    }
    const int symmetric = 1;
    void *window;
    return succeeded(allocate(&opened->send, bytes), "ncclMemAlloc") &&
           succeeded(allocate(&opened->recv, bytes), "ncclMemAlloc") &&
           succeeded(enrol(self->comm, opened->send, bytes, &window, symmetric),
                     "ncclCommWindowRegister") &&
           succeeded(enrol(self->comm, opened->recv, bytes, &window, symmetric),
                     "ncclCommWindowRegister");
}
