/* Allreduces on a CUDA stream, until the last rank dies. The others' streams run on.
 *
 *     nvcc stream.c -o stream $(pkg-config --cflags --libs belay)
 *     belay run -n 2 -- ./stream
 *
 * Do not run it under MPS, where killing a client can hang the GPU.
 */
#include <belay.h>
#include <cuda_runtime_api.h>
#include <signal.h>
#include <stdio.h>

#define COUNT (1 << 20)

static void on_failure(belay_comm *comm, const belay_failure *failure, void *arg)
{
    (void)comm;
    (void)arg;
    printf("%s, blaming rank %d: %s\n", belay_status_name(failure->cause), failure->rank,
           failure->message);
}

int main(void)
{
    void *gradients;
    cudaStream_t stream;
    if (cudaStreamCreate(&stream) || cudaMalloc(&gradients, COUNT * sizeof(float)) ||
        cudaMemsetAsync(gradients, 0, COUNT * sizeof(float), stream)) {
        fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(cudaGetLastError()));
        return 1;
    }

    belay_comm *comm;
    belay_token token;
    belay_config *config = belay_config_new();
    belay_status status = belay_config_set(config, "device", "0");
    if (status < 0 || belay_comm_create(config, &comm, NULL, &token) < 0) {
        fprintf(stderr, "%s\n", belay_last_error());
        return 1;
    }
    belay_config_free(config);
    belay_comm_on_failure(comm, on_failure, NULL);

    status = belay_wait(token, BELAY_FOREVER);
    for (int step = 0; status >= 0 && !belay_comm_failure(comm); step++) {
        if (step == 10 && belay_comm_rank(comm) == belay_comm_size(comm) - 1)
            raise(SIGKILL);
        status = belay_allreduce(comm, gradients, gradients, COUNT, BELAY_F32, BELAY_SUM,
                                 BELAY_STREAM(stream), NULL);
        /* This returns also if a peer dies. The result is right if there is no failure by then. */
        cudaStreamSynchronize(stream);
    }

    /* Once abort has ended, no kernel of comm runs any more and the buffer can be freed. */
    belay_comm_abort(comm, "giving up", NULL, &token);
    printf("abort ended with %s\n", belay_status_name(belay_wait(token, BELAY_FOREVER)));
    cudaFree(gradients);

    belay_comm_destroy(comm, NULL, &token);
    return belay_wait(token, BELAY_FOREVER) != BELAY_OK;
}
