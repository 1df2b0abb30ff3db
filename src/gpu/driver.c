#include "gpu/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "util/refusal.h"

/* cuda.h renames functions to their current versions, and the symbols have those names. */
#define TEXT(name) #name
#define SYMBOL(name) TEXT(name)

driver_table cuda;
static char problem[200];

static void *find(void *library, const char *name)
{
    void *function = dlsym(library, name);
    if (!function)
        snprintf(problem, sizeof problem, "the CUDA driver is older than 12.4: it lacks %s", name);
    return function;
}

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(problem, sizeof problem, "no CUDA driver: %s", dlerror());
        return;
    }
#define FIND(name) cuda.name = find(library, SYMBOL(name));
    DRIVER_FUNCTIONS(FIND)
#undef FIND
}

belay_status driver_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return problem[0] ? refuse(BELAY_ERR_UNSUPPORTED, "%s", problem) : BELAY_OK;
}

const char *driver_error_text(CUresult result)
{
    const char *text = NULL;
    cuda.cuGetErrorString(result, &text);
    return text ? text : "an unknown CUDA error";
}

belay_status driver_check(CUresult result, const char *action)
{
    if (result == CUDA_SUCCESS)
        return BELAY_OK;
    return refuse(BELAY_ERR_DEVICE, "cannot %s: %s", action, driver_error_text(result));
}
