#include "watchdog/trunk.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/fd.h"
#include "watchdog/line.h"

/* Further rails are dialled only while fewer than this many work. */
#define RAILS_WANTED 4
#define SPARE_RAIL_DELAY (50 * MILLISECOND)
/* A first handshake competes with the start-up of every rank, and a local one cannot be lost. */
#define FIRST_DIAL_TIME (250 * MILLISECOND)
#define LOCAL_DIAL_TIME (10 * SECOND)
/* While another rail works, one that never has is tried this rarely. */
#define UNPROVEN_RAIL_DELAY (5 * SECOND)

enum {
    DIALLED,
    ACCEPTED,
    DIRECTIONS
};

typedef struct slot {
    struct path *path;
    line *line;
    bool is_heard;
    nanos opened_at;
    nanos heard_at; /* or when it opened */
} slot;

typedef struct path {
    trunk *trunk;
    rail_ends ends;
    slot slots[DIRECTIONS];
    switchboard_call *call;
    nanos dial_at;
    nanos backoff;
    nanos ring_time; /* what a slow peer's next first handshake gets */
    int error;       /* of the last dial, if nothing has connected since */
    bool is_proven;
    bool needs_new_line;
    nanos heard_at; /* or when a line last opened */
} path;

struct trunk {
    const trunk_plan *plan;
    int peer;
    bool is_local;
    bool is_wanted;
    bool is_reached;
    nanos heard_at;
    int path_count;
    path paths[RAILS_MAX];
};

trunk *trunk_open(const trunk_plan *plan, int peer, nanos now)
{
    trunk *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;

    const roster *roster = plan->roster;
    made->plan = plan;
    made->peer = peer;
    made->heard_at = now;
    made->is_local = roster->machine[peer] == roster->machine[roster->rank];
    made->path_count = made->is_local;

    rail_ends rails[RAILS_MAX];
    int count = made->is_local ? 0 : roster_rails(roster, peer, rails);
    for (int i = 0; i < count; i++)
        if (roster->cards[roster->rank].nics.nics[rails[i].own].transport == TRANSPORT_TCP)
            made->paths[made->path_count++].ends = rails[i];

    for (int i = 0; i < made->path_count; i++) {
        path *path = &made->paths[i];
        path->trunk = made;
        path->slots[DIALLED].path = path;
        path->slots[ACCEPTED].path = path;
    }
    return made;
}

static void close_slot(slot *slot, bool is_abrupt)
{
    if (slot->line)
        line_close(slot->line, is_abrupt);
    slot->line = NULL;
    slot->is_heard = false;
}

static void cancel_call(path *path)
{
    if (path->call)
        switchboard_cancel(path->call);
    path->call = NULL;
}

void trunk_close(trunk *trunk)
{
    for (int i = 0; i < trunk->path_count; i++) {
        cancel_call(&trunk->paths[i]);
        for (int direction = 0; direction < DIRECTIONS; direction++)
            close_slot(&trunk->paths[i].slots[direction], false);
    }
    free(trunk);
}

void trunk_want(trunk *trunk, bool is_wanted, nanos delay, nanos now)
{
    trunk->is_wanted = is_wanted;
    for (int i = 0; i < trunk->path_count; i++) {
        trunk->paths[i].dial_at = now + delay + (i < RAILS_WANTED ? 0 : SPARE_RAIL_DELAY);
        if (!is_wanted)
            cancel_call(&trunk->paths[i]);
    }
}

void trunk_note_nic_up(trunk *trunk, int rank, int nic, nanos now)
{
    for (int i = 0; i < trunk->path_count && !trunk->is_local; i++) {
        path *path = &trunk->paths[i];
        if (nic != (rank == trunk->peer ? path->ends.peer : path->ends.own))
            continue;

        cancel_call(path);
        path->needs_new_line = true;
        path->dial_at = now;
        path->backoff = 0;
    }
}

static bool has_line(const path *path)
{
    return path->slots[DIALLED].line || path->slots[ACCEPTED].line;
}

static bool is_working(const path *path, nanos now)
{
    const trunk *trunk = path->trunk;
    return has_line(path) && !path->needs_new_line &&
           (trunk->is_local || now - path->heard_at < trunk->plan->stale_after);
}

static int count_working(const trunk *trunk, nanos now)
{
    int count = 0;
    for (int i = 0; i < trunk->path_count; i++)
        count += is_working(&trunk->paths[i], now);
    return count;
}

