/* Joins the detector to the world: trunks, life pages, NIC events, the ledger and the scope.
 * Every event is `wake`, some input to the detector, then `settle`. */
#include "watchdog/watchdog.h"

#include <stdlib.h>
#include <string.h>

#include "util/fd.h"
#include "util/refusal.h"
#include "watchdog/detector.h"
#include "watchdog/life.h"
#include "watchdog/netlink.h"
#include "watchdog/patrol.h"
#include "watchdog/picture.h"
#include "watchdog/pledges.h"
#include "watchdog/trunk.h"

/* How often the life pages and the ledger are looked at. */
#define BUSY_ROUND (4 * MILLISECOND)
#define IDLE_ROUND (40 * MILLISECOND)
/* Work counts as busy for this long after it last moved. */
#define BUSY_TIME (500 * MILLISECOND)
/* Ranks reach the start of their watchdogs this far apart, whatever peer_timeout is. */
#define FIRST_CONTACT_TIME SECOND
#define LAST_MEETING_TIME (250 * MILLISECOND)

typedef struct watched {
    trunk *trunk;
    const life_page *life;
} watched;

struct watchdog {
    watchdog_plan plan;
    trunk_plan trunk_plan;
    detector detector;
    watched *peers; /* per rank */
    pledges *pledges;
    rider *rider;
    nanos rider_judges_at;
    picture picture;
    nanos now;
    nanos started_at;
    nanos moved_at;
    bool is_started;
    bool is_created;
    belay_status trouble;
    int troubled_peer;

    abort_part part;
    referee referee;
    loop_task attention;
    patrol_stop stop;
    netlink_listener netlink;
    struct event *rdma_events;

    loop_task *connected;
    loop_task *stopped;
    nanos stop_at;
};

belay_status watchdog_life_fd(int *fd)
{
    return life_own_fd(fd);
}

/* ---- What the detector and the trunks ask for ---- */

static void note_trouble(void *arg, int peer, belay_status status)
{
    watchdog *dog = arg;
    dog->trouble = status;
    dog->troubled_peer = peer;
}

static trunk *trunk_to(watchdog *dog, int peer)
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
    trunk *trunk = is_wanted ? trunk_to(dog, peer) : dog->peers[peer].trunk;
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

static void note_proof(void *arg, int peer)
{
    watchdog *dog = arg;
    if (dog->rider)
        dog->rider->proved(dog->rider, peer);
}

static void note_disowned(void *arg)
{
    watchdog *dog = arg;
    if (dog->rider)
        dog->rider->disowned(dog->rider);
}

static void note_gone(void *arg, int peer)
{
    watchdog *dog = arg;
    detector_note_gone(&dog->detector, peer, dog->now);
}

/* ---- The two ends of every event ---- */

static void each_trunk(watchdog *dog, void (*act)(trunk *trunk))
{
    for (int peer = 0; peer < dog->plan.roster->size; peer++)
        if (dog->peers[peer].trunk)
            act(dog->peers[peer].trunk);
}

static void wake(void *arg)
{
    watchdog *dog = arg;
    dog->now = clock_now();
    if (picture_take(&dog->picture, dog->plan.ledger, dog->plan.roster->size))
        dog->moved_at = dog->now;
    detector_observe(&dog->detector, &dog->picture.work);

    const mismatch *found = referee_case(&dog->referee);
    if (found)
        detector_note_mismatch(&dog->detector, found, dog->now);
    const belay_failure *failure = abort_failure(dog->plan.scope);
    if (failure)
        detector_note_failure(&dog->detector, failure, dog->now);
}

static void report_trouble(watchdog *dog)
{
    const roster *roster = dog->plan.roster;
    if (dog->trouble == BELAY_ERR_SYSTEM)
        abort_fail(dog->plan.scope, dog->trouble, roster->rank,
                   "%s ran out of memory for its control connections",
                   roster_describe(roster, roster->rank).text);
    else if (dog->trouble != BELAY_OK)
        abort_fail(dog->plan.scope, dog->trouble, dog->troubled_peer,
                   "%s sent a control message that makes no sense",
                   roster_describe(roster, dog->troubled_peer).text);
    dog->trouble = BELAY_OK;
}

