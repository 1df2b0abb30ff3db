/* One rank's judgement of its peers, as a state machine: notes, evidence and the time go in; notes
 * and at most one verdict come out. No I/O and no clock of its own, so a simulator can run
 * thousands. One thread.
 *
 * The caller keeps the picture of the ledger current, and ends each batch of inputs with a tick. */
#pragma once

#include "watchdog/departure.h"
#include "watchdog/diagnosis.h"
#include "watchdog/inquiry.h"
#include "watchdog/silence.h"
#include "watchdog/vote.h"

typedef struct detector {
    gossip gossip;
    silence silence;
    departure departure;
    diagnosis diagnosis;
    inquiry inquiry;
    vote vote;
    nanos judges_at; /* a tick from then on may blame: read every connection first */
} detector;

/* Each rank's peer_timeout is on its card. False if memory is short. */
bool detector_init(detector *detector, const roster *roster, const detector_port *port, nanos now);
void detector_free(detector *detector);

void detector_observe(detector *detector, const workload *work);
/* The note must be valid. */
void detector_receive(detector *detector, int from, const note *note, nanos now);
/* There is a new connection to the peer; what went by the old one may have been lost. */
void detector_note_connection(detector *detector, int peer, nanos now);
/* The peer's process or communicator is no more, and all that it sent to this rank has been read.
 */
void detector_note_gone(detector *detector, int peer, nanos now);
/* No connection to the peer has ever passed a handshake. */
void detector_note_never_reached(detector *detector, int peer, const char *tried, nanos now);
/* The links have had no rail to the peer for peer_timeout; -1 if there is no such peer. */
void detector_note_unreachable(detector *detector, int peer, const char *tried, nanos now);
void detector_note_own_nic(detector *detector, int nic, bool is_up);
/* This process was paused for that long. Peers that were paused with it may resume later. */
void detector_note_pause(detector *detector, nanos pause, nanos now);
/* This rank has found that it differs from a peer. A repeat changes nothing. */
void detector_note_mismatch(detector *detector, const mismatch *found, nanos now);
/* Spreads a failure that was found elsewhere in this rank. */
void detector_note_failure(detector *detector, const belay_failure *failure, nanos now);

/* Says by when to tick again. Tick every few tens of milliseconds in any case. */
nanos detector_tick(detector *detector, nanos now);
/* The verdict that this rank must now fail with, or NULL. */
const note *detector_verdict(const detector *detector, nanos now);
/* Has every founding contact spoken? */
bool detector_is_connected(const detector *detector);

/* Says goodbye. Go on feeding it until it has left, or patience runs out. */
void detector_leave(detector *detector, nanos now);
bool detector_has_left(const detector *detector);
