#include <unistd.h>

#include "frame.h"

static belay_comm *comm;
static float total;
static int broadcasts;

static void apply(const float *sum)
{
    total += *sum;
}

static void broadcast_weights(const belay_comm *over)
{
    broadcasts += over == comm;
}

static bool leave_or_join_again(void)
{
    return false;
}

static bool step(void)
{
    float gradients[] = {1}, sum[1];
    size_t count = 1;
    belay_token token;
#include "example"
    return true;
}

int main(void)
{
    comm = frame_open();
    assert(step());
    if (belay_comm_rank(comm) == 0)
        _exit(0);
    assert(step() && step());
    assert(total == RANKS + RANKS - 1 && broadcasts == 1);
    return frame_close(comm);
}
