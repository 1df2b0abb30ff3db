#include "member/lobby.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "member/channel.h"
#include "member/root.h"
#include "member/timer.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/refusal.h"

#define GUESTS_MAX 256
#define ROLL_CALLS_PER_TIMEOUT 4

struct lobby {
    list_node node;
    secret_key key;
    uint64_t name;
    int holders;
    nanos peer_timeout;
    bool needs_device;
    bool is_shut;
    uint64_t mark;    /* random */
    root *door;       /* for the holders that have no first root; or NULL */
    list_node guests; /* oldest first */
    int guest_count;
    timer roll_call;
};

typedef struct joiner {
    list_node node;
    lobby *hall;
    channel *line;
    nanos heard_at;
    loop_task *host; /* while it is invited */
    bool is_done;    /* admitted or refused; it hangs up first, so that no reset overtakes that */
} joiner;

static list_node lobbies = LIST_EMPTY(lobbies);

static void forget_in_child(void)
{
    list_init(&lobbies);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

uint64_t lobby_name_word(const char *name)
{
    secret_key hash = digest_key(name, strlen(name));
    uint64_t word;
    memcpy(&word, hash.bytes, sizeof word);
    return word;
}

static lobby *find(const secret_key *key, uint64_t name)
{
    list_each (node, &lobbies) {
        lobby *hall = container_of(node, lobby, node);
        if (hall->name == name && memcmp(&hall->key, key, sizeof *key) == 0)
            return hall;
    }
    return NULL;
}

/* ---- Guests ---- */

static void dismiss(void *arg)
{
    joiner *guest = arg;
    if (guest->host)
        loop_call(LOOP_CONTROL, guest->host);
    guest->hall->guest_count--;
    channel_close(guest->line);
    list_remove(&guest->node);
    free(guest);
}

static void on_note(void *arg, note_kind kind, const void *data, size_t bytes)
{
    (void)data;
    (void)bytes;
    joiner *guest = arg;
    guest->heard_at = clock_now();
    if (kind != NOTE_HERE)
        dismiss(guest);
}

static void ask(const joiner *guest)
{
    const nanos *timeout = &guest->hall->peer_timeout;
    channel_send(guest->line, NOTE_ROLL_CALL, timeout, sizeof *timeout);
}

static void call_roll(loop_task *task)
{
    lobby *hall = container_of(task, lobby, roll_call.task);
    nanos now = clock_now();
    list_each_safe (node, &hall->guests) {
        joiner *guest = container_of(node, joiner, node);
        if (now - guest->heard_at < hall->peer_timeout)
            ask(guest);
        else if (!channel_poll(guest->line))
            dismiss(guest);
    }
    if (hall->guest_count)
        timer_set(&hall->roll_call, now + hall->peer_timeout / ROLL_CALLS_PER_TIMEOUT);
}

static void turn_away(joiner *guest)
{
    failure_note why = {BELAY_ERR_MISMATCH, -1,
                        "the job runs on GPUs, so a joiner needs the option device"};
    channel_send(guest->line, NOTE_FAILURE, &why, sizeof why);
    guest->is_done = true;
}

void lobby_welcome(const secret_key *key, int fd, const call_greeting *greeting)
{
    lobby *hall = find(key, greeting->word[GREETING_NAME]);
    bool has_room = hall && !hall->is_shut && hall->guest_count < GUESTS_MAX;
    joiner *guest = has_room ? malloc(sizeof *guest) : NULL;
    if (!guest) {
        fd_close(&fd);
        return;
    }
    channel_plan plan = {0, 2 * sizeof(invitation), on_note, dismiss, guest};
    *guest = (joiner){.hall = hall, .line = channel_open(fd, &plan), .heard_at = clock_now()};
    if (!guest->line) {
        free(guest);
        return;
    }
    list_append(&hall->guests, &guest->node);
    if (hall->guest_count++ == 0)
        timer_set(&hall->roll_call, guest->heard_at + hall->peer_timeout / ROLL_CALLS_PER_TIMEOUT);
    if (hall->needs_device && !greeting->word[GREETING_HAS_DEVICE])
        turn_away(guest);
    else
        ask(guest);
}

void lobby_set_shut(lobby *hall, bool is_shut)
{
    hall->is_shut = is_shut;
    list_each_safe (node, &hall->guests) {
        joiner *guest = container_of(node, joiner, node);
        if (is_shut && !guest->host && !guest->is_done)
            dismiss(guest);
    }
}

/* ---- Invitations ---- */

int lobby_count_invited(const lobby *hall, const loop_task *host)
{
    int count = 0;
    list_each (node, &hall->guests) {
        const joiner *guest = container_of(node, joiner, node);
        count += guest->host == host && !guest->is_done;
    }
    return count;
}

int lobby_count_waiting(const lobby *hall)
{
    return lobby_count_invited(hall, NULL);
}

bool lobby_invite(lobby *hall, const invitation *card, loop_task *host)
{
    list_each (node, &hall->guests) {
        joiner *guest = container_of(node, joiner, node);
        if (guest->host || guest->is_done)
            continue;
        guest->host = host;
        channel_send(guest->line, NOTE_INVITATION, card, sizeof *card);
        return true;
    }
    return false;
}

void lobby_conclude(lobby *hall, const loop_task *host, bool are_admitted)
{
    list_each (node, &hall->guests) {
        joiner *guest = container_of(node, joiner, node);
        if (guest->host != host)
            continue;
        guest->host = NULL;
        guest->is_done = are_admitted;
        channel_send(guest->line, are_admitted ? NOTE_ADMITTED : NOTE_CALL_AGAIN, NULL, 0);
    }
}

/* ---- Lifetime ---- */

static bool is_port_trouble(void)
{
    return errno == EADDRINUSE || errno == EACCES;
}

/* False, with errno, for a shortage. */
static bool open_doors(lobby_hold *held, const lobby_plan *plan)
{
    lobby *hall = held->hall;
    if (plan->root_port) {
        held->first_root = root_keep_port(&plan->key, plan->root_port);
        if (held->first_root || !is_port_trouble())
            return held->first_root;
        log_line(LOG_INFO, "no joiner can call at port %d: %s", plan->root_port, strerror(errno));
    }
    if (hall->door || !plan->wants_own_port)
        return true;
    hall->door = root_keep_new(&plan->key, plan->first_port, plan->last_port);
    return hall->door || is_port_trouble();
}

/* NULL, with errno. */
static lobby *find_or_open(const lobby_plan *plan)
{
    uint64_t name = lobby_name_word(plan->name);
    uint64_t mark = 0;
    lobby *hall = find(&plan->key, name);
    if (hall || !digest_random(&mark, sizeof mark) || !(hall = malloc(sizeof *hall)))
        return hall;
    *hall = (lobby){.key = plan->key, .name = name, .mark = mark};
    list_init(&hall->guests);
    timer_init(&hall->roll_call, call_roll);
    list_append(&lobbies, &hall->node);
    return hall;
}

belay_status lobby_enter(const lobby_plan *plan, lobby_hold *held)
{
    lobby *hall = find_or_open(plan);
    if (!hall)
        return refuse_errno("open the lobby for joiners");
    *held = (lobby_hold){.hall = hall};
    hall->holders++;
    hall->is_shut = false;
    hall->peer_timeout = plan->peer_timeout;
    hall->needs_device |= plan->needs_device;
    if (open_doors(held, plan))
        return BELAY_OK;
    belay_status status = refuse_errno("listen for joiners");
    lobby_leave(held);
    return status;
}

void lobby_leave(lobby_hold *held)
{
    lobby *hall = held->hall;
    if (held->first_root)
        root_let_go(held->first_root);
    *held = (lobby_hold){0};
    if (!hall || --hall->holders > 0)
        return;
    list_each_safe (node, &hall->guests)
        dismiss(container_of(node, joiner, node));
    timer_cancel(&hall->roll_call);
    list_remove(&hall->node);
    if (hall->door)
        root_let_go(hall->door);
    free(hall);
}

uint64_t lobby_sign(const lobby_hold *held)
{
    const root *door = held->first_root ? held->first_root : held->hall->door;
    return held->hall->mark << 16 | (door ? root_port(door) : 0);
}
