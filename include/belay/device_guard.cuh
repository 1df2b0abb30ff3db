/* How one thread of a kernel keeps a window alive, waits with a way out, and has the communicator
 * fail. For <belay_device.cuh>. */
#ifndef BELAY_DEVICE_GUARD_CUH
#define BELAY_DEVICE_GUARD_CUH

#include "device_layout.h"
#include "device_memory.cuh"
#include "device_window.h"
#include "status.h"

namespace belay
{
namespace detail
{

enum : unsigned {
    spins_per_look = 32,
    eager_looks = 64,
    poll_nanos = 20000,
    /* A wait that has lasted this long starts to read the host's memory for itself, as often. */
    patient_nanos = 1000000,
    /* The host takes a millisecond to act on a report, unless the process is stopped. */
    report_patience_nanos = 1000000000
};

__device__ inline belay_device_guard *guard_of(const belay_device_window &window)
{
    return reinterpret_cast<belay_device_guard *>(window.opaque[BELAY_OPAQUE_GUARD]);
}

__device__ inline word *lease_of(belay_device_guard *guard)
{
    return &reinterpret_cast<belay_device_lease *>(guard)[-1].start;
}

__device__ inline belay_device_queue *queue_of(const belay_device_window &window)
{
    return reinterpret_cast<belay_device_queue *>(window.opaque[BELAY_OPAQUE_QUEUE]);
}

/* Two words of the guard, or behind it, that never change. They are never freed either, so the
 * compiler is free to take the load out of a loop, and ahead of the test for an empty handle. */
template <class First, class Second>
__device__ inline void load_constants(const belay_device_window &window, const void *from,
                                      First &first, Second &second)
{
    asm("{ .reg .pred p; setp.ne.u64 p, %3, 0;"
        "  @p ld.global.nc.v2.u64 {%0, %1}, [%2]; }"
        : "=l"(first), "=l"(second)
        : "l"(from), "l"(guard_of(window)));
}

/* For a bad peer it gives this rank's. */
__device__ inline belay_device_peer peer_of(const belay_device_window &window, int peer)
{
    const belay_device_peer *from = reinterpret_cast<belay_device_peer *>(guard_of(window) + 1) +
                                    ((unsigned)peer < (unsigned)window.size ? peer : window.rank);
    belay_device_peer found;
    load_constants(window, &from->memory, found.memory, found.bytes);
    load_constants(window, &from->signals, found.signals, found.window);
    return found;
}

/* The same, with what the way through the ring needs. */
struct route : belay_device_peer {
    int peer;
    belay_device_board *board;
    belay_device_queue *queue;
};

__device__ inline route route_to(const belay_device_window &window, int peer)
{
    route found;
    static_cast<belay_device_peer &>(found) = peer_of(window, peer);
    found.peer = peer;
    load_constants(window, &guard_of(window)->board, found.board, found.queue);
    return found;
}

__device__ inline word *counter_of(const belay_device_window &window, int sender, int signal)
{
    return reinterpret_cast<word *>(window.opaque[BELAY_OPAQUE_COUNTERS]) +
           sender * BELAY_ROW_LENGTH(window.signals) + signal;
}

/* The clock is read first, so that the lease never starts later than the look that earned it. */
static __device__ __noinline__ belay_status read_status(belay_device_guard *guard)
{
    const word now = clock();
    const word before = load(lease_of(guard));
    const int status = (int)load(reinterpret_cast<const unsigned *>(guard->status));
    if (status == BELAY_OK) {
        if (before != BELAY_LEASE_REVOKED)
            atomicCAS(lease_of(guard), before, now);
        return BELAY_OK;
    }
    if (status != BELAY_ERR_STALE)
        store(&guard->queue->failure, (unsigned)status);
    atomicOr(&guard->users, BELAY_GUARD_CLOSED);
    store(lease_of(guard), BELAY_LEASE_REVOKED);
    return (belay_status)status;
}

/* However many threads ask, it is the turn of one every poll_nanos to read the host's memory. */
__device__ inline bool must_read_status(belay_device_guard *guard, word now)
{
    const word polled_at = load(&guard->polled_at);
    if (load(&guard->users) & BELAY_GUARD_CLOSED)
        return true;
    /* The difference wraps if another thread has just looked; twice the period absorbs that. */
    return now + poll_nanos - polled_at >= 2 * poll_nanos &&
           atomicCAS(&guard->polled_at, polled_at, now) == polled_at;
}

__device__ inline belay_status look(belay_device_guard *guard, word now)
{
    return must_read_status(guard, now) ? read_status(guard) : BELAY_OK;
}

/* One thread renews it for all. Reads of one word of the host's are served one after another, so a
 * grid whose blocks each read it would take longer than the lease lasts. */
static __device__ __noinline__ belay_status await_lease(belay_device_guard *guard,
                                                        unsigned most_age)
{
    for (;;) {
        if (must_read_status(guard, clock()))
            return read_status(guard);
        const word lease_start = load(lease_of(guard));
        if (clock() - lease_start <= most_age)
            return BELAY_OK;
    }
}

/* Entering has two halves, so that other work can run while the first is on its way. */
struct knock {
    unsigned users;
    unsigned failure;
    word lease_start;
};

__device__ inline knock knock_at(const belay_device_window &window)
{
    belay_device_guard *guard = guard_of(window);
    return {fetch_and_increment(&guard->users), load(&queue_of(window)->failure),
            load(lease_of(guard))};
}

/* The same, for one who needs a fence anyway. That waits for the count to rise, which is sooner
 * than an answer would be back; a closed guard shows in the lease. */
__device__ inline knock knock_and_fence(const belay_device_window &window)
{
    belay_device_guard *guard = guard_of(window);
    increment(&guard->users);
    const word lease_start = load(lease_of(guard));
    const unsigned failure = load(&queue_of(window)->failure);
    fence();
    return {0, failure, lease_start};
}

__device__ inline belay_status renew(belay_device_guard *guard, word lease_start,
                                     unsigned most_age = BELAY_LEASE_NANOS)
{
    return clock() - lease_start <= most_age ? BELAY_OK : await_lease(guard, most_age);
}

/* Leave also after an error. The count rises before the clock is read. So once the lease has run
 * out, the host either sees this thread counted, or this thread sees the host's status. */
__device__ inline belay_status enter(belay_device_guard *guard, knock answer,
                                     unsigned most_age = BELAY_LEASE_NANOS)
{
    if (!((answer.users & BELAY_GUARD_CLOSED) | answer.failure))
        return renew(guard, answer.lease_start, most_age);
    const belay_status status = read_status(guard);
    return status == BELAY_OK ? (belay_status)(int)answer.failure : status;
}

__device__ inline belay_status enter(const belay_device_window &window)
{
    return enter(guard_of(window), knock_at(window));
}

/* For one who only needs the memory to stay, and raises no signal. */
__device__ inline belay_status enter(belay_device_guard *guard)
{
    return enter(guard, {fetch_and_increment(&guard->users), 0, load(lease_of(guard))});
}

/* No fence: the host lets accesses that are still on their way land before it frees. */
__device__ inline void leave(belay_device_guard *guard)
{
    decrement(&guard->users);
}

/* Stays until the host has failed the communicator, so that whoever sees the kernel end finds the
 * failure recorded. */
static __device__ __noinline__ void report(belay_device_guard *guard, belay_report_kind kind,
                                           int peer, int signal, word wanted, word found,
                                           word limit)
{
    if (atomicExch(&guard->queue->has_report, 1) == 0) {
        belay_report &to = guard->board->report;
        to.window = guard->number;
        to.peer = peer;
        to.signal = signal;
        to.wanted = wanted;
        to.found = found;
        to.limit = limit;
        fence();
        store(&to.kind, kind);
    }
    const word since = clock();
    for (word now = since; now - since < report_patience_nanos; now = clock()) {
        if (look(guard, now) != BELAY_OK)
            return;
        __nanosleep(poll_nanos);
    }
    /* So that no later signal of this kernel vouches for what it has failed to put. */
    store(reinterpret_cast<unsigned *>(const_cast<int *>(guard->status)),
          (unsigned)BELAY_ERR_DEVICE);
    fence();
    read_status(guard);
}

/* The state of one wait between its looks. */
struct patience {
    word since;
    word host_since;
    word asked_at;
    unsigned looks;
    bool is_late;
    word left; /* as on the board */
};

/* Time must have passed on the host's clock too: a stopped process must not blame its peers. */
static __device__ __noinline__ belay_status look_again(belay_device_guard *guard, word timeout,
                                                       patience &state)
{
    if (state.looks >= eager_looks)
        __nanosleep(poll_nanos / 8);
    else
        state.looks++;
    const word now = clock();
    if (!state.since)
        state.since = state.asked_at = now;
    if (now - state.asked_at >= patient_nanos) {
        const word host_now = load(&guard->board->now);
        if (state.asked_at == state.since)
            state.host_since = host_now - patient_nanos;
        state.asked_at = now;
        state.left = load_acquire(&guard->board->left);
        state.is_late = now - state.since >= timeout && host_now - state.host_since >= timeout;
    }
    return look(guard, now);
}

/* Spins until ready() is true, or judge(the window's status, the patience) gives an error. ready()
 * has another turn between the look and the judgement. */
template <class Ready, class Judge>
__device__ inline belay_status await(const belay_device_window &window, Ready ready, Judge judge)
{
    if (ready())
        return BELAY_OK;
    patience state = {};
#pragma unroll 1
    for (;;) {
#pragma unroll 1
        for (unsigned spin = 0; spin < spins_per_look; spin++)
            if (ready())
                return BELAY_OK;
        belay_status status =
            look_again(guard_of(window), window.opaque[BELAY_OPAQUE_TIMEOUT], state);
        if (status == BELAY_OK && ready())
            return BELAY_OK;
        status = judge(status, state);
        if (status != BELAY_OK)
            return status;
    }
}

/* on_look(count) runs now and then while it waits. */
template <class OnLook>
__device__ inline belay_status await_signal(const belay_device_window &window, int peer, int signal,
                                            word at_least, OnLook on_look)
{
    const word *counter = counter_of(window, peer, signal);
    word count;
    return await(
        window, [&] { return (count = load_acquire(counter)) >= at_least; },
        [&](belay_status status, const patience &state) {
            on_look(count);
            const bool has_left = state.left >> peer & 1;
            if (status != BELAY_OK || !(has_left || state.is_late))
                return status;
            report(guard_of(window), has_left ? BELAY_REPORT_SENDER_LEFT : BELAY_REPORT_LATE_SIGNAL,
                   peer, signal, at_least, count, window.opaque[BELAY_OPAQUE_TIMEOUT]);
            return has_left ? BELAY_ERR_PEER_DEAD : BELAY_ERR_TIMEOUT;
        });
}

} // namespace detail
} // namespace belay

#endif
