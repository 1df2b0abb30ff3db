#include "frame.h"

int main(void)
{
    belay_comm *world = frame_open();
    int rank = belay_comm_rank(world);
    float x[] = {1};
    size_t count = 1;
    belay_token token = 0;
#include "example"
    assert(belay_wait(token, BELAY_FOREVER) == BELAY_OK && x[0] == (rank < 4 ? 4 : RANKS - 4));
    return frame_close(world);
}
