/* Memory, windows, puts and signals.
 *
 * NCCL's signals belong to the communicator and Belay's to a window, so the first registration also
 * makes an empty window that holds them. A signal there covers earlier puts into any window. */
#include <stdlib.h>

#include "nccl/device.h"
#include "nccl/group.h"
#include "nccl/report.h"

#define CONTEXTS 4
#define SIGNALS_PER_CONTEXT 64

struct ncclWindow {
    struct ncclWindow *next;
    belay_window *inner;
    belay_token made;
};

/* ---- Memory ---- */

ncclResult_t ncclMemAlloc(void **memory, size_t bytes)
{
    if (!memory)
        return report_refusal(ncclInvalidArgument, "%s: the pointer's place is NULL", __func__);
    *memory = NULL;
    if (bytes == 0)
        return ncclSuccess;
    return report_status(__func__, belay_memory_alloc(device_current(), bytes, memory));
}

ncclResult_t ncclMemFree(void *memory)
{
    return memory ? report_status(__func__, belay_memory_free(memory)) : ncclSuccess;
}

/* Peers write only into windows, so this kind of registration gains nothing. */
ncclResult_t ncclCommRegister(ncclComm_t comm, void *memory, size_t bytes, void **handle)
{
    (void)bytes;
    if (!handle)
        return report_refusal(ncclInvalidArgument, "%s: the handle's place is NULL", __func__);
    *handle = memory;
    return comm_check_open(__func__, comm);
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle)
{
    (void)handle;
    return comm_check(__func__, comm);
}

/* ---- Windows ---- */

/* Where the GPUs cannot map each other's memory a window takes no puts. It is still registered,
 * since most programs only hope for faster collectives from it. */
static ncclResult_t finish_registering(const errand *job)
{
    if (job->comm->plan.is_blocking &&
        belay_wait(job->token, BELAY_FOREVER) == BELAY_ERR_UNSUPPORTED)
        return ncclSuccess;
    return errand_await(job);
}

/* Without memory, the window of the signals. */
static ncclResult_t start_window(const char *function, ncclComm_t comm, void *memory, size_t bytes,
                                 ncclWindow_t *started)
{
    ncclWindow_t window = calloc(1, sizeof *window);
    if (!window)
        return report_refusal(ncclSystemError, "no memory for a window");

    belay_opts opts = device_opts(NULL);
    belay_status status = BELAY_OK;
    unsigned tries = 0;
    do
        status = memory ? device_attach(comm->inner, memory, bytes, &window->inner, &window->made)
                        : belay_window_create(comm->inner, 0, CONTEXTS * SIGNALS_PER_CONTEXT,
                                              &window->inner, &opts, &window->made);
    while (comm_should_retry(comm, status, &tries));
    if (status != BELAY_IN_PROGRESS && status != BELAY_ERR_UNSUPPORTED) {
        free(window);
        return comm_report_call(function, comm, status);
    }

    atomic_store(&comm->errand, window->made);
    pthread_mutex_lock(&comm->lock);
    ncclWindow_t *list = memory ? &comm->windows : &comm->signals;
    window->next = *list;
    *list = window;
    pthread_mutex_unlock(&comm->lock);
    *started = window;
    return ncclSuccess;
}

/* With the lock. The link that points to it, or else the list's end. */
static ncclWindow_t *find(ncclComm_t comm, ncclWindow_t window)
{
    ncclWindow_t *link = &comm->windows;
    while (*link && *link != window)
        link = &(*link)->next;
    return link;
}

/* A copy of the window, or of the signals' for NULL. Its token is 0 if there is none. */
static struct ncclWindow look_up(ncclComm_t comm, ncclWindow_t window)
{
    pthread_mutex_lock(&comm->lock);
    ncclWindow_t found = window ? *find(comm, window) : comm->signals;
    struct ncclWindow copy = found ? *found : (struct ncclWindow){0};
    pthread_mutex_unlock(&comm->lock);
    return copy;
}

static ncclResult_t refuse_unknown(const char *function)
{
    return report_refusal(ncclInvalidArgument, "%s: the window is not registered with comm",
                          function);
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *memory, size_t bytes,
                                    ncclWindow_t *window, int flags)
{
    (void)flags;
    if (!window || !memory)
        return group_note(report_refusal(ncclInvalidArgument, "%s: %s is NULL", __func__,
                                         window ? "the buffer" : "the window's place"));
    *window = NULL;
    ncclWindow_t signals = NULL;
    ncclResult_t result = comm_check_ready(__func__, comm);
    if (result == ncclSuccess && !look_up(comm, NULL).made)
        result = start_window(__func__, comm, NULL, 0, &signals);
    if (result == ncclSuccess)
        result = start_window(__func__, comm, memory, bytes, window);
    if (result != ncclSuccess)
        return group_note(result);
    belay_token made = look_up(comm, *window).made;
    return group_finish(&(errand){__func__, finish_registering, comm, .token = made});
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window)
{
    ncclResult_t result = comm_check(__func__, comm);
    if (result != ncclSuccess || !window)
        return result;

    pthread_mutex_lock(&comm->lock);
    ncclWindow_t *link = find(comm, window);
    bool is_known = *link;
    if (is_known)
        *link = window->next;
    pthread_mutex_unlock(&comm->lock);
    if (!is_known)
        return refuse_unknown(__func__);

    /* It may have gone with its communicator. The memory lasts as long as Belay needs it. */
    if (window->inner)
        belay_window_destroy(window->inner, NULL, NULL);
    free(window);
    return ncclSuccess;
}

