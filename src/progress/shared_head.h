/* How the ledger shows the head of a queue to threads that may not take the engine lock, such as
 * the watchdog. The holder of that lock writes, and any thread reads. Only ledger.c includes it. */
#pragma once

#include <string.h>

#include "progress/ledger.h"

/* Release stores and acquire loads keep each field between the two changes of a version. */
#define publish(field, value) atomic_store_explicit(&(field), value, memory_order_release)
#define observe(field) atomic_load_explicit(&(field), memory_order_acquire)

/* A reader needs its own way to tell that this was not being replaced. */
typedef struct shared_signature {
    _Atomic uint64_t words[2];
} shared_signature;

static inline void shared_signature_write(shared_signature *shared, const op_signature *signature)
{
    uint64_t words[2];
    memcpy(words, signature, sizeof words);
    publish(shared->words[0], words[0]);
    publish(shared->words[1], words[1]);
}

static inline op_signature shared_signature_read(const shared_signature *shared)
{
    uint64_t words[2] = {observe(shared->words[0]), observe(shared->words[1])};
    op_signature signature;
    memcpy(&signature, words, sizeof signature);
    return signature;
}

typedef struct shared_head {
    atomic_uint version; /* odd during a change */
    atomic_bool is_present;
    atomic_int stage;
    /* These two are hints, and change without a new version. */
    atomic_int waiting_for;
    _Atomic uint64_t copy; /* which, and in the high half of how many */
    _Atomic uint64_t number;
    shared_signature signature;
    _Atomic nanos since;
    _Atomic nanos deadline;
} shared_head;

static inline void shared_head_write(shared_head *head, const posted_op *op, op_stage stage,
                                     nanos since)
{
    unsigned version = observe(head->version);
    publish(head->version, version + 1);
    publish(head->is_present, true);
    publish(head->stage, stage);
    publish(head->waiting_for, -1);
    publish(head->copy, 0);
    publish(head->number, op->number);
    shared_signature_write(&head->signature, &op->signature);
    publish(head->since, since);
    publish(head->deadline, since + op->timeout);
    publish(head->version, version + 2);
}

static inline void shared_head_clear(shared_head *head)
{
    unsigned version = observe(head->version);
    publish(head->version, version + 1);
    publish(head->is_present, false);
    publish(head->version, version + 2);
}

static inline void shared_head_note_copy(shared_head *head, unsigned copy, unsigned copies)
{
    publish(head->copy, (uint64_t)copies << 32 | copy);
}

/* False if there is none, or it is changing just now. */
static inline bool shared_head_read(const shared_head *head, ledger_view *view)
{
    unsigned version = observe(head->version);
    if (!observe(head->is_present))
        return false;
    uint64_t copy = observe(head->copy);
    *view = (ledger_view){.number = observe(head->number),
                          .signature = shared_signature_read(&head->signature),
                          .stage = observe(head->stage),
                          .waiting_for = observe(head->waiting_for),
                          .copy = (uint32_t)copy,
                          .copies = (uint32_t)(copy >> 32),
                          .since = observe(head->since),
                          .deadline = observe(head->deadline)};
    return version % 2 == 0 && observe(head->version) == version;
}
