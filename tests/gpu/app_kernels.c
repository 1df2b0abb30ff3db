#include "gpu/app_kernels.h"

#include <cuda.h>
#include <dlfcn.h>

#include "harness/cuda_check.h"

static const char ptx[] = ".version 7.0\n"
                          ".target sm_80\n"
                          ".address_size 64\n"
                          ".visible .entry nothing() { ret; }\n"
                          ".visible .entry store(.param .u64 where) {\n"
                          "    .reg .u64 address;\n"
                          "    ld.param.u64 address, [where];\n"
                          "    st.volatile.global.u32 [address], 1;\n"
                          "    ret;\n"
                          "}\n"
                          ".visible .entry busy(.param .u64 flag, .param .u64 limit_ns) {\n"
                          "    .reg .u64 address, until, now;\n"
                          "    .reg .u32 is_ended;\n"
                          "    .reg .pred goes_on;\n"
                          "    ld.param.u64 address, [flag];\n"
                          "    ld.param.u64 until, [limit_ns];\n"
                          "    mov.u64 now, %globaltimer;\n"
                          "    add.u64 until, until, now;\n"
                          "again:\n"
                          "    ld.volatile.global.u32 is_ended, [address];\n"
                          "    mov.u64 now, %globaltimer;\n"
                          "    setp.lt.u64 goes_on, now, until;\n"
                          "    setp.eq.and.u32 goes_on, is_ended, 0, goes_on;\n"
                          "    @goes_on bra again;\n"
                          "    ret;\n"
                          "}\n";

/* The runtime has no way to load PTX before CUDA 12.8, and the driver is not there to link. */
static __typeof__(cuLaunchKernel) *launch_kernel;
static CUfunction nothing;
static CUfunction store;
static CUfunction busy;
static atomic_uint *busy_is_ended;

static void *driver_function(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = driver ? dlsym(driver, name) : NULL;
    if (!function)
        fail("no %s: %s", name, dlerror());
    return function;
}

static void launch(CUfunction kernel, void *stream, void **arguments)
{
    /* The driver needs the runtime's context to be current, also in a new thread. */
    static _Thread_local bool has_context;
    if (!has_context)
        expect_cuda(cudaSetDevice(0));
    has_context = true;
    expect_equal(launch_kernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL), CUDA_SUCCESS);
}

static CUmodule load_module(const void *image)
{
    __typeof__(cuModuleLoadData) *load = driver_function("cuModuleLoadData");
    CUmodule module = NULL;
    expect_equal(load(&module, image), CUDA_SUCCESS);
    return module;
}

static CUfunction find_kernel(CUmodule module, const char *name)
{
    __typeof__(cuModuleGetFunction) *find = driver_function("cuModuleGetFunction");
    CUfunction kernel = NULL;
    expect_equal(find(&kernel, module, name), CUDA_SUCCESS);
    return kernel;
}

void app_kernels_load(void)
{
    launch_kernel = driver_function("cuLaunchKernel");
    CUmodule module = load_module(ptx);
    nothing = find_kernel(module, "nothing");
    store = find_kernel(module, "store");
    busy = find_kernel(module, "busy");
    expect_cuda(cudaHostAlloc((void **)&busy_is_ended, sizeof *busy_is_ended, cudaHostAllocMapped));

    /* A kernel's first launch may wait for the whole device, so get that over with. */
    app_launch_nothing(NULL);
    app_launch_busy(NULL, 0);
    launch(store, NULL, (void *[]){&busy_is_ended});
    expect_cuda(cudaDeviceSynchronize());
    expect_equal(*busy_is_ended, 1);
}

void app_launch_nothing(void *stream)
{
    launch(nothing, stream, NULL);
}

void app_launch_new_kernel(void *stream)
{
    app_launch_image(ptx, "nothing", stream, NULL);
}

void app_launch_image(const void *image, const char *name, void *stream, void **arguments)
{
    launch(find_kernel(load_module(image), name), stream, arguments);
}

void app_launch_illegal_access(void *stream)
{
    uint64_t nowhere = 256;
    launch(store, stream, (void *[]){&nowhere});
}

void app_launch_busy(void *stream, unsigned limit_ms)
{
    uint64_t limit_ns = (uint64_t)limit_ms * 1000000;
    *busy_is_ended = 0;
    launch(busy, stream, (void *[]){&busy_is_ended, &limit_ns});
}

void app_end_busy(void)
{
    *busy_is_ended = 1;
}
