/* Faults that strike a drill's cable while bytes are in flight on it, and what must follow. Each
 * looks at the rails between the ranks on the cable's host and all others. For the parent only. */
#pragma once

#include "drill.h"

typedef enum fault {
    FAULT_NIC_DOWN,
    FAULT_PORT_DOWN,
    FAULT_BLACK_HOLE,
    FAULT_ONE_WAY,
    FAULT_LARGE_FRAMES_LOST,
    FAULT_RESET /* needs no mending */
} fault;

/* Slows the cable to a crawl, and returns once a chunk is stuck in it. */
void choke(drill *d, cable at);
void unchoke(drill *d, cable at);
/* Unchokes a broken cable: the switch would still deliver the frames that it has queued. */
void lose_what_is_stuck(drill *d, cable at);
void set_fault(drill *d, cable at, fault kind, bool is_broken);

/* Chokes, breaks, and loses what is stuck. */
void strike(drill *d, cable at, fault kind);
void mend(drill *d, cable at, fault kind);

/* Waits until both ends of every rail on the cable are up, and carry new payload. */
void expect_carrying(drill *d, cable at);
/* Waits until both ends have counted, and been told of, so many losses, and expects no more. */
void expect_losses(drill *d, cable at, int losses);
void expect_losses_between(drill *d, int rank, int peer, int rail, int losses);
/* The chunks that were stuck in the cable have been sent again. */
void expect_replays(drill *d, cable at);

/* The whole story on a healthy cable of several: strike, go on without it, mend, use it again. */
void expect_failover_and_back(drill *d, cable at, fault kind);
