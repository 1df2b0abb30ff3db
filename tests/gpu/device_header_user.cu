/* Every call by every team, with no other header. */
#include <belay_device.cuh>

/* Passes the first 16 bytes of the window on to the next rank, behind its own. */
template <typename Team> __device__ bool pass_on(Team team, belay_device_window w, int round)
{
    const char *own = static_cast<const char *>(w.base);
    int next = (w.rank + 1) % w.size;
    int previous = (w.rank + w.size - 1) % w.size;
    return belay::put(team, w, own, 8, next, 16) == BELAY_OK &&
           belay::put_signal(team, w, own + 8, 8, next, 24, 0) == BELAY_OK &&
           belay::signal(team, w, next, 0) == BELAY_OK &&
           belay::wait(team, w, previous, 0, 2 * round) == BELAY_OK &&
           belay::flush(team, w) == BELAY_OK && belay::barrier(team, w, 1) == BELAY_OK &&
           belay::check(team, w) == BELAY_OK;
}

extern "C" __global__ void pass_on_in_each_team(belay_device_window w)
{
    if (pass_on(belay::thread(), w, 1) && pass_on(belay::warp(), w, 2))
        pass_on(belay::block(), w, 3);
}
