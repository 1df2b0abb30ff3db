#include "frame.h"

int main(void)
{
    belay_comm *comm = frame_open();
    int peer = RANKS - 1 - belay_comm_rank(comm);
    int data[] = {100 + belay_comm_rank(comm)};
    size_t n = sizeof data, offset = n, bytes = offset + n;
    uint64_t round = 1;
    belay_token token;
#include "example"
    assert(((const int *)belay_window_base(window))[1] == 100 + peer);
    return frame_close(comm);
}