/* A process without a GPU closes its sockets soon enough, once the wait has grown long. */
static nanos next_round(const watchdog *dog)
{
    const roster *roster = dog->plan.roster;
    bool is_busy =
        dog->now - dog->moved_at < BUSY_TIME ||
        (!ledger_is_empty(dog->plan.ledger) && roster->cards[roster->rank].gpu_blocks > 0);
    nanos round = is_busy && !abort_is_halted(dog->plan.scope) ? BUSY_ROUND : IDLE_ROUND;
    round = nanos_min(round, silence_beat(dog->plan.peer_timeout));
    return (dog->now / round + 1) * round;
}

/* Without them, a death just after create could not be proved. They are not worth failing for. */
static bool has_pledges(const watchdog *dog)
{
    const roster *roster = dog->plan.roster;
    for (int peer = 0; peer < roster->size; peer++) {
        bool is_local = roster->machine[peer] == roster->machine[roster->rank];
        if (peer != roster->rank && (is_local || dog->peers[peer].trunk) &&
            !pledges_have(dog->pledges, peer))
            return dog->now - dog->started_at >= FIRST_CONTACT_TIME;
    }
    return true;
}

static bool is_in_last_meeting(const watchdog *dog)
{
    const gossip *gossip = &dog->detector.gossip;
    return !dog->is_created && !dog->connected &&
           (!gossip->has_verdict || dog->now - gossip->verdict_at < LAST_MEETING_TIME);
}

static void release(watchdog *dog);

static void settle(void *arg)
{
    watchdog *dog = arg;
    if (dog->now >= dog->detector.judges_at || (dog->rider && dog->now >= dog->rider_judges_at))
        each_trunk(dog, trunk_drain);
    wake(dog);

    nanos next = nanos_min(detector_tick(&dog->detector, dog->now), next_round(dog));
    if (dog->rider) {
        dog->rider_judges_at = dog->rider->tick(dog->rider, dog->now);
        next = nanos_min(next, dog->rider_judges_at);
    }
    for (int peer = 0; peer < dog->plan.roster->size; peer++)
        if (dog->peers[peer].trunk)
            next = nanos_min(next, trunk_tend(dog->peers[peer].trunk, dog->now));

    /* The peers first: once the application knows, it may exit before another word is sent. */
    each_trunk(dog, trunk_flush);
    bool may_fail = !is_in_last_meeting(dog);
    if (dog->rider && may_fail)
        dog->rider->flushed(dog->rider);
    const note *verdict = detector_verdict(&dog->detector, dog->now);
    if (verdict && may_fail && !abort_is_halted(dog->plan.scope))
        abort_fail(dog->plan.scope, (belay_status)verdict->verdict.cause, verdict->rank, "%s",
                   verdict->verdict.message);
    report_trouble(dog);

    if (dog->connected && !verdict && detector_is_connected(&dog->detector) && has_pledges(dog)) {
        loop_call(LOOP_CONTROL, dog->connected);
        dog->connected = NULL;
    }
    /* Freeing waits for a task of its own, since callers of this may be walking a list. */
    if (dog->stopped && (detector_has_left(&dog->detector) || dog->now >= dog->stop_at))
        loop_call(LOOP_CONTROL, &dog->attention);
    patrol_come_by(dog->stopped ? nanos_min(next, dog->stop_at) : next, dog->now);
}

/* ---- Events ---- */

/* Only contacts are judged, and only after reading them out, so a goodbye always wins. */
static void look_at_life_pages(watchdog *dog)
{
    const gossip *gossip = &dog->detector.gossip;
    for (int i = 0; i < gossip->contact_count; i++) {
        int rank = gossip->contacts[i].rank;
        const watched *peer = &dog->peers[rank];
        if (!peer->life || !peer->trunk || !gossip_is_present(gossip, rank) ||
            !life_has_ended(peer->life))
            continue;

        trunk_drain(peer->trunk);
        pledges_note_death(dog->pledges, rank);
        detector_note_gone(&dog->detector, rank, dog->now);
    }
}

