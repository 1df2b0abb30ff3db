#include "nccl/device.h"

#include <dlfcn.h>

#include "nccl/options.h"

int device_current(void)
{
    /* A thread that has chosen no device has device 0, and choosing one loads the driver. */
    int device = 0;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!driver)
        return 0;
    int (*get_device)(int *) = dlsym(driver, "cuCtxGetDevice");
    if (!get_device || get_device(&device) != 0)
        device = 0;
    dlclose(driver);
    return device;
}

ncclResult_t device_choose(belay_config *options, int device)
{
    return options_set_number(options, "device", device);
}

belay_opts device_opts(cudaStream_t stream)
{
    return *BELAY_STREAM(stream);
}

belay_status device_attach(belay_comm *comm, void *memory, size_t bytes, belay_window **window,
                           belay_token *token)
{
    return belay_window_attach(comm, memory, bytes, 0, window, BELAY_STREAM(NULL), token);
}
