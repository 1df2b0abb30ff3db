/* Why a send, a receive or a replay does not end.
 *
 * They have no place in the order of collectives, so a survey says nothing about them. At the
 * deadline of a send or receive, its peer alone is asked where the matching one stands. No I/O and
 * no clock of its own. One thread. */
#pragma once

#include "watchdog/gossip.h"

typedef struct inquiry {
    bool is_asking;
    ledger_view subject;
    nanos started_at;
    match_state reply;
} inquiry;

/* Answers an inquiry, keeps a reply, or passes either on. */
void inquiry_take(inquiry *inquiry, gossip *gossip, const note *note);
/* Asks and blames; says when it may next blame. */
nanos inquiry_judge(inquiry *inquiry, gossip *gossip, nanos now);
