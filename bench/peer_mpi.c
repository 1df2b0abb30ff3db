/* MPI as the peer, on host buffers. Its default error handler ends the job. */
#include "cli.h"
#include "peer.h"

#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static bool reduce_with_mpi(void *handle, const perf_case *test, const perf_memory *memory,
                            int times)
{
    (void)handle;
    if (test->type->dtype != BELAY_F32 || test->count > INT_MAX || memory->device != PERF_ON_HOST) {
        cli_say("MPI is compared on up to %d f32 elements in host memory", INT_MAX);
        return false;
    }
    for (int i = 0; i < times; i++)
        MPI_Allreduce(memory->send, memory->recv, (int)test->count, MPI_FLOAT, MPI_SUM,
                      MPI_COMM_WORLD);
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
    contenders[(*count)++] = (contender){"mpi", NULL, reduce_with_mpi, close_mpi};

    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    if (belay_comm_rank(request->comm) == 0)
        printf("version %.*s\n", (int)strcspn(version, ",\n"), version);
    return true;
}
