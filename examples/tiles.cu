/* A kernel that reduces and puts tile by tile. The ranks form a chain: each waits for a tile of
 * sums from the one before, adds its own values, and puts the tile on. The last rank gets the
 * total.
 *
 *     nvcc -arch=sm_80 tiles.cu -o tiles $(pkg-config --cflags --libs belay)
 *     belay run -n 3 -- ./tiles
 */
#include <belay.h>
#include <belay_device.cuh>
#include <cstdio>
#include <vector>

constexpr int COUNT = 1 << 20;
constexpr int TILE = 4096;
constexpr int BLOCKS = 8;

/* Blocks finish their tiles in any order, so each has a signal of its own. */
__global__ void reduce_along_the_chain(belay_device_window window, float *values)
{
    __shared__ __align__(16) float tile[TILE];
    const float *incoming = static_cast<const float *>(window.base);
    const bool is_first = window.rank == 0;
    const bool is_last = window.rank == window.size - 1;
    const int signal = blockIdx.x;

    int tiles = 0;
    for (int start = blockIdx.x * TILE; start < COUNT; start += gridDim.x * TILE) {
        /* All threads get the same status, so the block leaves together. */
        if (!is_first &&
            belay::wait(belay::block(), window, window.rank - 1, signal, ++tiles) != BELAY_OK)
            return;
        float *sums = is_last ? values + start : tile;
        for (int i = threadIdx.x; i < TILE; i += blockDim.x)
            sums[i] = values[start + i] + (is_first ? 0 : incoming[start + i]);
        /* It needs no barrier or fence before it, and the tile is free when it returns. */
        if (!is_last &&
            belay::put_signal(belay::block(), window, tile, sizeof tile, window.rank + 1,
                              start * sizeof(float), signal) != BELAY_OK)
            return;
    }
}

static belay_status reduce(belay_comm *comm, std::vector<float> &values)
{
    const size_t bytes = COUNT * sizeof(float);
    belay_opts on_gpu = {sizeof on_gpu, BELAY_ON_STREAM};
    belay_window *window;
    belay_device_window handle;
    belay_token token;
    belay_window_create(comm, bytes, BLOCKS, &window, &on_gpu, &token);
    belay_status status = belay_wait(token, BELAY_FOREVER);
    if (status == BELAY_OK)
        status = belay_window_get_handle(window, 30000, &handle);
    if (status != BELAY_OK)
        return status;

    float *on_device;
    if (cudaMalloc(&on_device, bytes) != cudaSuccess)
        return BELAY_ERR_NO_MEMORY;
    cudaMemcpy(on_device, values.data(), bytes, cudaMemcpyHostToDevice);
    reduce_along_the_chain<<<BLOCKS, 256>>>(handle, on_device);
    cudaMemcpy(values.data(), on_device, bytes, cudaMemcpyDeviceToHost);
    cudaFree(on_device);
    if (cudaGetLastError() != cudaSuccess)
        return BELAY_ERR_DEVICE;

    /* A kernel leaves early only once the failure is on record. */
    const belay_failure *failure = belay_comm_failure(comm);
    return failure ? failure->cause : BELAY_OK;
}

int main()
{
    belay_comm *comm;
    belay_token token;
    belay_config *config = belay_config_new();
    if (belay_config_set(config, "device", "0") < 0 ||
        belay_comm_create(config, &comm, nullptr, &token) < 0) {
        fprintf(stderr, "%s\n", belay_last_error());
        return 1;
    }
    belay_config_free(config);

    const int rank = belay_comm_rank(comm);
    const int size = belay_comm_size(comm);
    std::vector<float> values(COUNT);
    for (int i = 0; i < COUNT; i++)
        values[i] = i % 1000 + rank;

    belay_status status = belay_wait(token, BELAY_FOREVER);
    if (status == BELAY_OK)
        status = reduce(comm, values);
    if (status != BELAY_OK) {
        const belay_failure *failure = belay_comm_failure(comm);
        fprintf(stderr, "%s\n", failure ? failure->message : belay_status_name(status));
    } else if (rank == size - 1) {
        int right = 0;
        for (int i = 0; i < COUNT; i++)
            right += values[i] == i % 1000 * size + size * (size - 1) / 2;
        printf("%s: %d of %d sums are right\n", belay_status_name(status), right, COUNT);
    }

    belay_comm_destroy(comm, nullptr, &token);
    return belay_wait(token, BELAY_FOREVER) != BELAY_OK || status != BELAY_OK;
}
