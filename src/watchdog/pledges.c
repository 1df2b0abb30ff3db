#include "watchdog/pledges.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "progress/loop.h"
#include "util/fd.h"

#define DIAL_TIME (2 * SECOND)
#define DIALS_MAX 5

enum {
    WORD_PLEDGE = 'P',
    WORD_DISOWN = 'D',
    WORD_VOID = 'V' /* this connection is closed for some other reason */
};

typedef struct pledge {
    list_node node;
    pledges *all;
    int peer;
    int path;
    call_route route;
    switchboard_call *call;
    int dials;
    int fd;
    struct event readable;
    bool is_given; /* by the peer, and not taken back */
} pledge;

struct pledges {
    pledges_plan plan;
    list_node lines;
    uint64_t disowned; /* bits 1 << rank */
    bool has_left;
};

static bool is_local(const pledges *all, int peer)
{
    const roster *roster = all->plan.roster;
    return roster->machine[peer] == roster->machine[roster->rank];
}

static bool say(int fd, char word)
{
    return send(fd, &word, 1, MSG_NOSIGNAL) == 1;
}

static void drop(pledge *line)
{
    switchboard_cancel(line->call);
    if (event_initialized(&line->readable))
        event_del(&line->readable);
    fd_close(&line->fd);
    list_remove(&line->node);
    free(line);
}