/* ---- Puts and signals ---- */

/* Points the call at the window, or at that of the signals for NULL. */
static ncclResult_t aim(call *operation, ncclWindow_t window)
{
    const char *function = operation->function;
    ncclResult_t result = comm_check(function, operation->comm);
    if (result != ncclSuccess)
        return result;
    struct ncclWindow found = look_up(operation->comm, window);
    if (!found.made && window)
        return refuse_unknown(function);
    if (!found.made)
        return report_refusal(ncclInvalidUsage, "%s: signals need a window; register one first",
                              function);

    belay_status status = belay_wait(found.made, BELAY_FOREVER);
    if (status == BELAY_ERR_UNSUPPORTED)
        return report_refusal(ncclInvalidUsage,
                              "%s: puts need all ranks' GPUs to map each other's memory", function);
    operation->window = found.inner;
    return comm_report_token(function, operation->comm, status);
}

static ncclResult_t post_on_signal(call *operation, int signal, int context)
{
    if (signal < 0 || signal >= SIGNALS_PER_CONTEXT || context < 0 || context >= CONTEXTS)
        return report_refusal(ncclInvalidArgument,
                              "%s: no signal %d in context %d; there are %d in each of %d",
                              operation->function, signal, context, SIGNALS_PER_CONTEXT, CONTEXTS);
    operation->signal = context * SIGNALS_PER_CONTEXT + signal;
    ncclResult_t result = aim(operation, NULL);
    return result == ncclSuccess ? group_post(operation) : result;
}

static ncclResult_t post_signal(call operation, int signal, int context, unsigned flags)
{
    if (flags)
        return report_refusal(ncclInvalidArgument, "%s: flags is %u, not 0", operation.function,
                              flags);
    return post_on_signal(&operation, signal, context);
}

static ncclResult_t post_data(call put, size_t count, ncclDataType_t type, ncclWindow_t window)
{
    ncclResult_t result = call_check_type(put.function, type);
    if (result != ncclSuccess)
        return result;
    if (__builtin_mul_overflow(count, call_element_bytes(type), &put.count))
        return report_refusal(ncclInvalidArgument, "%s: count overflows", put.function);
    result = window ? aim(&put, window) : refuse_unknown(put.function);
    return result == ncclSuccess && count ? group_post(&put) : result;
}

/* Ends the group that makes one launch of a call's parts, and posts all of them or none. */
static ncclResult_t end_parts(ncclResult_t result)
{
    group_note(result);
    ncclResult_t posted = group_end();
    return result == ncclSuccess ? posted : result;
}

ncclResult_t ncclPutSignal(const void *send, size_t count, ncclDataType_t type, int peer,
                           ncclWindow_t window, size_t offset, int signal, int context,
                           unsigned flags, ncclComm_t comm, cudaStream_t stream)
{
    call raise = {__func__, CALL_PUT, comm, stream, .peer = peer};
    call put = {__func__,     CALL_PUT,         comm,        stream, send,
                .peer = peer, .offset = offset, .signal = -1};
    group_begin();
    ncclResult_t result = post_data(put, count, type, window);
    if (result == ncclSuccess)
        result = post_signal(raise, signal, context, flags);
    return end_parts(result);
}

ncclResult_t ncclSignal(int peer, int signal, int context, unsigned flags, ncclComm_t comm,
                        cudaStream_t stream)
{
    call raise = {__func__, CALL_PUT, comm, stream, .peer = peer};
    return group_note(post_signal(raise, signal, context, flags));
}

ncclResult_t ncclWaitSignal(int count, const ncclWaitSignalDesc_t *waits, ncclComm_t comm,
                            cudaStream_t stream)
{
    ncclResult_t result = comm_check(__func__, comm);
    if (count < 0 || (count && !waits))
        return group_note(
            report_refusal(ncclInvalidArgument, "%s: no list of %d", __func__, count));

    group_begin();
    for (int i = 0; i < count && result == ncclSuccess; i++) {
        call wait = {__func__,
                     CALL_WAIT,
                     comm,
                     stream,
                     .count = (size_t)waits[i].opCnt,
                     .peer = waits[i].peer};
        result = waits[i].opCnt < 1 ? report_refusal(ncclInvalidArgument, "%s: opCnt is %d",
                                                     __func__, waits[i].opCnt)
                                    : post_on_signal(&wait, waits[i].sigIdx, waits[i].ctx);
    }
    return end_parts(result);
}
