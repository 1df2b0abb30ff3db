#include "nccl/caller.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void check_result(const char *file, int line, const char *text, ncclResult_t actual,
                  ncclResult_t expected)
{
    if (actual == expected)
        return;
    stderr_release();
    check_fail(file, line, "%s gave \"%s\", not \"%s\"; the last error is: %s", text,
               ncclGetErrorString(actual), ncclGetErrorString(expected), ncclGetLastError(NULL));
}

void forget_variables(void)
{
    for (size_t i = 0; environ[i];) {
        char *name = strndup(environ[i], strcspn(environ[i], "="));
        expect(name);
        if (strstr(name, "NCCL_") == name || strstr(name, "BELAY_") == name)
            unsetenv(name);
        else
            i++;
        free(name);
    }
}

void set_variable(const char *name, const char *value)
{
    expect(setenv(name, value, 1) == 0);
}

ncclConfig_t config_with(int blocking)
{
    return (ncclConfig_t){.size = sizeof(ncclConfig_t),
                          .magic = NCCL_CONFIG_MAGIC,
                          .version = NCCL_VERSION_CODE,
                          .blocking = blocking,
                          .maxCTAs = NCCL_CONFIG_UNDEF_INT};
}

/* ---- stderr ---- */

static int real_stderr = -1;

void stderr_capture(void)
{
    int file = memfd_create("stderr", MFD_CLOEXEC);
    real_stderr = dup(STDERR_FILENO);
    expect(file >= 0 && real_stderr >= 0 && dup2(file, STDERR_FILENO) >= 0);
    close(file);
}

const char *stderr_so_far(void)
{
    static char text[8192];
    ssize_t length = pread(STDERR_FILENO, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

void stderr_release(void)
{
    if (real_stderr < 0)
        return;
    const char *text = stderr_so_far();
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    real_stderr = -1;
    fputs(text, stderr);
}
