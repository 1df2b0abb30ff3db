/* MPI as the peer, on host buffers. Its default error handler ends the job. */
#include "cli.h"
#include "peer.h"

#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static bool call_mpi(const perf_case *test, void *send, void *recv)
{
    int count = (int)test->data.count;
    MPI_Datatype type = MPI_FLOAT;
    MPI_Comm all = MPI_COMM_WORLD;
    switch (test->operation->kind) {
    case PERF_ALLREDUCE:
        return !MPI_Allreduce(test->in_place ? MPI_IN_PLACE : send, recv, count, type, MPI_SUM,
                              all);
    case PERF_REDUCE:
        return !MPI_Reduce(send, recv, count, type, MPI_SUM, test->root, all);
    case PERF_REDUCE_SCATTER:
        return !MPI_Reduce_scatter_block(send, recv, count, type, MPI_SUM, all);
    case PERF_ALLGATHER:
        return !MPI_Allgather(send, count, type, recv, count, type, all);
    case PERF_GATHER:
        return !MPI_Gather(send, count, type, recv, count, type, test->root, all);
    case PERF_SCATTER:
        return !MPI_Scatter(send, count, type, recv, count, type, test->root, all);
    case PERF_BROADCAST:
        return !MPI_Bcast(recv, count, type, test->root, all);
    case PERF_ALLTOALL:
        return !MPI_Alltoall(send, count, type, recv, count, type, all);
    case PERF_SENDRECV:
        return !MPI_Sendrecv(send, count, type, (test->rank + 1) % test->data.ranks, 0, recv, count,
                             type, perf_source(test, 0).rank, 0, all, MPI_STATUS_IGNORE);
    default:
        cli_say("MPI is not compared on %s", test->operation->name);
        return false;
    }
}

static bool run_mpi(void *handle, const perf_case *test, const perf_memory *memory, int times)
{
    (void)handle;
    if (test->data.type->dtype != BELAY_F32 || test->data.count > INT_MAX ||
        memory->device != PERF_ON_HOST) {
        cli_say("MPI is compared on up to %d f32 elements in host memory", INT_MAX);
        return false;
    }
    void *send = perf_send_buffer(test, memory);
    void *recv = perf_recv_buffer(test, memory);
    for (int i = 0; i < times; i++)
        if (!call_mpi(test, send, recv))
            return false;
    return true;
}

static void close_mpi(void *handle, bool healthy)
{
    (void)handle;
    if (!healthy)
        MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Finalize();
}

bool peer_open(const peer_request *request, contender *contenders, int *count)
{
    int level;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    contenders[(*count)++] =
        (contender){.name = "mpi", .post = run_mpi, .await = await_stream, .close = close_mpi};

    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    if (belay_comm_rank(request->comm) == 0)
        printf("version %.*s\n", (int)strcspn(version, ",\n"), version);
    return true;
}
