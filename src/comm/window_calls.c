/* The calls on a window that is there, and device memory for windows. */
#include "comm/call.h"
#include "comm/handle.h"
#include "comm/post.h"
#include "comm/window_arguments.h"
#include "util/refusal.h"
#include "util/thread.h"
#include "window/window.h"

static belay_status post(const op_arguments *given, const belay_opts *opts, belay_token *token)
{
    return post_operation(given->window ? given->window->comm : NULL, given, opts, token);
}

belay_status belay_put(belay_window *window, const void *send, size_t bytes, int peer,
                       size_t offset, int signal, const belay_opts *opts, belay_token *token)
{
    op_arguments given = {.kind = OP_PUT,
                          .root = peer,
                          .count = bytes,
                          .send = send,
                          .window = window,
                          .offset = offset,
                          .signal = signal};
    return post(&given, opts, token);
}

belay_status belay_wait_signal(belay_window *window, int peer, int signal, uint64_t at_least,
                               const belay_opts *opts, belay_token *token)
{
    op_arguments given = {
        .kind = OP_WAIT, .root = peer, .count = at_least, .window = window, .signal = signal};
    return post(&given, opts, token);
}

belay_status belay_wait_next_signals(belay_window *window, int peer, int signal, uint64_t count,
                                     const belay_opts *opts, belay_token *token)
{
    op_arguments given = {.kind = OP_WAIT,
                          .root = peer,
                          .count = count,
                          .window = window,
                          .signal = signal,
                          .is_next = true};
    return post(&given, opts, token);
}

static belay_status check_usable(const belay_window *window)
{
    if (!window)
        return refuse(BELAY_ERR_INVALID, "window is NULL");
    belay_status status = comm_enter(window->comm);
    if (status != BELAY_OK)
        return status;
    comm_leave(window->comm);
    return window_check_ready(window);
}

void *belay_window_base(const belay_window *window)
{
    return check_usable(window) == BELAY_OK ? window->view.base : NULL;
}

belay_status belay_window_get_handle(belay_window *window, int64_t timeout_ms,
                                     belay_device_window *handle)
{
    belay_status status = check_usable(window);
    if (status != BELAY_OK)
        return status;
    if (!handle)
        return refuse(BELAY_ERR_INVALID, "handle is NULL");
    if (!window->is_on_device)
        return refuse(BELAY_ERR_INVALID, "kernels need a window created with BELAY_ON_STREAM");
    if (timeout_ms < BELAY_FOREVER)
        return refuse(BELAY_ERR_INVALID, "timeout_ms is %lld; for none, use BELAY_FOREVER",
                      (long long)timeout_ms);

    *handle = window->view;
    handle->opaque[BELAY_OPAQUE_TIMEOUT] =
        (uint64_t)(timeout_ms ? call_duration(timeout_ms) : window->comm->op_timeout);
    return BELAY_OK;
}

belay_status belay_memory_alloc(int device, size_t bytes, void **memory)
{
    if (!memory)
        return refuse(BELAY_ERR_INVALID, "memory is NULL");
    *memory = NULL;
    int before = thread_forbid_cancel();
    belay_status status = gpu_memory_alloc(device, bytes, memory);
    thread_restore_cancel(before);
    return status;
}

belay_status belay_memory_free(void *memory)
{
    int before = thread_forbid_cancel();
    belay_status status = memory ? gpu_memory_free(memory) : BELAY_OK;
    thread_restore_cancel(before);
    return status;
}
