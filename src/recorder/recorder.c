#include "recorder/recorder.h"

#include <string.h>

/* Release stores and acquire loads keep each field between the two changes of an entry's serial. */
#define put(field, value) atomic_store_explicit(&(field), value, memory_order_release)
#define get(field) atomic_load_explicit(&(field), memory_order_acquire)

uint64_t recorder_post(recorder *self, uint64_t number, const void *signature, nanos now)
{
    uint64_t serial = get(self->newest) + 1;
    uint64_t words[2];
    memcpy(words, signature, sizeof words);

    recorder_entry *entry = &self->entries[serial % RECORDER_ENTRIES];
    put(entry->serial, 0);
    put(entry->number, number);
    put(entry->signature[0], words[0]);
    put(entry->signature[1], words[1]);
    put(entry->posted_at, clock_to_raw(now));
    put(entry->started_at, 0);
    put(entry->ended_at, 0);
    put(entry->serial, serial);
    put(self->newest, serial);
    return serial;
}

void recorder_start(recorder *self, uint64_t serial)
{
    recorder_entry *entry = &self->entries[serial % RECORDER_ENTRIES];
    if (get(entry->serial) == serial)
        put(entry->started_at, clock_raw());
}

void recorder_end(recorder *self, uint64_t serial, belay_status status)
{
    recorder_entry *entry = &self->entries[serial % RECORDER_ENTRIES];
    if (get(entry->serial) != serial)
        return;
    put(entry->status, status);
    /* Not the time of the pass, within which a small operation both begins and ends. */
    put(entry->ended_at, clock_raw());
}

uint64_t recorder_newest(const recorder *self)
{
    return get(self->newest);
}

bool recorder_read(const recorder *self, uint64_t serial, recorded_op *op)
{
    const recorder_entry *entry = &self->entries[serial % RECORDER_ENTRIES];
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
