#include "watchdog/wiring.h"

#include <string.h>

void wiring_each_trunk(watchdog *dog, void (*act)(trunk *trunk))
{
    for (int peer = 0; peer < dog->plan.roster->size; peer++)
        if (dog->peers[peer].trunk)
            act(dog->peers[peer].trunk);
}

/* ---- What the detector and the trunks ask for ---- */

static void note_trouble(void *arg, int peer, belay_status status)
{
    watchdog *dog = arg;
    dog->trouble = status;
    dog->troubled_peer = peer;
}

trunk *wiring_trunk_to(watchdog *dog, int peer)
{
    if (!dog->peers[peer].trunk)
        dog->peers[peer].trunk = trunk_open(&dog->trunk_plan, peer, dog->now);
    if (!dog->peers[peer].trunk)
        note_trouble(dog, peer, BELAY_ERR_SYSTEM);
    return dog->peers[peer].trunk;
}

static void send_note(void *arg, int peer, const note *note)
{
    watchdog *dog = arg;
    if (dog->peers[peer].trunk)
        trunk_send(dog->peers[peer].trunk, note);
}

static void watch_peer(void *arg, int peer, bool is_wanted)
{
    watchdog *dog = arg;
    trunk *trunk = is_wanted ? wiring_trunk_to(dog, peer) : dog->peers[peer].trunk;
    /* Founding contacts expect each other, so one call will do. */
    bool is_called = !dog->is_started && peer < dog->plan.roster->rank;
    if (trunk)
        trunk_want(trunk, is_wanted, is_called ? dog->plan.rail_timeout : 0, dog->now);
}

static void pass_on_goodbye(void *arg, int rank)
{
    watchdog *dog = arg;
    links_note_left(dog->plan.links, rank);
}

static void pass_on_nic(void *arg, int rank, int nic, bool is_up)
{
    watchdog *dog = arg;
    const roster *roster = dog->plan.roster;
    links_note_nic(dog->plan.links, rank, nic, is_up);
    for (int peer = 0; is_up && peer < roster->size; peer++)
        if (dog->peers[peer].trunk && (rank == peer || rank == roster->rank))
            trunk_note_nic_up(dog->peers[peer].trunk, rank, nic, dog->now);
}

static void compare_signatures(void *arg, int peer, uint64_t number, const op_signature *theirs)
{
    watchdog *dog = arg;
    op_signature own;
    if (ledger_signature(dog->plan.ledger, number, &own) && !signature_equal(&own, theirs))
        signature_fail_mismatch(dog->plan.scope, dog->plan.roster->rank, &own, peer, theirs);
}

static bool recall_signature(void *arg, uint64_t number, op_signature *signature)
{
    const watchdog *dog = arg;
    return ledger_signature(dog->plan.ledger, number, signature);
}

static void note_connection(void *arg, int peer, int path, const call_route *route)
{
    watchdog *dog = arg;
    detector_note_connection(&dog->detector, peer, dog->now);
    pledges_note_route(dog->pledges, peer, path, route);
    if (dog->rider)
        dog->rider->connected(dog->rider, peer);
}

static void note_heard(void *arg, int peer, const note *note)
{
    watchdog *dog = arg;
    detector_receive(&dog->detector, peer, note, dog->now);
    bool is_riders = note->kind == NOTE_RIDER || note->kind == NOTE_LONG_RIDER;
    size_t bytes = note_bytes(note->kind) - NOTE_HEADER_BYTES;
    if (is_riders && dog->rider &&
        !dog->rider->heard(dog->rider, peer, note->rider, bytes, dog->now))
        note_trouble(dog, peer, BELAY_ERR_INTERNAL);
}

/* What the peer said before, by its other connections, comes first. */
static void note_proof(void *arg, int peer)
{
    watchdog *dog = arg;
    if (dog->peers[peer].trunk)
        trunk_drain(dog->peers[peer].trunk);
    if (dog->rider)
        dog->rider->proved(dog->rider, peer);
}

static void note_disowned(void *arg)
{
    watchdog *dog = arg;
    wiring_each_trunk(dog, trunk_drain);
    if (dog->rider)
        dog->rider->disowned(dog->rider);
}

static void note_gone(void *arg, int peer)
{
    watchdog *dog = arg;
    detector_note_gone(&dog->detector, peer, dog->now);
}

/* ---- Plugging them in ---- */

void wiring_plan_trunks(watchdog *dog, void (*wake)(void *dog), void (*settle)(void *dog))
{
    const watchdog_plan *plan = &dog->plan;
    nanos beat = silence_beat(plan->peer_timeout);
    dog->trunk_plan = (trunk_plan){
        .roster = plan->roster,
        .board = plan->board,
        .rail_timeout = plan->rail_timeout,
        .stale_after = beat + nanos_max(plan->rail_timeout, beat / 2),
        .wake = wake,
        .connected = note_connection,
        .heard = note_heard,
        .gone = note_gone,
        .trouble = note_trouble,
        .settle = settle,
        .arg = dog,
    };
}

detector_port wiring_detector_port(watchdog *dog)
{
    return (detector_port){.send = send_note,
                           .watch = watch_peer,
                           .left = pass_on_goodbye,
                           .nic = pass_on_nic,
                           .compare = compare_signatures,
                           .recall = recall_signature,
                           .arg = dog};
}

pledges *wiring_open_pledges(watchdog *dog)
{
    return pledges_open(&(pledges_plan){.roster = dog->plan.roster,
                                        .board = dog->plan.board,
                                        .wake = dog->trunk_plan.wake,
                                        .settle = dog->trunk_plan.settle,
                                        .proved = note_proof,
                                        .disowned = note_disowned,
                                        .trouble = note_trouble,
                                        .arg = dog});
}

/* ---- For the rider ---- */

void watchdog_carry(watchdog *dog, rider *passenger)
{
    dog->rider = passenger;
}

gossip *watchdog_gossip(watchdog *dog)
{
    return &dog->detector.gossip;
}

pledges *watchdog_pledges(watchdog *dog)
{
    return dog->pledges;
}

void watchdog_send(watchdog *dog, int peer, const void *message, size_t bytes)
{
    note made = {.kind = bytes > SHORT_RIDER_BYTES ? NOTE_LONG_RIDER : NOTE_RIDER};
    memcpy(made.rider, message, bytes);
    send_note(dog, peer, &made);
}
