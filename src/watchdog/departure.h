/* Ranks that go: by goodbye, by death, or unseen; and which operations that dooms.
 *
 * A rank that leaves waits for a receipt from each contact that stays, and takes up new contacts
 * while its own leave too. So its goodbye, and all that it has learnt, end up with a rank that is
 * still in the graph. No I/O and no clock of its own. One thread. */
#pragma once

#include "watchdog/gossip.h"

typedef struct departure {
    int earliest; /* of the ranks that said goodbye, the one that finished least; or -1 */
    int missing;  /* of those that went unseen, likewise */
} departure;

void departure_init(departure *departure);
/* From a peer, or from this rank with `from` -1. */
void departure_take_goodbye(departure *departure, gossip *gossip, int from, const note *note,
                            nanos now);
/* The peer's process or communicator is no more, and all that it sent to this rank has been read.
 */
void departure_note_gone(departure *departure, gossip *gossip, int peer, nanos now);
/* Fails operations that need a rank that has gone. */
void departure_judge(const departure *departure, gossip *gossip, nanos now);

/* Is a host send or receive pending here whose other end that rank finished before it left, and
 * whose data may yet come? */
bool departure_can_finish_transfer(const gossip *gossip, int rank, nanos now);

/* While leaving: asks for the receipts that are not asked for yet. */
void departure_hand_over(gossip *gossip);
bool departure_is_handed_over(const gossip *gossip);