static void look_for_lost_rails(watchdog *dog)
{
    char tried[TRIED_MAX] = "";
    int peer = links_find_unreachable(dog->plan.links, dog->plan.peer_timeout, tried, sizeof tried);
    detector_note_unreachable(&dog->detector, peer, tried, dog->now);

    nanos patience = nanos_max(dog->plan.peer_timeout - IDLE_ROUND, FIRST_CONTACT_TIME);
    if (!dog->connected || dog->now - dog->started_at < patience)
        return;
    for (peer = dog->plan.roster->size - 1; peer >= 0; peer--)
        if (dog->peers[peer].trunk &&
            trunk_was_never_reached(dog->peers[peer].trunk, tried, sizeof tried))
            detector_note_never_reached(&dog->detector, peer, tried, dog->now);
}

static void on_round(patrol_stop *stop, nanos pause)
{
    watchdog *dog = container_of(stop, watchdog, stop);
    wake(dog);
    if (pause)
        detector_note_pause(&dog->detector, pause, dog->now);
    look_at_life_pages(dog);
    if (!abort_is_halted(dog->plan.scope))
        look_for_lost_rails(dog);
    settle(dog);
}

static void on_attention(loop_task *task)
{
    watchdog *dog = container_of(task, watchdog, attention);
    wake(dog);
    if (!dog->stopped || (!detector_has_left(&dog->detector) && dog->now < dog->stop_at)) {
        settle(dog);
        return;
    }

    /* Closing on unread data would reset the connections. */
    each_trunk(dog, trunk_drain);
    each_trunk(dog, trunk_flush);
    loop_task *done = dog->stopped;
    release(dog);
    loop_call(LOOP_CONTROL, done);
}

static void on_call(void *arg, int fd, const call_greeting *greeting)
{
    watchdog *dog = arg;
    const roster *roster = dog->plan.roster;
    int peer = greeting->rank;
    wake(dog);
    if (peer >= 0 && peer < roster->size && peer != roster->rank && trunk_to(dog, peer))
        trunk_accept(dog->peers[peer].trunk, fd, greeting, dog->now);
    else
        fd_close(&fd);
    settle(dog);
}

static void on_interface(netlink_listener *listener, int nic, bool is_up)
{
    watchdog *dog = container_of(listener, watchdog, netlink);
    wake(dog);
    detector_note_own_nic(&dog->detector, nic, is_up);
    settle(dog);
}

static void on_rdma_event(evutil_socket_t fd, short events, void *arg)
{
    (void)fd;
    (void)events;
    watchdog *dog = arg;
    int nic;
    bool is_up;
    wake(dog);
    while (links_next_rdma_event(dog->plan.links, &nic, &is_up))
        detector_note_own_nic(&dog->detector, nic, is_up);
    settle(dog);
}

static void on_halt(abort_part *part, const belay_failure *failure)
{
    if (failure)
        loop_call(LOOP_CONTROL, &container_of(part, watchdog, part)->attention);
}

/* So that the peers have been told by the time that an abort's token ends. */
static bool tell_before_quiet(abort_part *part)
{
    watchdog *dog = container_of(part, watchdog, part);
    wake(dog);
    each_trunk(dog, trunk_flush);
    return true;
}

/* ---- Start and stop ---- */

static void free_watchdog(watchdog *dog)
{
    if (dog->rdma_events)
        event_free(dog->rdma_events);
    netlink_stop(&dog->netlink);
    pledges_close(dog->pledges);
    for (int peer = 0; dog->peers && peer < dog->plan.roster->size; peer++) {
        if (dog->peers[peer].trunk)
            trunk_close(dog->peers[peer].trunk);
        if (dog->peers[peer].life)
            life_unmap(dog->peers[peer].life);
    }
    detector_free(&dog->detector);
    free(dog->peers);
    free(dog);
}

static void release(watchdog *dog)
{
    switchboard_serve(dog->plan.board, CALL_CONTROL, NULL, NULL);
    ledger_on_overdue(dog->plan.ledger, NULL);
    abort_remove(dog->plan.scope, &dog->part);
    abort_remove(dog->plan.scope, &dog->referee.part);
    loop_cancel(LOOP_CONTROL, &dog->attention);
    patrol_leave(&dog->stop);
    free_watchdog(dog);
}

