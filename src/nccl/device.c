#include "nccl/device.h"

#include <dlfcn.h>
#include <stdatomic.h>

#include "nccl/options.h"

/* NULL until somebody has loaded the driver. Once found, the driver stays loaded. */
static void *driver_function(const char *name, _Atomic(void *) *found)
{
    void *function = atomic_load(found);
    void *driver = function ? NULL : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (driver) {
        function = dlsym(driver, name);
        atomic_store(found, function);
    }
    return function;
}

int device_current(void)
{
    /* A thread that has chosen no device has device 0, and choosing one loads the driver. */
    static _Atomic(void *) found;
    int (*get_device)(int *) = driver_function("cuCtxGetDevice", &found);
    int device = 0;
    return get_device && get_device(&device) == 0 ? device : 0;
}

bool device_is_capturing(cudaStream_t stream)
{
    static _Atomic(void *) found;
    int (*ask)(cudaStream_t, int *) = driver_function("cuStreamIsCapturing", &found);
    int status = 0;
    return ask && ask(stream, &status) == 0 && status != 0;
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
