#include "window/host_ops.h"

#include <string.h>
#include <sys/param.h>

#include "window/blame.h"

#define PASS_BYTES ((size_t)1 << 20)
#define PIECE_COST ((size_t)8 << 10)

/* The data is in place, or in the link ahead of the signal. */
static bool send_piece(host_ops *self, const posted_op *put, size_t at, size_t bytes, int signal)
{
    window *own = put->target.window->live;
    int peer = put->signature.root;
    const window_peer *to = &own->peers[peer];
    window_message message = {to->id, put->target.offset + at, signal, MESSAGE_PUT};
    const char *data = bytes ? (const char *)put->send + at : NULL;
    if (peer == self->group->rank)
        return message_apply(own, peer, &message, data, bytes);
    if (!to->memory)
        return message_send(self->links, peer, &message, data, bytes);

    /* Room first: a piece that is copied again could undo what the peer has written since. */
    if (signal >= 0 && !(links_left(self->links) >> peer & 1) &&
        !links_reserve(self->links, peer, CHANNEL_WINDOW, 0))
        return false;
    if (bytes)
        memcpy(to->memory + message.offset, data, bytes);
    return signal < 0 || message_send(self->links, peer, &message, NULL, 0);
}

/* False if it is not finished. */
static bool run_put(host_ops *self, const posted_op *put, size_t *spent)
{
    size_t *done = &self->done[put->signature.root];
    size_t total = put->signature.count;
    while (*spent < PASS_BYTES) {
        size_t bytes = MIN(total - *done, links_chunk_best(self->links));
        bool is_last = *done + bytes == total;
        if (!send_piece(self, put, *done, bytes, is_last ? signature_signal(&put->signature) : -1))
            return false;
        *spent += bytes + PIECE_COST;
        *done = is_last ? 0 : *done + bytes;
        if (is_last)
            return true;
    }
    return false;
}

bool host_ops_put(host_ops *self, nanos now)
{
    size_t spent = 0;
    uint64_t stalled = 0;
    const posted_op *put = ledger_head(self->ledger, QUEUE_PUTS);
    for (const posted_op *next; put && spent < PASS_BYTES; put = next) {
        next = ledger_next(self->ledger, put);
        int peer = put->signature.root;
        if (stalled >> peer & 1)
            continue;
        if (run_put(self, put, &spent) && !abort_is_halted(self->scope)) {
            ledger_finish(self->ledger, put, now);
            continue;
        }
        stalled |= UINT64_C(1) << peer;
        ledger_note_waiting(self->ledger, put, peer);
        if (now >= ledger_deadline(self->ledger, put))
            blame_late_put(self->scope, self->group, put, spent < PASS_BYTES ? peer : -1);
    }
    return spent > 0;
}

bool host_ops_wait(host_ops *self, uint64_t left, nanos now)
{
    bool has_finished_any = false;
    const posted_op *wait = ledger_head(self->ledger, QUEUE_UNDER_WAY);
    for (const posted_op *next; wait && !abort_is_halted(self->scope); wait = next) {
        next = ledger_next(self->ledger, wait);
        const op_signature *signature = &wait->signature;
        if (signature->on_stream)
            continue;
        uint64_t count = window_count_for(wait);
        if (count >= signature->count) {
            ledger_finish(self->ledger, wait, now);
            has_finished_any = true;
        } else if (left >> signature->root & 1) {
            blame_sender_left(self->scope, self->group, signature, count);
        } else if (now >= ledger_deadline(self->ledger, wait)) {
            blame_late_signal(self->scope, self->group, signature, count, wait->timeout);
        } else {
            ledger_note_waiting(self->ledger, wait, signature->root);
        }
    }
    return has_finished_any;
}
