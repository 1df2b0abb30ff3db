#include "comm/window_arguments.h"

#include <inttypes.h>

#include "util/refusal.h"
#include "window/window.h"

belay_status window_check_ready(const belay_window *window)
{
    window_state state = atomic_load(&window->state);
    if (state == WINDOW_READY)
        return BELAY_OK;
    if (state == WINDOW_CREATING)
        return refuse(BELAY_ERR_INVALID, "window is not ready: wait for the token of its create");
    return refuse(BELAY_ERR_STALE, "the window %s",
                  state == WINDOW_UNMADE ? "could not be created" : "is destroyed");
}

static belay_status check_names(const op_arguments *given, const belay_opts *opts)
{
    const belay_device_window *view = &given->window->view;
    if (opts->scalar || opts->flags & BELAY_SCALAR_ON_DEVICE)
        return refuse(BELAY_ERR_INVALID, "opts: only BELAY_PREMUL_SUM takes a scalar");
    if (given->window->is_on_device != ((opts->flags & BELAY_ON_STREAM) != 0))
        return refuse(BELAY_ERR_INVALID, "opts.flags: a %s BELAY_ON_STREAM",
                      given->window->is_on_device ? "device window needs"
                                                  : "host window does not take");
    if (given->root < 0 || given->root >= view->size)
        return refuse(BELAY_ERR_INVALID, "peer: %d is no rank of a group of %d", given->root,
                      view->size);
    if (given->signal < (given->kind == OP_PUT ? -1 : 0) || given->signal >= view->signals)
        return refuse(BELAY_ERR_INVALID, "signal: %d is none of the window's %d", given->signal,
                      view->signals);
    return BELAY_OK;
}

static belay_status check_put(const op_arguments *given, posted_op *op)
{
    const window_peer *to = &given->window->live->peers[given->root];
    uintptr_t send = (uintptr_t)given->send;
    size_t bytes = given->count;
    if (!window_holds(to->bytes, given->offset, bytes))
        return refuse(BELAY_ERR_INVALID,
                      "%zu bytes at offset %zu are outside the window, which has %" PRIu64
                      " bytes at rank %d",
                      bytes, given->offset, to->bytes, given->root);
    if (bytes && (!send || send > UINTPTR_MAX - bytes))
        return refuse(BELAY_ERR_INVALID, "%s",
                      send ? "bytes: send would overflow the address space"
                           : "send is NULL, but bytes is not 0");

    op->recv = to->memory ? to->memory + given->offset : NULL;
    if (given->root == given->window->view.rank && send < (uintptr_t)op->recv + bytes &&
        (uintptr_t)op->recv < send + bytes)
        return refuse(BELAY_ERR_INVALID, "send overlaps the place in the window that it is put to");
    return BELAY_OK;
}

belay_status window_arguments_check(const op_arguments *given, const belay_opts *opts,
                                    posted_op *op)
{
    belay_window *window = given->window;
    *op = (posted_op){.signature = {.count = given->count,
                                    .number = signature_place(window->number, given->signal),
                                    .root = (uint32_t)given->root,
                                    .kind = given->kind,
                                    .dtype = BELAY_U8,
                                    .on_stream = window->is_on_device},
                      .send = given->send,
                      .stream = opts->stream,
                      .target = {window, given->offset, given->is_next}};

    /* Destroy sets the state and then reads `users`; one of the two sees the other. */
    atomic_fetch_add(&window->users, 1);
    belay_status status = window_check_ready(window);
    if (status == BELAY_OK)
        status = check_names(given, opts);
    if (status == BELAY_OK && given->kind == OP_PUT)
        status = check_put(given, op);
    atomic_fetch_sub(&window->users, 1);
    return status;
}
