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
__device__ inline claim claim_entry(const belay_device_window &window, const route &to)
{
    belay_device_guard *guard = guard_of(window);
    belay_device_queue *queue = to.queue;
    const word ticket = fetch_and_increment(&queue->tickets);
    const word known = load_acquire(&queue->consumed);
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
            report(guard, BELAY_REPORT_FULL_RING, to.peer, 0, 0, 0,
                   window.opaque[BELAY_OPAQUE_TIMEOUT]);
            return BELAY_ERR_TIMEOUT;
        });
    return status == BELAY_OK ? (claim)ticket : (claim)status;
}

__device__ inline belay_ring_entry &entry_of(const route &to, word ticket)
{
    return to.board->entries[ticket % BELAY_RING_ENTRIES];
}

/* One thread, after a fence. */
__device__ inline void publish_entry(const route &to, word ticket, int signal, bool has_data)
{
    store(&entry_of(to, ticket).published,
          BELAY_LAP_OF(ticket) << BELAY_ENTRY_LAP | (word)has_data << BELAY_ENTRY_HAS_DATA |
              (word)to.peer << BELAY_ENTRY_PEER |
              (word)(signal - BELAY_ENTRY_FLUSH) << BELAY_ENTRY_SIGNAL |
              to.window << BELAY_ENTRY_WINDOW);
}

/* One thread, after a fence: an entry with no data. */
__device__ inline claim send_entry(const belay_device_window &window, const route &to, int signal)
{
    const claim ticket = claim_entry(window, to);
    if (ticket >= 0)
        publish_entry(to, (word)ticket, signal, false);
    return ticket;
}

/* The signal, if any, rides on the last piece. There is at least one byte. */
template <class Team>
__device__ inline belay_status send_data(Team team, const belay_device_window &window,
                                         const char *source, word bytes, const route &to,
                                         word offset, int signal)
{
#pragma unroll 1
    for (word at = 0; at < bytes; at += BELAY_RING_SLOT_BYTES) {
        claim ticket = 0;
        if (team.index() == 0) {
            /* A long put stops at a halt, also if it never has to wait. */
            ticket = at ? (claim)look(guard_of(window), clock()) : 0;
            ticket = ticket < 0 ? ticket : claim_entry(window, to);
        }
        ticket = (claim)team.share((word)ticket);
        if (ticket < 0)
            return (belay_status)ticket;

        const bool is_last = bytes - at <= BELAY_RING_SLOT_BYTES;
        const unsigned piece = is_last ? (unsigned)(bytes - at) : BELAY_RING_SLOT_BYTES;
        copy(team, guard_of(window)->slots + ticket % BELAY_RING_ENTRIES * BELAY_RING_SLOT_BYTES,
             source + at, piece);
        team.sync();
        if (team.index() == 0) {
            entry_of(to, (word)ticket).offset = offset + at;
            entry_of(to, (word)ticket).bytes = piece;
            fence();
            publish_entry(to, (word)ticket, is_last ? signal : BELAY_ENTRY_NO_SIGNAL, true);
        }
    }
    return BELAY_OK;
}

/* One thread, after a fence. */
__device__ inline belay_status flush_ring(const belay_device_window &window)
{
    belay_device_guard *guard = guard_of(window);
    const claim ticket = send_entry(window, route_to(window, window.rank), BELAY_ENTRY_FLUSH);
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
