#include "window/message.h"

#include <string.h>

_Static_assert(sizeof(window_message) == sizeof(chunk_label), "a message fills a label");

bool message_send(links *peers, int peer, const window_message *message, const void *data,
                  size_t bytes)
{
    if (links_left(peers) >> peer & 1)
        return true;
    void *room = links_reserve(peers, peer, CHANNEL_WINDOW, bytes);
    if (!room)
        return false;
    if (bytes)
        memcpy(room, data, bytes);
    chunk_label label;
    memcpy(&label, message, sizeof label);
    links_commit(peers, peer, CHANNEL_WINDOW, bytes, &label);
    return true;
}

bool message_spread(links *peers, uint64_t *ranks, message_kind kind)
{
    uint64_t before = *ranks;
    for (uint64_t rest = before; rest; rest &= rest - 1)
        if (message_send(peers, __builtin_ctzll(rest), &(window_message){.kind = kind}, NULL, 0))
            *ranks &= ~(rest & -rest);
    return *ranks != before;
}

static bool apply_note(window *target, int sender, int round, const void *data, size_t bytes)
{
    if (round < 0 || round >= WINDOW_ROUNDS || bytes != sizeof(window_note) ||
        target->heard[round] >> sender & 1)
        return false;
    memcpy(&target->notes[round][sender], data, bytes);
    target->heard[round] |= UINT64_C(1) << sender;
    return true;
}

bool message_apply(window *target, int sender, const window_message *message, const void *data,
                   size_t bytes)
{
    if (message->kind == MESSAGE_NOTE)
        return apply_note(target, sender, message->signal, data, bytes);

    const belay_device_window *view = &target->handle->view;
    if (message->kind != MESSAGE_PUT || !target->is_open || !target->counters ||
        message->signal < -1 || message->signal >= view->signals || (bytes && !target->memory) ||
        !window_holds(view->bytes, message->offset, bytes))
        return false;

    if (bytes)
        memcpy(target->memory + message->offset, data, bytes);
    if (message->signal >= 0) {
        uint64_t *counter =
            &target->counters[window_counter_index(view->signals, sender, message->signal)];
        /* Release: after every byte that it covers. Only this thread writes the sender's row. */
        __atomic_store_n(counter, __atomic_load_n(counter, __ATOMIC_RELAXED) + 1, __ATOMIC_RELEASE);
    }
    return true;
}
