/* Notices that a peer has died, hung, left or fallen behind, names it, and tells the others.
 * Every verdict goes to abort_fail, and the scope's halt spreads any failure to the peers.
 *
 * Control loop only. It takes no engine lock. */
#pragma once

#include "abort/abort.h"
#include "link/links.h"
#include "progress/ledger.h"

typedef struct watchdog watchdog;

typedef struct watchdog_plan {
    abort_scope *scope;
    const roster *roster;
    switchboard *board;
    ledger *ledger;
    links *links; /* attached */
    nanos peer_timeout;
    nanos rail_timeout;
    /* Per rank, each neighbour's watchdog_life_fd, or -1. They stay the caller's. */
    const int *life_fds;
} watchdog_plan;

/* The page by which this process's neighbours see it die. One per process; it stays open. */
belay_status watchdog_life_fd(int *fd);

/* Every rank starts it at about the same time, just before the last meeting of the rendezvous.
 * `connected` is handed to the control loop once a death or a goodbye could not go unnoticed. */
belay_status watchdog_start(const watchdog_plan *plan, loop_task *connected, watchdog **started);

/* The last meeting is over. Until then a verdict waits for a moment, so that a rank whose create
 * has ended, and that dies or aborts at once, does not fail the create of a slower one. */
void watchdog_note_created(watchdog *watchdog);

/* After the scope has halted. Says goodbye, with how far this rank got, or finishes telling of the
 * failure; reads to the end of the streams for at most `patience`; frees the watchdog; and hands
 * `done` to the control loop. */
void watchdog_stop(watchdog *watchdog, nanos patience, loop_task *done);
