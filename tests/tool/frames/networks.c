#include "frame.h"

int main(void)
{
    belay_comm *comm = frame_open();
    int peer = (belay_comm_rank(comm) + 1) % RANKS;
#include "example"
    return frame_close(comm);
}
