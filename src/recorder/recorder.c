#include "recorder/recorder.h"

#include <string.h>

/* Release stores and acquire loads keep each field between the two changes of an entry's serial. */
#define put(field, value) atomic_store_explicit(&(field), value, memory_order_release)
#define get(field) atomic_load_explicit(&(field), memory_order_acquire)

/* Each entry has a cache line to itself, since one thread may post while another ends. */
static recorder_entry *entry_of(const recorder *self, uint64_t serial)
{
    const char *first = (const char *)self->room + -(uintptr_t)self->room % sizeof(recorder_entry);
    return (recorder_entry *)first + serial % RECORDER_ENTRIES;
}

/* For the writer, which need not wait for the entry's cache line to know. */
static bool is_kept(const recorder *self, uint64_t serial)
{
    return get(self->newest) - serial < RECORDER_ENTRIES;
}

uint64_t recorder_post(recorder *self, uint64_t number, const void *signature, nanos now)
{
    uint64_t serial = get(self->newest) + 1;
    uint64_t words[2];
    memcpy(words, signature, sizeof words);

    recorder_entry *entry = entry_of(self, serial);
    put(entry->serial, 0);
    put(entry->number, number);
    put(entry->signature[0], words[0]);
    put(entry->signature[1], words[1]);
    put(entry->posted_at, clock_to_raw(now));
    put(entry->started_at, 0);
    put(entry->ended_at, 0);
    put(entry->serial, serial);
    put(self->newest, serial);
    __builtin_prefetch(entry_of(self, serial + 1), 1);
    return serial;
}

void recorder_start(recorder *self, uint64_t serial, nanos now)
{
    if (is_kept(self, serial))
        put(entry_of(self, serial)->started_at, clock_to_raw(now));
}

void recorder_end(recorder *self, uint64_t serial, belay_status status, nanos now)
{
    if (!is_kept(self, serial))
        return;
    put(entry_of(self, serial)->status, status);
    put(entry_of(self, serial)->ended_at, clock_to_raw(now));
}

uint64_t recorder_newest(const recorder *self)
{
    return get(self->newest);
}

bool recorder_read(const recorder *self, uint64_t serial, recorded_op *op)
{
    const recorder_entry *entry = entry_of(self, serial);
    if (!serial || get(entry->serial) != serial)
        return false;
    op->number = get(entry->number);
    op->signature[0] = get(entry->signature[0]);
    op->signature[1] = get(entry->signature[1]);
    op->posted_at = get(entry->posted_at);
    op->ended_at = get(entry->ended_at);
    op->started_at = get(entry->started_at);
    op->status = op->ended_at ? get(entry->status) : BELAY_IN_PROGRESS;
    return get(entry->serial) == serial;
}