/* The first retries are quick, since a killed peer may take a moment to shut its door. */
static void back_off(path *path, nanos now)
{
    path->dial_at = nanos_max(path->dial_at, now + path->backoff);
    path->backoff = nanos_min(2 * path->backoff + MILLISECOND, path->trunk->plan->rail_timeout);
}

static void deliver(void *arg, const note *note)
{
    slot *from = arg;
    trunk *trunk = from->path->trunk;
    from->is_heard = true;
    from->path->is_proven = true;
    trunk->heard_at = from->path->heard_at = from->heard_at = clock_now();
    trunk->plan->heard(trunk->plan->arg, trunk->peer, note);
}

static void read_slot(slot *slot, bool drains)
{
    path *path = slot->path;
    trunk *trunk = path->trunk;
    const trunk_plan *plan = trunk->plan;
    line_state state = line_read(slot->line, plan->roster->size, drains, deliver, slot);
    if (state == LINE_OPEN)
        return;

    /* A line that never spoke was given up during its handshake, which says nothing. */
    bool is_gone = slot->is_heard && (state == LINE_CLOSED || trunk->is_local);
    nanos now = clock_now();
    if (now - slot->opened_at > plan->rail_timeout)
        path->backoff = 0;
    path->dial_at = now;
    back_off(path, now);
    close_slot(slot, true);

    if (state == LINE_GARBLED)
        plan->trouble(plan->arg, trunk->peer, BELAY_ERR_INTERNAL);
    else if (is_gone)
        plan->gone(plan->arg, trunk->peer);
}

static void on_readable(void *arg)
{
    slot *slot = arg;
    const trunk_plan *plan = slot->path->trunk->plan;
    plan->wake(plan->arg);
    read_slot(slot, false);
    plan->settle(plan->arg);
}

static call_route route_of(const path *path)
{
    const trunk *trunk = path->trunk;
    return roster_route(trunk->plan->roster, trunk->peer, trunk->is_local ? NULL : &path->ends);
}

static void fill_slot(slot *slot, int fd, nanos now)
{
    path *path = slot->path;
    trunk *trunk = path->trunk;
    const trunk_plan *plan = trunk->plan;
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        struct slot *old = &path->slots[direction];
        if (old->line)
            read_slot(old, true);
        if (old == slot || (!trunk->is_local && now - old->heard_at > plan->stale_after))
            close_slot(old, true);
    }

    slot->line = line_open(fd, on_readable, slot);
    if (!slot->line) {
        plan->trouble(plan->arg, trunk->peer, BELAY_ERR_SYSTEM);
        return;
    }
    slot->opened_at = slot->heard_at = path->heard_at = now;
    path->needs_new_line = false;
    path->error = 0;
    trunk->is_reached = true;
    call_route route = route_of(path);
    plan->connected(plan->arg, trunk->peer, (int)(path - trunk->paths), &route);
}

void trunk_accept(trunk *trunk, int fd, const call_greeting *greeting, nanos now)
{
    if (greeting->word[0] < (uint64_t)trunk->path_count)
        fill_slot(&trunk->paths[greeting->word[0]].slots[ACCEPTED], fd, now);
    else
        fd_close(&fd);
}

/* Another board on the port answers EACCES. A firewall's ICMP refusal leaves the lines open. */
static bool is_refused(const path *path)
{
    return (path->error == ECONNREFUSED || path->error == EACCES) && !has_line(path);
}

/* One refusal proves little: a firewall may reject one rail, and an address may lead to the wrong
 * host. So every rail that worked to the last must refuse; or, if none ever did, none may connect.
 */
static bool is_door_shut(const trunk *trunk)
{
    bool is_proven = false;
    for (int i = 0; i < trunk->path_count; i++)
        is_proven |= trunk->paths[i].is_proven;

    int refusals = 0;
    for (int i = 0; i < trunk->path_count; i++) {
        const path *path = &trunk->paths[i];
        bool has_a_say = !is_proven || (path->is_proven && trunk->heard_at - path->heard_at <
                                                               trunk->plan->stale_after);
        if (has_a_say && is_refused(path))
            refusals++;
        else if (has_a_say && (is_proven || !path->error))
            return false;
    }
    return refusals > 0;
}

