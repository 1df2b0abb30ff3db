#include "member/root.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "member/channel.h"
#include "member/lobby.h"
#include "member/session.h"
#include "member/timer.h"
#include "transport/listener.h"
#include "transport/sockets.h"
#include "util/fd.h"
#include "util/refusal.h"

struct root {
    list_node node;
    secret_key key;
    uint8_t nonce[NONCE_BYTES];
    uint16_t port; /* 0 once it has been vacated */
    bool is_for_id;
    bool awaits_id; /* the id's create is still to come */
    bool was_held;
    int holders;
    int keepers;
    int sockets[LISTENER_SOCKETS]; /* until the listener has them */
    listener *door;
    list_node guests;
    list_node sittings; /* oldest first */
    loop_task start;
    timer tidy;
};

typedef struct sitting {
    list_node node;
    unsigned refusals_before;
    session group;
} sitting;

typedef struct guest {
    list_node node;
    root *host;
    channel *line; /* NULL once broken */
    bool is_inner;
    bool has_joined;
    sitting *seated_in;
    int rank;
} guest;

const uint8_t root_no_nonce[NONCE_BYTES];

static list_node roots = LIST_EMPTY(roots);

static void forget_in_child(void)
{
    /* Kept in reach, so that a leak checker does not count the parent's roots. */
    static list_node *volatile inherited;
    inherited = list_is_empty(&roots) ? inherited : roots.next;
    list_init(&roots);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* ---- Guests. Only `tidy` frees anything, so callbacks never pull a list from under a loop. ----
 */

static void send_note(void *line, note_kind kind, const void *data, size_t bytes)
{
    channel_send(line, kind, data, bytes);
}

static void on_broken(void *arg)
{
    guest *member = arg;
    if (member->seated_in)
        session_lose(&member->seated_in->group, member->rank, clock_now());
    channel_close(member->line);
    member->line = NULL;
    timer_poke(&member->host->tidy);
}

static sitting *find_sitting(root *host, const join_note *join)
{
    list_each (node, &host->sittings) {
        sitting *candidate = container_of(node, sitting, node);
        if (session_is_for(&candidate->group, join))
            return candidate;
    }
    sitting *fresh = host->is_for_id && !host->awaits_id ? NULL : malloc(sizeof *fresh);
    if (!fresh)
        return NULL;
    session_init(&fresh->group, send_note, host->is_for_id);
    fresh->refusals_before = host->door ? listener_refusals(host->door) : 0;
    list_append(&host->sittings, &fresh->node);
    host->awaits_id = false;
    loops_hold();
    return fresh;
}

static void seat(guest *member, note_kind kind, const void *data, size_t bytes)
{
    join_note join;
    bool is_join = kind == NOTE_JOIN && note_read_join(data, bytes, &join);
    sitting *found = is_join ? find_sitting(member->host, &join) : NULL;
    if (!found) {
        /* A rank that has no seat yet calls again. */
        on_broken(member);
        return;
    }
    member->has_joined = true;
    member->rank = join.rank;
    if (session_join(&found->group, &join, member->line, clock_now()))
        member->seated_in = found;
}

static void on_note(void *arg, note_kind kind, const void *data, size_t bytes)
{
    guest *member = arg;
    root *host = member->host;
    if (!member->has_joined) {
        seat(member, kind, data, bytes);
    } else if (member->seated_in) {
        session *group = &member->seated_in->group;
        if (host->door)
            group->refusals = listener_refusals(host->door) - member->seated_in->refusals_before;
        session_hear(group, member->rank, kind, data, bytes, clock_now());
    }
    timer_poke(&host->tidy);
}

/* Takes fd in any case. */
static bool welcome(root *host, int fd, bool is_inner)
{
    guest *member = malloc(sizeof *member);
    if (!member) {
        fd_close(&fd);
        return false;
    }
    channel_plan plan = {OFFER_BYTES_MAX, RANKS_MAX * OFFER_BYTES_MAX, on_note, on_broken, member};
    *member = (guest){.host = host, .line = channel_open(fd, &plan), .is_inner = is_inner};
    if (!member->line) {
        free(member);
        return false;
    }
    list_append(&host->guests, &member->node);
    return true;
}

static void on_proved(void *arg, int fd, const call_greeting *greeting)
{
    root *host = arg;
    if (greeting->purpose == CALL_JOIN)
        lobby_welcome(&host->key, fd, greeting);
    else
        welcome(host, fd, false);
}

int root_connect(root *host)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    int fd = fd_adopt(ends[0]);
    if (!welcome(host, fd_adopt(ends[1]), true)) {
        fd_close(&fd);
        errno = ENOMEM;
    }
    return fd;
}

void root_catch_up(root *host)
{
    list_each (node, &host->guests) {
        const guest *member = container_of(node, guest, node);
        while (member->is_inner && member->line && channel_poll(member->line))
            continue;
    }
}

/* ---- Lifetime ---- */

static bool is_in_use(const root *host)
{
    if (host->holders || (host->awaits_id && !host->was_held))
        return true;
    list_each (node, &host->sittings) {
        const session *group = &container_of(node, sitting, node)->group;
        if (group->state == SESSION_MEETING ||
            (group->state != SESSION_OVER && host->is_for_id && !host->was_held))
            return true;
    }
    return false;
}

/* Only then is a caller with another secret likely to be a rank of this job. */
static bool awaits_ranks(const root *host)
{
    list_each (node, &host->sittings)
        if (host->holders && container_of(node, sitting, node)->group.state == SESSION_FORMING)
            return true;
    return host->is_for_id;
}