static belay_status refuse_for_memory(void)
{
    return refuse(BELAY_ERR_SYSTEM, "cannot start the watchdog: out of memory");
}

static belay_status listen_to_nics(watchdog *dog)
{
    const roster *roster = dog->plan.roster;
    int fd = links_rdma_event_fd(dog->plan.links);
    if (fd >= 0) {
        dog->rdma_events =
            event_new(loop_base(LOOP_CONTROL), fd, EV_READ | EV_PERSIST, on_rdma_event, dog);
        if (!dog->rdma_events || event_add(dog->rdma_events, NULL) != 0)
            return refuse_for_memory();
    }

    dog->netlink.nics = &roster->cards[roster->rank].nics;
    dog->netlink.changed = on_interface;
    for (int peer = 0; peer < roster->size; peer++)
        if (!roster_are_neighbours(roster, roster->rank, peer))
            return netlink_listen(&dog->netlink);
    return BELAY_OK;
}

static belay_status acquire(watchdog *dog, const int *life_fds)
{
    const roster *roster = dog->plan.roster;
    detector_port port = {.send = send_note,
                          .watch = watch_peer,
                          .left = pass_on_goodbye,
                          .nic = pass_on_nic,
                          .compare = compare_signatures,
                          .recall = recall_signature,
                          .arg = dog};
    dog->peers = calloc((size_t)roster->size, sizeof *dog->peers);
    if (!dog->peers || !detector_init(&dog->detector, roster, &port, dog->now))
        return refuse_for_memory();
    dog->pledges = pledges_open(&(pledges_plan){.roster = roster,
                                                .board = dog->plan.board,
                                                .wake = wake,
                                                .settle = settle,
                                                .proved = note_proof,
                                                .disowned = note_disowned,
                                                .trouble = note_trouble,
                                                .arg = dog});
    if (!dog->pledges || dog->trouble)
        return refuse_for_memory();

    belay_status status = listen_to_nics(dog);
    for (int peer = 0; peer < roster->size && status == BELAY_OK; peer++)
        if (life_fds[peer] >= 0)
            status = life_map(life_fds[peer], &dog->peers[peer].life);
    if (status == BELAY_OK && !patrol_join(&dog->stop))
        return refuse_for_memory();
    return status;
}

belay_status watchdog_start(const watchdog_plan *plan, loop_task *connected, watchdog **started)
{
    watchdog *dog = calloc(1, sizeof *dog);
    if (!dog)
        return refuse_for_memory();

    nanos beat = silence_beat(plan->peer_timeout);
    dog->plan = *plan;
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
    dog->now = dog->started_at = dog->moved_at = clock_now();
    dog->part = (abort_part){.halt = on_halt, .is_quiet = tell_before_quiet};
    dog->attention.run = on_attention;
    dog->stop.visit = on_round;
    dog->connected = connected;

    belay_status status = acquire(dog, plan->life_fds);
    if (status != BELAY_OK) {
        free_watchdog(dog);
        return status;
    }

    dog->is_started = true;
    abort_add(plan->scope, &dog->part);
    referee_appoint(&dog->referee, plan->scope, &dog->attention);
    ledger_on_overdue(plan->ledger, &dog->attention);
    switchboard_serve(plan->board, CALL_CONTROL, on_call, dog);
    loop_call(LOOP_CONTROL, &dog->attention);
    *started = dog;
    return BELAY_OK;
}

void watchdog_note_created(watchdog *watchdog)
{
    watchdog->is_created = true;
    loop_call(LOOP_CONTROL, &watchdog->attention);
}

void watchdog_stop(watchdog *watchdog, nanos patience, loop_task *done)
{
    wake(watchdog);
    watchdog->connected = NULL;
    watchdog->stopped = done;
    watchdog->stop_at = watchdog->now + patience;
    detector_leave(&watchdog->detector, watchdog->now);
    pledges_leave(watchdog->pledges);
    settle(watchdog);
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

void watchdog_attend(watchdog *dog)
{
    wake(dog);
    settle(dog);
}
