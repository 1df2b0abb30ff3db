/* A group of real executors in one thread, polled in a seeded order. This file stands in for their
 * links and ledgers, with exactly the depth that links.h promises and no more. It is a header
 * because other programs link the real ones; a program includes it once. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "coll/executor.h"
#include "harness/check.h"

#define OPS_MAX 300

typedef struct fake_channel {
    link_chunk chunks[LINK_DEPTH];
    size_t committed;
    size_t released;
    void *reserved;
} fake_channel;

struct links {
    int rank;
};

struct ledger {
    posted_op ops[OPS_MAX];
    bool is_finished[OPS_MAX];
    int posted;
    int finished; /* how many */
    int waiting_for;
};

typedef struct member {
    abort_scope scope;
    struct links links;
    struct ledger ledger;
    engine_part *part;
} member;

static struct {
    int size;
    size_t chunk_bytes;
    int island[RANKS_MAX];
    member members[RANKS_MAX];
    fake_channel *channels; /* [sender][receiver][channel] */
    void *buffers[RANKS_MAX * OPS_MAX];
    size_t buffer_count;
} group;

/* ---- The stand-ins ---- */

static inline fake_channel *between(int sender, int receiver, link_channel channel)
{
    expect(sender != receiver && channel != CHANNEL_PROXY);
    return &group.channels[(sender * group.size + receiver) * CHANNEL_COUNT + channel];
}

bool roster_are_neighbours(const roster *ranks, int a, int b)
{
    expect(a < ranks->size && b < ranks->size);
    return group.island[a] == group.island[b];
}

size_t links_chunk_best(const links *self)
{
    (void)self;
    return group.chunk_bytes;
}

size_t links_chunk_max(const links *self)
{
    (void)self;
    return group.chunk_bytes > 4096 ? group.chunk_bytes : 4096;
}

/* Each chunk is an allocation of just its size, so that a sanitizer sees a stray or late access. */
void *links_reserve(links *self, int peer, link_channel channel, size_t bytes)
{
    fake_channel *c = between(self->rank, peer, channel);

    expect(bytes <= links_chunk_max(self));
    if (c->committed - c->released == LINK_DEPTH)
        return NULL;
    if (!c->reserved)
        c->reserved = malloc(bytes ? bytes : 1);
    expect(c->reserved);
    return c->reserved;
}

void links_commit(links *self, int peer, link_channel channel, size_t bytes,
                  const chunk_label *label)
{
    fake_channel *c = between(self->rank, peer, channel);

    expect(c->reserved);
    c->chunks[c->committed++ % LINK_DEPTH] = (link_chunk){c->reserved, bytes, *label};
    c->reserved = NULL;
}

bool links_peek(links *self, int peer, link_channel channel, link_chunk *chunk)
{
    fake_channel *c = between(peer, self->rank, channel);

    *chunk = c->chunks[c->released % LINK_DEPTH];
    return c->released < c->committed;
}

static inline void drop_oldest(fake_channel *c)
{
    expect(c->released < c->committed);
    free((void *)c->chunks[c->released++ % LINK_DEPTH].data);
}

void links_prefetch(links *self, int peer, link_channel channel)
{
    (void)channel;
    expect(peer != self->rank);
}

void links_release(links *self, int peer, link_channel channel)
{
    drop_oldest(between(peer, self->rank, channel));
}

static inline ledger_queue queue_of(const op_signature *signature)
{
    if (!signature_is_transfer(signature))
        return QUEUE_HOST;
    return ledger_transfer_queue(false, signature->kind, signature->root);
}

const posted_op *ledger_head(const ledger *ledger, ledger_queue queue)
{
    for (int i = 0; i < ledger->posted; i++)
        if (!ledger->is_finished[i] && queue_of(&ledger->ops[i].signature) == queue)
            return &ledger->ops[i];
    return NULL;
}