static void sweep_guests(root *host, bool is_closing)
{
    list_each_safe (node, &host->guests) {
        guest *member = container_of(node, guest, node);
        if (member->seated_in && member->seated_in->group.state == SESSION_OVER)
            member->seated_in = NULL;
        if (member->line && !is_closing)
            continue;
        if (member->line && member->seated_in)
            channel_send(member->line, NOTE_CALL_AGAIN, NULL, 0);
        channel_close(member->line);
        list_remove(node);
        free(member);
    }
}

static void sweep_sittings(root *host, bool is_closing)
{
    list_each_safe (node, &host->sittings) {
        sitting *candidate = container_of(node, sitting, node);
        if (is_closing || candidate->group.state == SESSION_OVER) {
            list_remove(node);
            free(candidate);
            loops_release();
        }
    }
}

static void vacate(root *host)
{
    listener_free(host->door);
    host->door = NULL;
    host->port = 0;
    for (int i = 0; i < LISTENER_SOCKETS; i++)
        fd_close(&host->sockets[i]);
    sweep_guests(host, true);
    sweep_sittings(host, true);
}

static void close_root(root *host)
{
    timer_cancel(&host->tidy);
    vacate(host);
    list_remove(&host->node);
    free(host);
}

static void tidy(loop_task *task)
{
    root *host = container_of(task, root, tidy.task);
    nanos now = clock_now();
    nanos next = NANOS_NEVER;
    list_each (node, &host->sittings) {
        session *group = &container_of(node, sitting, node)->group;
        session_tick(group, now);
        if (group->state == SESSION_TELLING)
            next = nanos_min(next, group->forget_at);
    }
    if (!host->keepers && !is_in_use(host)) {
        close_root(host);
        return;
    }
    if (!host->port)
        return;
    bool refuses_for_now = !awaits_ranks(host);
    sweep_guests(host, false);
    sweep_sittings(host, false);

    if (!host->door)
        host->door = listener_new(&host->key, host->nonce, host->sockets, on_proved, host);
    if (host->door) {
        host->sockets[0] = host->sockets[1] = -1;
        listener_refuse_for_now(host->door, refuses_for_now);
    } else {
        next = now + MILLISECOND;
    }
    if (next != NANOS_NEVER)
        timer_set(&host->tidy, next);
}

static void start(loop_task *task)
{
    root *host = container_of(task, root, start);
    list_init(&host->guests);
    list_init(&host->sittings);
    timer_init(&host->tidy, tidy);
    list_append(&roots, &host->node);
    timer_poke(&host->tidy);
}

static root *new_root(const secret_key *key, const uint8_t *nonce, int first_port, int last_port)
{
    root *host = malloc(sizeof *host);
    if (!host)
        return NULL;
    bool is_for_id = nonce != root_no_nonce;
    *host = (root){.key = *key, .is_for_id = is_for_id, .awaits_id = is_for_id, .start.run = start};
    memcpy(host->nonce, nonce, NONCE_BYTES);
    host->sockets[0] = socket_listen_tcp(first_port, last_port, &host->port);
    host->sockets[1] = host->sockets[0] >= 0 && is_for_id ? socket_listen_local(nonce) : -1;
    if (host->sockets[0] >= 0 && (host->sockets[1] >= 0 || !is_for_id))
        return host;

    int error = errno;
    fd_close(&host->sockets[0]);
    free(host);
    errno = error;
    return NULL;
}

static root *hold(root *host)
{
    host->holders++;
    host->was_held = true;
    return host;
}

static root *open_on_port(const secret_key *key, int first_port, int last_port)
{
    root *host = new_root(key, root_no_nonce, first_port, last_port);
    if (host)
        start(&host->start);
    return host;
}

static root *find_or_open(const secret_key *key, uint16_t port, bool may_displace)
{
    list_each (node, &roots) {
        root *host = container_of(node, root, node);
        if (host->is_for_id || host->port != port)
            continue;
        if (memcmp(&host->key, key, sizeof *key) == 0)
            return host;
        if (may_displace && !is_in_use(host))
            vacate(host);
    }
    return open_on_port(key, port, port);
}

root *root_hold_port(const secret_key *key, uint16_t port)
{
    root *host = find_or_open(key, port, true);
    return host ? hold(host) : NULL;
}

root *root_hold_id(const uint8_t nonce[NONCE_BYTES])
{
    list_each (node, &roots) {
        root *host = container_of(node, root, node);
        if (host->is_for_id && memcmp(host->nonce, nonce, NONCE_BYTES) == 0 &&
            (host->awaits_id || !list_is_empty(&host->sittings)))
            return hold(host);
    }
    return NULL;
}

void root_release(root *host)
{
    root_catch_up(host);
    host->holders--;
    /* At once: when a token ends, the port is free for the next job. */
    tidy(&host->tidy.task);
}

static root *keep(root *host)
{
    if (host)
        host->keepers++;
    return host;
}

root *root_keep_port(const secret_key *key, uint16_t port)
{
    return keep(find_or_open(key, port, false));
}

root *root_keep_new(const secret_key *key, int first_port, int last_port)
{
    return keep(open_on_port(key, first_port, last_port));
}

void root_let_go(root *host)
{
    host->keepers--;
    tidy(&host->tidy.task);
}

uint16_t root_port(const root *host)
{
    return host->port;
}

belay_status root_open_for_id(const secret_key *key, const uint8_t nonce[NONCE_BYTES],
                              int first_port, int last_port, uint16_t *port)
{
    belay_status status = loops_start();
    if (status != BELAY_OK)
        return status;
    root *host = new_root(key, nonce, first_port, last_port);
    if (!host)
        return errno == ENOMEM ? refuse(BELAY_ERR_NO_MEMORY, "out of memory for a unique id")
                               : refuse_errno("listen for the ranks of a unique id");
    *port = host->port;
    loop_call(LOOP_CONTROL, &host->start);
    return BELAY_OK;
}
