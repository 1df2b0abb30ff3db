/* How the lanes of a flat allreduce find out whether every rank's buffers are in the same windows.
 * An offer rides on the first meeting, so a rank with other buffers pays nothing. Each lane decides
 * for itself, and alike at all ranks. */
#pragma once

#include <belay_device.cuh>

#include "kernels/flat_lane.cuh"

/* Can this rank offer its buffers? Leave the windows afterwards, either way. */
__device__ inline bool enter_windows(const collective_work &work)
{
    return work.is_in_windows &&
           lane_agrees(lane_thread() >= 2 ||
                       belay::detail::enter(work.windows[lane_thread()]) == BELAY_OK);
}

/* After a barrier. */
__device__ inline void leave_windows(const collective_work &work)
{
    if (work.is_in_windows && lane_thread() < 2)
        belay::detail::leave(work.windows[lane_thread()]);
}

/* `which` is 0 for the input's window, and 1 for the output's. */
__device__ inline const belay_device_peer &window_at(const collective_work &work, int which,
                                                     int rank)
{
    return reinterpret_cast<const belay_device_peer *>(work.windows[which] + 1)[rank];
}

/* Before the first meeting, whose release covers it. */
__device__ inline void write_labels(const flat_lane &self)
{
    if (!self.is_peer(lane_thread()))
        return;
    const collective_work &work = self.work;
    flat_label &label = self.note(lane_thread(), self.context.rank).labels[self.step % 2];
    signature_words::of(work.signature).write(label.signature);
    for (int which = 0; which < 2; which++) {
        label.windows[which] = FLAT_NO_WINDOW;
        if (!self.offers)
            continue;
        const belay_device_peer &own = window_at(work, which, self.context.rank);
        label.windows[which] = own.window;
        label.offsets[which] = (which ? work.recv : work.send) - own.memory;
    }
}

/* After the first meeting, by a rank that has offered. If all have, it makes their buffers the
 * lane's places, and gives each rank a piece of its own in every round. */
__device__ inline bool take_offers(flat_lane &self)
{
    const collective_work &work = self.work;
    const uint32_t rank = lane_thread() / 2;
    const int which = lane_thread() % 2;
    char *buffer = which ? work.recv : const_cast<char *>(work.send);
    bool ok = true;
    if (self.is_peer(rank)) {
        const flat_label &label = self.label_from(rank);
        const belay_device_peer &theirs = window_at(work, which, rank);
        const uint64_t offset = system_wide(label.offsets[which]).load(relaxed);
        ok = system_wide(label.windows[which]).load(relaxed) == theirs.window &&
             offset <= theirs.bytes && work.segment_bytes <= theirs.bytes - offset;
        buffer = theirs.memory + offset;
    }
    if (rank < uint32_t(self.context.size))
        (which ? places().to : places().from)[rank] = buffer;
    self.is_in_windows = lane_agrees(ok);
    if (self.is_in_windows && !self.shares())
        self.rank_stride = self.piece_bytes /= 2;
    return self.is_in_windows;
}