uint64_t ledger_host_transfers(const ledger *ledger, op_kind kind)
{
    uint64_t peers = 0;

    for (int i = 0; i < ledger->posted; i++)
        if (!ledger->is_finished[i] && ledger->ops[i].signature.kind == kind)
            peers |= (uint64_t)1 << ledger->ops[i].signature.root;
    return peers;
}

void ledger_finish(ledger *ledger, const posted_op *op, nanos now)
{
    (void)now;
    expect(op == ledger_head(ledger, queue_of(&op->signature)));
    ledger->is_finished[op - ledger->ops] = true;
    ledger->finished++;
}

void ledger_note_waiting(ledger *ledger, const posted_op *op, int peer)
{
    expect(!ledger->is_finished[op - ledger->ops]);
    ledger->waiting_for = peer;
}

/* ---- Driving a group ---- */

static inline uint64_t random_below(uint64_t limit)
{
    static uint64_t state = 1;

    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

/* The ranks are strewn over at most so many islands. */
static inline void start_group(int size, int islands, size_t chunk_bytes)
{
    memset(&group, 0, sizeof group);
    group.size = size;
    group.chunk_bytes = chunk_bytes;
    group.channels = calloc((size_t)size * size * CHANNEL_COUNT, sizeof(fake_channel));
    expect(group.channels);
    for (int rank = 0; rank < size; rank++)
        group.island[rank] = (int)random_below(islands);

    for (int rank = 0; rank < size; rank++) {
        member *m = &group.members[rank];
        roster ranks = {.rank = rank, .size = size};
        executor *made;
        m->links.rank = rank;
        abort_init(&m->scope);
        expect(executor_new(&m->scope, &ranks, &m->ledger, &m->links, &made) == BELAY_OK);
        m->part = executor_part(made);
    }
}

static inline void end_group(void)
{
    for (int rank = 0; rank < group.size; rank++) {
        abort_close(&group.members[rank].scope);
        abort_reclaim(&group.members[rank].scope);
    }
    for (int i = 0; i < group.size * group.size * CHANNEL_COUNT; i++) {
        while (group.channels[i].released < group.channels[i].committed)
            drop_oldest(&group.channels[i]);
        free(group.channels[i].reserved);
    }
    free(group.channels);
    for (size_t i = 0; i < group.buffer_count; i++)
        free(group.buffers[i]);
}

/* Zeroed; NULL if it is empty. It lasts as long as the group. */
static inline void *new_buffer(size_t bytes)
{
    if (bytes == 0)
        return NULL;
    void *buffer = calloc(1, bytes);
    expect(buffer && group.buffer_count < count_of(group.buffers));
    group.buffers[group.buffer_count++] = buffer;
    return buffer;
}

static inline posted_op *post_op(int rank, posted_op op)
{
    struct ledger *own = &group.members[rank].ledger;

    expect(own->posted < OPS_MAX);
    own->ops[own->posted] = op;
    return &own->ops[own->posted++];
}

static inline int finished_at(int rank)
{
    return group.members[rank].ledger.finished;
}

static inline bool poll_rank(int rank)
{
    return group.members[rank].part->poll(group.members[rank].part, 0);
}

static inline bool wants_a_poll(int rank)
{
    return group.members[rank].part->rest(group.members[rank].part, 0) == 0;
}

/* Until no rank can move. Some are passed over, so that others get as far ahead as they can. */
static inline void run_group(void)
{
    for (bool is_settled = false; !is_settled;) {
        bool is_fair = random_below(8) == 0;
        is_settled = is_fair;
        for (int i = 0; i < group.size; i++)
            if (poll_rank(is_fair ? i : (int)random_below(group.size)))
                is_settled = false;
    }
}

static inline void expect_failure(int rank, belay_status cause)
{
    const belay_failure *failure = abort_failure(&group.members[rank].scope);

    expect(failure);
    expect_equal(failure->cause, cause);
    expect_equal(group.members[rank].ledger.finished, 0);
}
