/* Loading leaves room for every kernel's stack. The driver is a stand-in, so this needs no GPU. */
#include <string.h>

#include "gpu/kernel_set.h"
#include "harness/check.h"

#define SMALL_STACK 16
#define LARGE_STACK 1376

static const char *large_kernel;
static size_t limit;
static CUresult answer_to_raise;

static CUresult load_module(CUmodule *module, const void *image)
{
    *module = (CUmodule)image;
    return CUDA_SUCCESS;
}

static CUresult get_function(CUfunction *function, CUmodule module, const char *name)
{
    (void)module;
    *function = (CUfunction)name;
    return CUDA_SUCCESS;
}

static CUresult get_attribute(int *value, CUfunction_attribute which, CUfunction function)
{
    expect_equal(which, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
    *value = strcmp((const char *)function, large_kernel) == 0 ? LARGE_STACK : SMALL_STACK;
    return CUDA_SUCCESS;
}

static CUresult get_limit(size_t *value, CUlimit which)
{
    expect_equal(which, CU_LIMIT_STACK_SIZE);
    *value = limit;
    return CUDA_SUCCESS;
}

static CUresult raise_limit(CUlimit which, size_t value)
{
    expect_equal(which, CU_LIMIT_STACK_SIZE);
    expect(value > limit);
    limit = value;
    return answer_to_raise;
}

static CUresult load_with(const char *large, size_t first_limit, CUresult answer)
{
    cuda = (driver_table){.cuModuleLoadData = load_module,
                          .cuModuleGetFunction = get_function,
                          .cuFuncGetAttribute = get_attribute,
                          .cuCtxGetLimit = get_limit,
                          .cuCtxSetLimit = raise_limit};
    large_kernel = large;
    limit = first_limit;
    answer_to_raise = answer;
    return kernel_set_load(&(kernel_set){0}, 9);
}

TEST(the_limit_rises_to_the_largest_stack_of_any_image)
{
    static const char *const names[] = {"general", "flat_bf16_avg", "short_transfers",
                                        "wait_works"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        expect_equal(load_with(names[i], 1024, CUDA_SUCCESS), CUDA_SUCCESS);
        expect_equal(limit, LARGE_STACK);
    }
}

TEST(a_limit_that_suffices_stays)
{
    expect_equal(load_with("general", 4096, CUDA_SUCCESS), CUDA_SUCCESS);
    expect_equal(limit, 4096);
}

TEST(a_stack_that_cannot_grow_fails_the_load)
{
    expect_equal(load_with("general", 1024, CUDA_ERROR_OUT_OF_MEMORY), CUDA_ERROR_OUT_OF_MEMORY);
}
