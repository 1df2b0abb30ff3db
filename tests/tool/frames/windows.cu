#include "example"
#include "frame.h"

constexpr int COUNT = 1024;

int main()
{
    belay_comm *comm = frame_open();
    const int peer = RANKS - 1 - belay_comm_rank(comm);
    belay_opts on_gpu = {sizeof on_gpu, BELAY_ON_STREAM};
    belay_window *window;
    belay_device_window handle;
    belay_token token;
    float values[COUNT], *tile;
    belay_window_create(comm, sizeof values, 1, &window, &on_gpu, &token);
    assert(belay_wait(token, BELAY_FOREVER) == BELAY_OK);
    assert(belay_window_get_handle(window, 30000, &handle) == BELAY_OK);

    for (float &value : values)
        value = 100 + belay_comm_rank(comm);
    cudaMalloc(&tile, sizeof values);
    cudaMemcpy(tile, values, sizeof values, cudaMemcpyHostToDevice);
    step<<<1, 256>>>(handle, tile, peer, 1);
    assert(cudaMemcpy(values, handle.base, sizeof values, cudaMemcpyDeviceToHost) == cudaSuccess);
    for (float value : values)
        assert(value == 100 + peer);
    return frame_close(comm);
}
