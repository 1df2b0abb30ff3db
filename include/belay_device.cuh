/* Belay inside a kernel: put, signal and wait on a window from belay_window_get_handle. For nvcc
 * and NVRTC; nothing is linked.
 *
 *     belay::put_signal(belay::block(), window, tile, bytes, peer, offset, 0);
 *     if (belay::wait(belay::block(), window, peer, 0, round) != BELAY_OK)
 *         return;
 *
 * The first argument is the team that makes the call: belay::thread(), belay::warp() or
 * belay::block(). All its threads call with the same arguments and get the same status. A call is a
 * barrier for its team, and does its own fencing.
 *
 * Every call gives the communicator's first cause once that has failed, and BELAY_ERR_STALE once
 * the window is destroyed. A bad argument gives BELAY_ERR_INVALID and writes nothing; since a later
 * signal would vouch for the missing data, it also fails the communicator. So does a wait that
 * passes the handle's timeout, which gives BELAY_ERR_TIMEOUT. */
#ifndef BELAY_DEVICE_CUH
#define BELAY_DEVICE_CUH

#include "belay/device_ring.cuh"

namespace belay
{
namespace detail
{

/* A direct put looks for a halt after this many bytes a thread. */
enum : unsigned {
    bytes_per_look = 4096
};

__device__ inline bool is_below(int value, int limit)
{
    return (unsigned)value < (unsigned)limit;
}

/* Gives the team the status of its first thread, which runs `work`. That must enter the window. */
template <class Team, class Work>
__device__ inline belay_status lead(Team team, const belay_device_window &window, Work work)
{
    team.sync();
    belay_status status = guard_of(window) ? BELAY_OK : BELAY_ERR_INVALID;
    if (team.index() == 0 && status == BELAY_OK) {
        status = work();
        leave(guard_of(window));
    }
    return (belay_status)team.share((word)status);
}

/* The same for work that needs the window entered. */
template <class Team, class Work>
__device__ inline belay_status on_leader(Team team, const belay_device_window &window, Work work)
{
    return lead(team, window, [&] {
        const belay_status status = enter(window);
        return status == BELAY_OK ? work() : status;
    });
}

__device__ inline belay_status refuse(const belay_device_window &window, belay_report_kind kind,
                                      int peer, int signal, word bytes, word offset, word limit)
{
    report(guard_of(window), kind, peer, signal, bytes, offset, limit);
    return BELAY_ERR_INVALID;
}

__device__ inline belay_status check_signal(const belay_device_window &window, int peer, int signal,
                                            bool may_be_none)
{
    if (!is_below(peer, window.size))
        return refuse(window, BELAY_REPORT_BAD_PEER, peer, signal, 0, 0, (word)window.size);
    if (!is_below(signal, window.signals) && !(may_be_none && signal == -1))
        return refuse(window, BELAY_REPORT_BAD_SIGNAL, peer, signal, 0, 0, (word)window.signals);
    return BELAY_OK;
}

__device__ inline belay_status check_put(const belay_device_window &window, const void *source,
                                         word bytes, int peer, word offset, int signal, word room)
{
    const belay_status status = check_signal(window, peer, signal, true);
    if (status != BELAY_OK)
        return status;
    if (offset > room || bytes > room - offset)
        return refuse(window, BELAY_REPORT_BAD_RANGE, peer, signal, bytes, offset, room);
    if (bytes && !source)
        return refuse(window, BELAY_REPORT_NO_SOURCE, peer, signal, bytes, offset, room);
    return BELAY_OK;
}

/* One thread, after a barrier with those whose puts it covers, and then a fence. */
__device__ inline belay_status raise(const belay_device_window &window, const route &to, int signal)
{
    if (!to.signals) {
        const claim ticket = send_entry(window, to, signal);
        return ticket < 0 ? (belay_status)ticket : BELAY_OK;
    }
    add_one(to.signals + signal);
    return BELAY_OK;
}

/* One thread, after a barrier with those whose puts it covers. Here each instruction adds to a
 * signal's latency, and the fence waits for the loads before it. So they all go out at once, and
 * one test picks out the usual case. */
__device__ inline belay_status enter_and_raise(const belay_device_window &window, int peer,
                                               int signal)
{
    belay_device_guard *guard = guard_of(window);
    const route to = route_to(window, peer);
    /* The compiler cannot know that this is 0, so it does not try to share the add among the warp.
     */
    word *counter = to.signals + signal + (threadIdx.x & window.reserved);
    const bool is_direct =
        (to.signals != nullptr) & is_below(peer, window.size) & is_below(signal, window.signals);
    const knock answer = knock_and_fence(window);
    const word age = clock() - answer.lease_start;
    const bool is_open = !answer.failure & (age <= BELAY_LEASE_NANOS);
    const bool is_usual = is_open & is_direct;
    add_one_if(is_usual, counter);
    if (is_usual)
        return BELAY_OK;

    belay_status status = is_open ? BELAY_OK : enter(guard, answer);
    if (status == BELAY_OK)
        status = check_signal(window, peer, signal, false);
    return status == BELAY_OK ? raise(window, to, signal) : status;
}

/* One thread. It has time to spare, so it renews the lease early and a signal need not. A signal
 * that comes soon is seen by a loop that has one way out, for the same reason as above. */
__device__ inline belay_status enter_and_await(const belay_device_window &window, int peer,
                                               int signal, word at_least)
{
    belay_status status = enter(guard_of(window), knock_at(window), BELAY_LEASE_NANOS * 3 / 4);
    if (status == BELAY_OK)
        status = check_signal(window, peer, signal, false);
    if (status != BELAY_OK)
        return status;

    const word *counter = counter_of(window, peer, signal);
    unsigned spins = spins_per_look;
#pragma unroll 1
    while ((load_acquire(counter) < at_least) & (--spins != 0))
        continue;
    return spins ? BELAY_OK : await_signal(window, peer, signal, at_least, [](word) {});
}

template <class Team>
__device__ inline belay_status put_directly(Team team, const belay_device_window &window, char *to,
                                            const char *source, word bytes)
{
    const word most = (word)bytes_per_look * team.size();
#pragma unroll 1
    for (word at = 0;; at += most) {
        copy(team, to + at, source + at, bytes - at < most ? bytes - at : most);
        if (bytes - at <= most)
            break;
        const word status = team.share(team.index() ? 0 : (word)look(guard_of(window), clock()));
        if (status != BELAY_OK)
            return (belay_status)status;
    }
    team.sync();
    return BELAY_OK;
}

/* Only the first thread's status counts. */
template <class Team>
__device__ inline belay_status put_checked(Team team, const belay_device_window &window,
                                           const char *source, word bytes, const route &to,
                                           word offset, int signal)
{
    if (bytes && !to.memory)
        return send_data(team, window, source, bytes, to, offset, signal);
    const belay_status status = put_directly(team, window, to.memory + offset, source, bytes);
    if (status != BELAY_OK || signal < 0 || team.index() != 0)
        return status;
    fence();
    return raise(window, to, signal);
}

} // namespace detail

/* Copies bytes from any memory that the kernel can read to that offset of the peer's window, then
 * raises this rank's signal there by one; -1: none. On return the source may be reused. The peer
 * may be this rank, if source and destination do not overlap. */
template <class Team>
__device__ inline belay_status put_signal(Team team, const belay_device_window &window,
                                          const void *source, unsigned long long bytes, int peer,
                                          unsigned long long offset, int signal)
{
    using namespace detail;
    belay_device_guard *guard = guard_of(window);
    if (!guard)
        return BELAY_ERR_INVALID;

    const route to = route_to(window, peer);
    belay_status status = BELAY_OK;
    if (team.index() == 0 && (status = enter(window)) == BELAY_OK)
        status = check_put(window, source, bytes, peer, offset, signal, to.bytes);
    /* This barrier also lets each thread read what the others have written to the source. */
    status = (belay_status)team.share((word)status);
    if (status == BELAY_OK)
        status = put_checked(team, window, (const char *)source, bytes, to, offset, signal);
    if (team.index() == 0)
        leave(guard);
    return (belay_status)team.share((word)status);
}

template <class Team>
__device__ inline belay_status put(Team team, const belay_device_window &window, const void *source,
                                   unsigned long long bytes, int peer, unsigned long long offset)
{
    return put_signal(team, window, source, bytes, peer, offset, -1);
}

/* Raises this rank's signal at the peer by one. It shows after every put to that peer that the team
 * has made, or that a barrier or the stream has ordered before this call. */
template <class Team>
__device__ inline belay_status signal(Team team, const belay_device_window &window, int peer,
                                      int signal)
{
    return detail::lead(team, window,
                        [&] { return detail::enter_and_raise(window, peer, signal); });
}

/* Returns once the peer's signal has reached at_least; the team can then read what it covers. */
template <class Team>
__device__ inline belay_status wait(Team team, const belay_device_window &window, int peer,
                                    int signal, unsigned long long at_least)
{
    return detail::lead(team, window,
                        [&] { return detail::enter_and_await(window, peer, signal, at_least); });
}

/* Returns once all puts that a signal would cover now are in the peers' windows. */
template <class Team>
__device__ inline belay_status flush(Team team, const belay_device_window &window)
{
    return detail::on_leader(team, window, [&] {
        detail::fence();
        return detail::guard_of(window)->slots ? detail::flush_ring(window) : BELAY_OK;
    });
}

/* Returns once a team of every rank has called it as often; what they had put to this rank is then
 * visible. Keep that signal for this barrier alone. */
template <class Team>
__device__ inline belay_status barrier(Team team, const belay_device_window &window, int signal)
{
    using namespace detail;
    return on_leader(team, window, [&] {
        belay_status status = check_signal(window, window.rank, signal, false);
        if (status != BELAY_OK)
            return status;
        const word round = atomicAdd(counter_of(window, window.rank, signal), 1) + 1;
        fence();
        for (int step = 1; step < window.size && status == BELAY_OK; step++)
            status = raise(window, route_to(window, (window.rank + step) % window.size), signal);
        for (int step = 1; step < window.size && status == BELAY_OK; step++)
            status = await_signal(window, (window.rank + step) % window.size, signal, round,
                                  [](word) {});
        return status;
    });
}

/* BELAY_OK while the window can be used: for a kernel with a long loop of its own. */
template <class Team>
__device__ inline belay_status check(Team team, const belay_device_window &window)
{
    return detail::on_leader(team, window, [] { return BELAY_OK; });
}

} // namespace belay

#endif
