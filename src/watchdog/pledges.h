/* Proof, which no firewall can fake, that a peer takes no more part.
 *
 * A pledge is a connection on which each end writes one byte and then nothing, so a killed process
 * closes it in order, where it would reset one that carries heartbeats. A rank that is about to go
 * on without the peer writes a second byte first, and its end then proves nothing to that peer.
 * The lower rank dials. Control loop only. */
#pragma once

#include "link/roster.h"

typedef struct pledges pledges;

typedef struct pledges_plan {
    const roster *roster;
    switchboard *board;
    /* As in trunk.h: the first and the last callback of each event. */
    void (*wake)(void *arg);
    void (*settle)(void *arg);
    void (*proved)(void *arg, int peer);
    void (*disowned)(void *arg);
    void (*trouble)(void *arg, int peer, belay_status status);
    void *arg;
} pledges_plan;

/* Serves CALL_PLEDGE, and calls every rank on this machine. NULL if memory is short. */
pledges *pledges_open(const pledges_plan *plan);
/* NULL is harmless. */
void pledges_close(pledges *all);

/* A control connection has just got through to another machine, over the peer's path-th rail. */
void pledges_note_route(pledges *all, int peer, int path, const call_route *route);
bool pledges_have(const pledges *all, int peer);
/* The peer's host says that its process has ended, though its sockets may still be open. */
void pledges_note_death(pledges *all, int peer);

/* From its return on, the peer can get no proof about this rank. */
void pledges_disown(pledges *all, int peer);
/* Gives proof to all the others, and makes no more pledges. */
void pledges_leave(pledges *all);
