/* NVRTC makes machine code from a user of belay_device.cuh, with nothing but Belay's headers. Run
 * it in the root of the source tree. */
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu/app_kernels.h"
#include "gpu/window_paths.h"

static void *compile(const char *target, const char *standard)
{
    const char *options[] = {target, standard, "--include-path=include", "--include-path=tests"};
    nvrtcProgram program = NULL;
    size_t bytes = 0;
    expect_equal(
        nvrtcCreateProgram(&program, "#include <gpu/device_header_user.cu>", NULL, 0, NULL, NULL),
        NVRTC_SUCCESS);
    nvrtcResult result = nvrtcCompileProgram(program, 4, options);
    expect_equal(nvrtcGetProgramLogSize(program, &bytes), NVRTC_SUCCESS);
    char *log = malloc(bytes);
    expect(log && nvrtcGetProgramLog(program, log) == NVRTC_SUCCESS);
    if (result != NVRTC_SUCCESS || log[0])
        fail("%s: %s", nvrtcGetErrorString(result), log);
    free(log);

    expect_equal(nvrtcGetCUBINSize(program, &bytes), NVRTC_SUCCESS);
    void *image = malloc(bytes);
    expect(bytes > 0 && image && nvrtcGetCUBIN(program, image) == NVRTC_SUCCESS);
    expect_equal(nvrtcDestroyProgram(&program), NVRTC_SUCCESS);
    return image;
}

TEST(nvrtc_compiles_the_header_without_a_warning)
{
    free(compile("--gpu-architecture=sm_80", "--std=c++14"));
}

static void run_what_nvrtc_makes(job_rank *self)
{
    static void *image;
    if (!image) {
        struct cudaDeviceProp gpu;
        char target[64];
        expect_cuda(cudaGetDeviceProperties(&gpu, 0));
        snprintf(target, sizeof target, "--gpu-architecture=sm_%d%d", gpu.major, gpu.minor);
        image = compile(target, "--std=c++17");
        app_kernels_load();
    }
    rank_window w = window_open(self, 32, 2);
    belay_device_window handle = handle_of(&w, 0);
    pattern_write(&(buffer){.data = w.base, .bytes = 16, .on_gpu = true}, (uint64_t)self->rank);
    app_launch_image(image, "pass_on_in_each_team", self->opts.stream, (void *[]){&handle});
    expect_stream_drains(self);
    expect_healthy(self);
    expect_window_pattern(&w, 16, 16, (uint64_t)rank_before(self));
    expect_signal_stands_at(&w, 0, 6);
}

TEST_WITHIN(a_kernel_from_nvrtc_puts_and_waits, 30)
{
    run_on_paths(2, PATH_KERNEL | PATH_PROXY_TCP, run_what_nvrtc_makes);
}