static void on_dialled(void *arg, int fd, int error)
{
    path *path = arg;
    trunk *trunk = path->trunk;
    const trunk_plan *plan = trunk->plan;
    nanos now = clock_now();
    bool has_rung = switchboard_has_rung(path->call);
    path->call = NULL;
    plan->wake(plan->arg);

    if (fd >= 0) {
        fill_slot(&path->slots[DIALLED], fd, now);
    } else {
        /* If it has rung, the rail works, and the peer is slow or stopped. */
        path->error = has_rung ? 0 : error;
        path->ring_time =
            has_rung ? nanos_min(2 * (path->ring_time + FIRST_DIAL_TIME), LOCAL_DIAL_TIME) : 0;
        /* A dial that timed out has waited already. */
        if (error != ETIMEDOUT)
            back_off(path, now);
        if (!path->is_proven && count_working(trunk, now) > 0)
            path->dial_at = now + UNPROVEN_RAIL_DELAY;
        trunk_drain(trunk);
        if (is_door_shut(trunk))
            plan->gone(plan->arg, trunk->peer);
    }
    plan->settle(plan->arg);
}

static void dial(path *path, nanos now)
{
    trunk *trunk = path->trunk;
    const trunk_plan *plan = trunk->plan;
    call_route route = route_of(path);
    call_greeting greeting = {.purpose = CALL_CONTROL,
                              .rank = plan->roster->rank,
                              .word = {(uint64_t)(path - trunk->paths)}};
    nanos timeout = plan->rail_timeout;
    if (!path->is_proven)
        timeout = nanos_max(nanos_max(timeout, path->ring_time),
                            trunk->is_local ? LOCAL_DIAL_TIME : FIRST_DIAL_TIME);

    path->call = switchboard_dial(plan->board, &route, &greeting, timeout, on_dialled, path);
    if (!path->call) {
        path->dial_at = now + plan->rail_timeout;
        plan->trouble(plan->arg, trunk->peer, BELAY_ERR_SYSTEM);
    }
}

nanos trunk_tend(trunk *trunk, nanos now)
{
    nanos next = NANOS_NEVER;
    if (!trunk->is_wanted || count_working(trunk, now) >= RAILS_WANTED)
        return next;

    /* A quiet line stays until a new one replaces it: TCP may yet get through. */
    for (int i = 0; i < trunk->path_count; i++) {
        path *path = &trunk->paths[i];
        if (path->call || is_working(path, now))
            continue;
        if (now >= path->dial_at)
            dial(path, now);
        else
            next = nanos_min(next, path->dial_at);
    }
    return next;
}

void trunk_send(trunk *trunk, const note *note)
{
    for (int i = 0; i < trunk->path_count; i++) {
        for (int direction = 0; direction < DIRECTIONS; direction++) {
            line *line = trunk->paths[i].slots[direction].line;
            if (line && !line_send(line, note))
                trunk->plan->trouble(trunk->plan->arg, trunk->peer, BELAY_ERR_SYSTEM);
        }
    }
}

void trunk_flush(trunk *trunk)
{
    for (int i = 0; i < trunk->path_count; i++)
        for (int direction = 0; direction < DIRECTIONS; direction++)
            if (trunk->paths[i].slots[direction].line)
                line_flush(trunk->paths[i].slots[direction].line);
}

void trunk_drain(trunk *trunk)
{
    for (int i = 0; i < trunk->path_count; i++)
        for (int direction = 0; direction < DIRECTIONS; direction++)
            if (trunk->paths[i].slots[direction].line)
                read_slot(&trunk->paths[i].slots[direction], true);
}

bool trunk_was_never_reached(const trunk *trunk, char *tried, size_t capacity)
{
    if (trunk->is_reached)
        return false;

    const rank_card *cards = trunk->plan->roster->cards;
    const nic *own = cards[trunk->plan->roster->rank].nics.nics;
    const nic *theirs = cards[trunk->peer].nics.nics;
    (void)snprintf(tried, capacity, "nothing, since no pair of their interfaces can carry TCP");
    size_t used = 0;
    for (int i = 0; i < trunk->path_count; i++) {
        const path *path = &trunk->paths[i];
        if (!path->error)
            return false;

        char text[64];
        const char *why = strerror_r(path->error, text, sizeof text);
        if (trunk->is_local)
            (void)snprintf(tried, capacity, "the local socket (%s)", why);
        else
            (void)snprintf(tried + used, capacity - used, "%s%s to %s (%s)", used ? ", " : "",
                           own[path->ends.own].name, theirs[path->ends.peer].name, why);
        used = strlen(tried);
    }
    return true;
}
