/* Joins the detector to the world: trunks, life pages, NIC events, the ledger and the scope.
 * Every event is `wake`, some input to the detector, then `settle`. */
#include "watchdog/watchdog.h"

#include <stdlib.h>

#include "util/fd.h"
#include "util/refusal.h"
#include "watchdog/wiring.h"

/* How often the life pages and the ledger are looked at. */
#define BUSY_ROUND (4 * MILLISECOND)
#define IDLE_ROUND (40 * MILLISECOND)
/* Work counts as busy for this long after it last moved. */
#define BUSY_TIME (500 * MILLISECOND)
/* Ranks reach the start of their watchdogs this far apart, whatever peer_timeout is. */
#define FIRST_CONTACT_TIME SECOND
#define LAST_MEETING_TIME (250 * MILLISECOND)

belay_status watchdog_life_fd(int *fd)
{
    return life_own_fd(fd);
}

/* ---- The two ends of every event ---- */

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
    if (dog->trouble == BELAY_ERR_SYSTEM && dog->rider) {
        dog->rider->starved(dog->rider);
        loop_call(LOOP_CONTROL, &dog->attention);
    }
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

/* A verdict may come from a rank whose create has ended, and must not fail this one's. If a rank
 * has failed before that, the root says so, unless one of the two is silent. */
static bool is_in_last_meeting(const watchdog *dog)
{
    const gossip *gossip = &dog->detector.gossip;
    if (dog->is_created || dog->connected)
        return false;
    if (!gossip->has_verdict)
        return true;
    nanos for_the_root =
        gossip->verdict.verdict.cause == BELAY_ERR_PEER_SILENT ? 0 : dog->plan.peer_timeout;
    return dog->now - gossip->verdict_at < nanos_max(LAST_MEETING_TIME, for_the_root);
}

static void release(watchdog *dog);

static void settle(void *arg)
{
    watchdog *dog = arg;
    if (dog->now >= dog->detector.judges_at || (dog->rider && dog->now >= dog->rider_judges_at))
        wiring_each_trunk(dog, trunk_drain);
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
    wiring_each_trunk(dog, trunk_flush);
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
    wiring_each_trunk(dog, trunk_drain);
    wiring_each_trunk(dog, trunk_flush);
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
    if (peer >= 0 && peer < roster->size && peer != roster->rank && wiring_trunk_to(dog, peer))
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
    wiring_each_trunk(dog, trunk_flush);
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
    detector_port port = wiring_detector_port(dog);
    dog->peers = calloc((size_t)roster->size, sizeof *dog->peers);
    if (!dog->peers || !detector_init(&dog->detector, roster, &port, dog->now))
        return refuse_for_memory();
    dog->pledges = wiring_open_pledges(dog);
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

    dog->plan = *plan;
    wiring_plan_trunks(dog, wake, settle);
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

void watchdog_attend(watchdog *dog)
{
    wake(dog);
    settle(dog);
}
