#include "nccl/report.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "nccl/environment.h"

#define MESSAGE_MAX 768
#define VERSION_TEXT "2.28.9"

/* One for the process, as in NCCL: PyTorch may ask on another thread than the one that met it. */
static pthread_mutex_t last_error_lock = PTHREAD_MUTEX_INITIALIZER;
static char last_error[MESSAGE_MAX];

/* ---- stderr ---- */

const char *report_level(void)
{
    static _Thread_local char own[16];
    if (environment_has("BELAY_LOG") && belay_config_get(NULL, "log", own, sizeof own) == BELAY_OK)
        return own;

    variable_text debug = environment_read("NCCL_DEBUG");
    if (strcasecmp(debug.text, "TRACE") == 0)
        return "debug";
    return strcasecmp(debug.text, "INFO") == 0 ? "info" : "warn";
}

static void write_line(const char *label, const char *message)
{
    char line[MESSAGE_MAX + 32];
    int length = snprintf(line, sizeof line, "belay: %s%s\n", label, message);
    for (int i = 0; i < length - 1; i++)
        line[i] = (unsigned char)line[i] < ' ' ? ' ' : line[i];

    /* A full pipe would block, and a broken one would raise SIGPIPE. */
    struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&out, 1, 0) == 1 && out.revents == POLLOUT)
        (void)!write(STDERR_FILENO, line, (size_t)length);
}

void report_version(void)
{
    static atomic_bool has_reported;
    variable_text debug = environment_read("NCCL_DEBUG");
    if (!debug.text[0] || strcasecmp(debug.text, "NONE") == 0 ||
        strcmp(report_level(), "off") == 0 || atomic_exchange(&has_reported, true))
        return;
    write_line("NCCL version " VERSION_TEXT ", served by Belay ", belay_version());
}

void report_warning(const char *format, ...)
{
    const char *level = report_level();
    if (strcmp(level, "off") == 0 || strcmp(level, "error") == 0)
        return;

    char message[MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    write_line("warning: ", message);
}

/* ---- Errors ---- */

static void set_last_error(const char *message)
{
    pthread_mutex_lock(&last_error_lock);
    snprintf(last_error, sizeof last_error, "%s", message);
    pthread_mutex_unlock(&last_error_lock);
}

ncclResult_t report_result_of(belay_status error)
{
    switch (error) {
    case BELAY_ERR_INVALID:
    case BELAY_ERR_STALE:
        return ncclInvalidArgument;
    case BELAY_ERR_AGAIN:
    case BELAY_ERR_UNSUPPORTED:
    case BELAY_ERR_MISMATCH:
        return ncclInvalidUsage;
    case BELAY_ERR_NO_MEMORY:
    case BELAY_ERR_SYSTEM:
        return ncclSystemError;
    case BELAY_ERR_DEVICE:
        return ncclUnhandledCudaError;
    case BELAY_ERR_INTERNAL:
        return ncclInternalError;
    default:
        return ncclRemoteError;
    }
}

ncclResult_t report_refusal(ncclResult_t result, const char *format, ...)
{
    char message[MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    set_last_error(message);
    /* Many programs ignore NCCL's results. */
    if (strcmp(report_level(), "off") != 0)
        write_line("error: ", message);
    return result;
}

ncclResult_t report_status(const char *function, belay_status status)
{
    if (status >= BELAY_OK)
        return ncclSuccess;
    return report_refusal(report_result_of(status), "%s: %s", function, belay_last_error());
}

ncclResult_t report_failure(belay_status cause, const char *message)
{
    set_last_error(message);
    return report_result_of(cause);
}

/* ---- The API ---- */

ncclResult_t ncclGetVersion(int *version)
{
    if (!version)
        return report_refusal(ncclInvalidArgument, "%s: version is NULL", __func__);
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "CUDA reported an error",
        [ncclSystemError] = "the system lacks a resource",
        [ncclInternalError] = "internal error",
        [ncclInvalidArgument] = "invalid argument",
        [ncclInvalidUsage] = "invalid usage",
        [ncclRemoteError] = "a rank or the network has failed",
        [ncclInProgress] = "in progress",
    };
    return (unsigned)result <= ncclInProgress ? texts[result] : "unknown result";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    static _Thread_local char copy[MESSAGE_MAX];
    pthread_mutex_lock(&last_error_lock);
    memcpy(copy, last_error, sizeof copy);
    pthread_mutex_unlock(&last_error_lock);
    return copy;
}

/* NCCL_DEBUG is read anew for each line and each communicator, so there is nothing to reset. */
void ncclResetDebugInit(void)
{
}

void ncclResetDebugInitInternal(void)
{
}
