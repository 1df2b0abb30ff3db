#include "coll/transfers.h"

#include <string.h>

#include "coll/plan.h"

/* The next chunk of the oldest send to a peer, or receive from it. An empty one has one chunk. */
typedef struct leg {
    const posted_op *op; /* NULL if there is none */
    size_t *done;
    size_t bytes;
    chunk_label label;
} leg;

static leg next_leg(transfers *self, op_kind kind, int peer)
{
    leg next = {
        .op = ledger_head(self->host->ledger, ledger_transfer_queue(false, kind, peer)),
        .done = &(kind == OP_SEND ? &self->sends : &self->receives)->done[peer],
    };

    if (next.op) {
        next.label = (chunk_label){signature_of_transfer(&next.op->signature), *next.done};
        size_t left = next.label.signature.count - *next.done;
        next.bytes = left < self->host->chunk_best ? left : self->host->chunk_best;
    }
    return next;
}

/* Returns what it cost. */
static size_t end_leg(const transfers *self, const leg *ended, nanos now)
{
    *ended->done += ended->bytes;
    if (*ended->done == ended->label.signature.count) {
        *ended->done = 0;
        host_finish(self->host, ended->op, now);
    }
    return 2 * (ended->bytes + HOST_TOUCH_COST);
}

static void deliver(const transfers *self, const leg *receive, const void *data)
{
    if (receive->bytes == 0)
        return;

    reduction copy = {
        .dtype = BELAY_U8,
        .bytes = receive->bytes,
        .sources = &data,
        .destinations = (void *[]){(char *)receive->op->recv + *receive->done},
        .source_count = 1,
        .destination_count = 1,
        .streams = receive->label.signature.count >= PLAN_STREAMING_BYTES,
    };
    reduce(self->host->isa, &copy);
}

/* These three return what they cost; 0 if they cannot go on. */

static size_t try_send(transfers *self, int peer, nanos now)
{
    leg send = next_leg(self, OP_SEND, peer);
    void *room = links_reserve(self->host->links, peer, CHANNEL_TRANSFER, send.bytes);

    if (!room) {
        ledger_note_waiting(self->host->ledger, send.op, peer);
        return 0;
    }
    if (send.bytes > 0)
        memcpy(room, (const char *)send.op->send + *send.done, send.bytes);
    links_commit(self->host->links, peer, CHANNEL_TRANSFER, send.bytes, &send.label);
    return end_leg(self, &send, now);
}

static size_t try_receive(transfers *self, int peer, nanos now)
{
    leg receive = next_leg(self, OP_RECV, peer);
    link_chunk chunk;

    if (!links_peek(self->host->links, peer, CHANNEL_TRANSFER, &chunk)) {
        ledger_note_waiting(self->host->ledger, receive.op, peer);
        return 0;
    }
    if (!host_check_chunk(self->host, &receive.op->signature, peer, &chunk, &receive.label,
                          receive.bytes))
        return 0;
    deliver(self, &receive, chunk.data);
    links_release(self->host->links, peer, CHANNEL_TRANSFER);
    return end_leg(self, &receive, now);
}

/* Straight from one buffer to the other, once both are posted. */
static size_t try_to_oneself(transfers *self, nanos now)
{
    int rank = self->host->rank;
    leg send = next_leg(self, OP_SEND, rank);
    leg receive = next_leg(self, OP_RECV, rank);

    if (!send.op || !receive.op) {
        ledger_note_waiting(self->host->ledger, send.op ? send.op : receive.op, rank);
        return 0;
    }

    link_chunk chunk = {.bytes = send.bytes, .label = send.label};
    if (!host_check_chunk(self->host, &receive.op->signature, rank, &chunk, &receive.label,
                          receive.bytes))
        return 0;
    if (send.bytes > 0)
        deliver(self, &receive, (const char *)send.op->send + *send.done);
    end_leg(self, &send, now);
    return end_leg(self, &receive, now);
}

static uint64_t runnable(const transfers *self, op_kind kind)
{
    if (abort_is_halted(self->host->scope))
        return 0;
    return ledger_host_transfers(self->host->ledger, kind) &
           ~(kind == OP_SEND ? self->sends : self->receives).stalled;
}

/* One chunk for each peer, so that none waits for another's long transfer. */
static size_t take_turns(transfers *self, op_kind kind, nanos now)
{
    transfer_way *way = kind == OP_SEND ? &self->sends : &self->receives;
    size_t spent = 0;

    for (uint64_t peers = runnable(self, kind); peers; peers &= peers - 1) {
        int peer = __builtin_ctzll(peers);
        size_t cost = peer == self->host->rank ? try_to_oneself(self, now)
                      : kind == OP_SEND        ? try_send(self, peer, now)
                                               : try_receive(self, peer, now);
        if (cost == 0)
            way->stalled |= rank_bit(peer);
        spent += cost;
        if (abort_is_halted(self->host->scope))
            break;
    }
    return spent;
}

bool transfers_run(transfers *self, size_t budget, nanos now)
{
    size_t spent = 0;

    self->sends.stalled = self->receives.stalled = 0;
    while (spent < budget && transfers_want_a_run(self)) {
        spent += take_turns(self, OP_SEND, now);
        spent += take_turns(self, OP_RECV, now);
    }
    return spent > 0;
}

bool transfers_want_a_run(const transfers *self)
{
    return runnable(self, OP_SEND) || runnable(self, OP_RECV);
}
