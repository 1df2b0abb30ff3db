/* A communicator's share in recovery: its council, its lobby, and the one call of agree, shrink or
 * grow that may be pending. Control loop only, unless it says otherwise. */
#pragma once

#include "member/council.h"
#include "member/lobby.h"
#include "progress/token.h"

struct assembly;

typedef struct recovery {
    council *council; /* NULL once this rank has said goodbye */
    council *leaving;
    lobby_hold lobby; /* none once this rank is out of the job */
    uint64_t lobby_signs[RANKS_MAX];
    membership group; /* all zero after create or split */

    /* The pending call's motion_topic, or 0. Its caller fills in what follows. */
    atomic_uint topic;
    _Atomic nanos since;
    _Atomic uint64_t calls;
    loop_task *regroup; /* a shrink or grow: handed over when there is news */
    struct {
        request *request;
        belay_agreement *result;
        uint64_t vote;
        nanos timeout;
        bool has_started;
        loop_task start;
    } agree;
} recovery;

/* ---- Stages of create and destroy ---- */

belay_status recovery_open_lobby(struct assembly *parts);
/* In the same event as watchdog_start. */
belay_status recovery_open_council(struct assembly *parts);
/* Is no call pending? A call is given up if `is_urgent`, and an agree also after a halt. */
bool recovery_drain(struct assembly *parts, bool is_urgent);
/* Before and after the watchdog stops. */
void recovery_leave(struct assembly *parts);
void recovery_close(struct assembly *parts);

/* ---- For the calls ---- */

/* On the caller's thread, after comm_enter: checks what all three have in common, and takes the
 * turn, which recovery_end_call gives back. */
belay_status recovery_begin_call(belay_comm *comm, motion_topic topic);
void recovery_end_call(belay_comm *comm);
/* A call with what this rank adds to any: its failure, its joiners, and its patience. It
 * opens a lobby that is shut. */
agreement_call recovery_draft_call(const struct assembly *parts, motion_topic topic,
                                   nanos deadline);
