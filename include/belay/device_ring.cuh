/* A kernel's end of the ring to the proxy, which takes entries in the order of their tickets. For
 * <belay_device.cuh>. Each function needs the window entered. */
#ifndef BELAY_DEVICE_RING_CUH
#define BELAY_DEVICE_RING_CUH

#include "device_guard.cuh"

namespace belay
{
namespace detail
{

/* A ticket, or a negative status. */
typedef long long claim;

/* One thread. The ring stops at a ticket that is never published, so only the end of the
 * communicator cuts the wait short, not that of this window. */
__device__ inline claim claim_entry(const belay_device_window &window, int peer)
{
    belay_device_guard *guard = guard_of(window);
    belay_device_queue *queue = guard->queue;
    const word known = load_acquire(&queue->consumed);
    const word ticket = atomicAdd(&queue->tickets, 1);
    if (ticket - known < BELAY_RING_ENTRIES)
        return (claim)ticket;

    const belay_status status = await(
        window,
        [&] {
            const word consumed = load_acquire(&guard->board->consumed);
            if (ticket - consumed < BELAY_RING_ENTRIES) {
                atomicMax(&queue->consumed, consumed);
                return true;
            }
            /* Those far back in the line keep off the bus. */
            const word rounds = (ticket - consumed) / BELAY_RING_ENTRIES;
            __nanosleep(rounds < 64 ? (unsigned)rounds * 1000 : 64000);
            return false;
        },
        [&](belay_status status, const patience &state) {
            if (status != BELAY_OK && (status != BELAY_ERR_STALE || load(&guard->board->is_halted)))
                return status;
            if (!state.is_late)
                return BELAY_OK;
            report(guard, BELAY_REPORT_FULL_RING, peer, 0, 0, 0,
                   window.opaque[BELAY_OPAQUE_TIMEOUT]);
            return BELAY_ERR_TIMEOUT;
        });
    return status == BELAY_OK ? (claim)ticket : (claim)status;
}

/* One thread, after a barrier with those that filled the slot. */
__device__ inline void publish_entry(const belay_device_window &window, word ticket, int peer,
                                     word offset, unsigned bytes, int signal)
{
    belay_ring_entry &entry = guard_of(window)->board->entries[ticket % BELAY_RING_ENTRIES];
    entry.offset = offset;
    entry.window = peer_of(window, peer).window;
    entry.bytes = bytes;
    entry.peer = (short)peer;
    entry.signal = (short)signal;
    fence();
    store(&entry.published, ticket + 1);
}

/* One thread: an entry with no data. */
__device__ inline claim send_entry(const belay_device_window &window, int peer, int signal)
{
    const claim ticket = claim_entry(window, peer);
    if (ticket >= 0)
        publish_entry(window, (word)ticket, peer, 0, 0, signal);
    return ticket;
}

/* The signal, if any, rides on the last piece. There is at least one byte. */
template <class Team>
__device__ inline belay_status send_data(Team team, const belay_device_window &window,
                                         const char *source, word bytes, int peer, word offset,
                                         int signal)
{
#pragma unroll 1
    for (word at = 0; at < bytes; at += BELAY_RING_SLOT_BYTES) {
        claim ticket = 0;
        if (team.index() == 0) {
            /* A long put stops at a halt, also if it never has to wait. */
            ticket = at ? (claim)look(guard_of(window), clock()) : 0;
            ticket = ticket < 0 ? ticket : claim_entry(window, peer);
        }
        ticket = (claim)team.share((word)ticket);
        if (ticket < 0)
            return (belay_status)ticket;

        const bool is_last = bytes - at <= BELAY_RING_SLOT_BYTES;
        const unsigned piece = is_last ? (unsigned)(bytes - at) : BELAY_RING_SLOT_BYTES;
        copy(team, guard_of(window)->slots + ticket % BELAY_RING_ENTRIES * BELAY_RING_SLOT_BYTES,
             source + at, piece);
        team.sync();
        if (team.index() == 0)
            publish_entry(window, (word)ticket, peer, offset + at, piece,
                          is_last ? signal : BELAY_ENTRY_NO_SIGNAL);
    }
    return BELAY_OK;
}

/* One thread. */
__device__ inline belay_status flush_ring(const belay_device_window &window)
{
    belay_device_guard *guard = guard_of(window);
    const claim ticket = send_entry(window, window.rank, BELAY_ENTRY_FLUSH);
    if (ticket < 0)
        return (belay_status)ticket;
    return await(
        window, [&] { return load_acquire(&guard->board->flushed) > (word)ticket; },
        [&](belay_status status, const patience &state) {
            if (status != BELAY_OK || !state.is_late)
                return status;
            report(guard, BELAY_REPORT_LATE_FLUSH, -1, 0, 0, 0,
                   window.opaque[BELAY_OPAQUE_TIMEOUT]);
            return BELAY_ERR_TIMEOUT;
        });
}

} // namespace detail
} // namespace belay

#endif
