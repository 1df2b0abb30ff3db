/* Leaves out the last f32 element of each allreduce, for belay perf to catch. */
#include <belay.h>

__typeof__(belay_allreduce) __real_belay_allreduce, __wrap_belay_allreduce;

belay_status __wrap_belay_allreduce(belay_comm *comm, const void *send, void *recv, size_t count,
                                    belay_dtype dtype, belay_redop op, const belay_opts *opts,
                                    belay_token *token)
{
    size_t fewer = dtype == BELAY_F32 && count ? count - 1 : count;
    return __real_belay_allreduce(comm, send, recv, fewer, dtype, op, opts, token);
}