/* Closes it so that it proves nothing. */
static void withdraw(pledge *line, char word)
{
    struct linger reset = {.l_onoff = 1, .l_linger = 0};
    if (line->fd >= 0 && !say(line->fd, word))
        (void)setsockopt(line->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    drop(line);
}

static void read_line(pledge *line, bool is_dead)
{
    const pledges_plan *plan = &line->all->plan;
    char word = 0;
    ssize_t got;
    while ((got = recv(line->fd, &word, 1, 0)) == 1 && word == WORD_PLEDGE)
        line->is_given = true;
    if (got < 0 && errno == EAGAIN && !is_dead)
        return;
    if (got == 1)
        line->is_given = false;
    /* This rank's own pledge still holds, and leaving may give the peer the quorum that it needs.
     */
    if (got == 1 && word == WORD_DISOWN) {
        plan->disowned(plan->arg);
        return;
    }

    /* Nothing stands between the ends of a local socket, so there a reset is an end too. */
    int peer = line->peer;
    bool is_proof = line->is_given && (got == 0 || is_local(line->all, peer));
    withdraw(line, WORD_VOID);
    if (is_proof)
        plan->proved(plan->arg, peer);
}

static void on_readable(evutil_socket_t fd, short events, void *arg)
{
    (void)fd;
    (void)events;
    pledge *line = arg;
    const pledges_plan *plan = &line->all->plan;
    plan->wake(plan->arg);
    read_line(line, false);
    plan->settle(plan->arg);
}

static void take_connection(pledge *line, int fd)
{
    pledges *all = line->all;
    line->fd = fd;
    event_assign(&line->readable, loop_base(LOOP_CONTROL), fd, EV_READ | EV_PERSIST, on_readable,
                 line);
    if (all->disowned >> line->peer & 1) {
        withdraw(line, WORD_DISOWN);
    } else if (event_add(&line->readable, NULL) != 0) {
        all->plan.trouble(all->plan.arg, line->peer, BELAY_ERR_SYSTEM);
        drop(line);
    } else if (!say(fd, WORD_PLEDGE)) {
        drop(line);
    }
}

static pledge *find(const pledges *all, int peer, int path)
{
    list_each (node, &all->lines) {
        pledge *line = container_of(node, pledge, node);
        if (line->peer == peer && line->path == path)
            return line;
    }
    return NULL;
}

static pledge *add(pledges *all, int peer, int path)
{
    pledge *line = malloc(sizeof *line);
    if (!line) {
        all->plan.trouble(all->plan.arg, peer, BELAY_ERR_SYSTEM);
        return NULL;
    }
    *line = (pledge){.all = all, .peer = peer, .path = path, .fd = -1};
    list_append(&all->lines, &line->node);
    return line;
}

static void on_call(void *arg, int fd, const call_greeting *greeting)
{
    pledges *all = arg;
    int peer = greeting->rank;
    if (peer < 0 || peer >= all->plan.roster->rank || greeting->word[0] >= RAILS_MAX ||
        all->has_left) {
        fd_close(&fd);
        return;
    }
    pledge *old = find(all, peer, (int)greeting->word[0]);
    if (old)
        withdraw(old, WORD_VOID);
    pledge *line = add(all, peer, (int)greeting->word[0]);
    if (line)
        take_connection(line, fd);
    else
        fd_close(&fd);
}

static void dial(pledge *line);

static void on_dialled(void *arg, int fd, int error)
{
    pledge *line = arg;
    line->call = NULL;
    if (fd >= 0)
        take_connection(line, fd);
    else if (error != ECONNREFUSED && line->dials < DIALS_MAX)
        dial(line);
    else
        drop(line);
}

static void dial(pledge *line)
{
    const pledges_plan *plan = &line->all->plan;
    call_greeting greeting = {
        .purpose = CALL_PLEDGE, .rank = plan->roster->rank, .word = {(uint64_t)line->path}};
    line->dials++;
    line->call =
        switchboard_dial(plan->board, &line->route, &greeting, DIAL_TIME, on_dialled, line);
    if (!line->call) {
        plan->trouble(plan->arg, line->peer, BELAY_ERR_SYSTEM);
        drop(line);
    }
}

void pledges_note_route(pledges *all, int peer, int path, const call_route *route)
{
    if (peer <= all->plan.roster->rank || all->has_left || find(all, peer, path))
        return;
    pledge *line = add(all, peer, path);
    if (line) {
        line->route = *route;
        dial(line);
    }
}

pledges *pledges_open(const pledges_plan *plan)
{
    pledges *all = calloc(1, sizeof *all);
    if (!all)
        return NULL;
    all->plan = *plan;
    list_init(&all->lines);
    switchboard_serve(plan->board, CALL_PLEDGE, on_call, all);
    for (int peer = 0; peer < plan->roster->size; peer++) {
        call_route route = roster_route(plan->roster, peer, NULL);
        if (is_local(all, peer))
            pledges_note_route(all, peer, 0, &route);
    }
    return all;
}

bool pledges_have(const pledges *all, int peer)
{
    list_each (node, &all->lines) {
        const pledge *line = container_of(node, pledge, node);
        if (line->peer == peer && line->is_given)
            return true;
    }
    return false;
}

void pledges_note_death(pledges *all, int peer)
{
    pledge *line = find(all, peer, 0);
    if (line && line->fd >= 0)
        read_line(line, true);
}

void pledges_disown(pledges *all, int peer)
{
    all->disowned |= (uint64_t)1 << peer;
    list_each_safe (node, &all->lines) {
        pledge *line = container_of(node, pledge, node);
        if (line->peer != peer || line->fd < 0 || say(line->fd, WORD_DISOWN))
            continue;
        /* The peer's own end is still worth reading. But over TCP, a send that has used up a reset
         * leaves what would read as an orderly close. */
        if (errno != EPIPE || !is_local(all, peer))
            withdraw(line, WORD_DISOWN);
    }
}

void pledges_leave(pledges *all)
{
    all->has_left = true;
    list_each_safe (node, &all->lines) {
        pledge *line = container_of(node, pledge, node);
        /* Closing on unread data would reset it. */
        char unread[2];
        if (line->fd >= 0)
            (void)recv(line->fd, unread, sizeof unread, 0);
        drop(line);
    }
}

void pledges_close(pledges *all)
{
    if (!all)
        return;
    pledges_leave(all);
    switchboard_serve(all->plan.board, CALL_PLEDGE, NULL, NULL);
    free(all);
}
