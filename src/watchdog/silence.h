/* Heartbeats, and the verdict on a peer that is not heard.
 *
 * Halfway through peer_timeout, a rank that misses a contact spreads a doubt, which the contact
 * answers if any path reaches it. An answer means a cut between two live ranks; none, a silent
 * rank. Since all have seen the same doubts by then, all pick the same rank from a host of several.
 * No I/O and no clock of its own. One thread. */
#pragma once

#include "watchdog/gossip.h"

#define TRIED_MAX 240

typedef struct silence {
    int unreachable; /* the peer that the links cannot reach, or -1 */
    nanos unreachable_at;
    char tried[TRIED_MAX];
} silence;

/* The time between heartbeats to a rank with that peer_timeout. */
nanos silence_beat(nanos peer_timeout);

void silence_init(silence *silence);
/* Sends the heartbeats that are due, and says when the next is. */
nanos silence_send_beats(gossip *gossip, nanos now);
/* Before a contact is marked as heard. If this rank was cut off, its connections come back one by
 * one, and it must not blame those behind the slower ones. */
void silence_note_word(gossip *gossip, const contact *from, nanos now);
void silence_take_doubt(gossip *gossip, int from, const note *note, nanos now);
void silence_take_alive(gossip *gossip, int from, const note *note, nanos now);
/* peer is -1 if the links reach every peer that they need. */
void silence_note_unreachable(silence *silence, int peer, const char *tried, nanos now);
/* Doubts and blames; says when it may next blame. */
nanos silence_judge(silence *silence, gossip *gossip, nanos now);
/* The verdict on two live ranks with no rail between them. `tried` may be empty. */
void silence_blame_cut(gossip *gossip, int one, int other, const char *tried, nanos now);

/* ---- The evidence, for those who go on judging after the verdict ---- */

bool silence_owes_beats(const gossip *gossip, const contact *peer);
/* Asks for a sign of life by way of the other ranks. */
void silence_doubt(gossip *gossip, int rank, nanos now);
/* Has it answered a doubt of late? */
bool silence_is_known_alive(const gossip *gossip, int rank, nanos now);
/* Does this rank hear none of several contacts? */
bool silence_is_cut_off(const gossip *gossip, nanos now);
