#include "inspect/asking.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "inspect/answer.h"
#include "transport/sockets.h"
#include "util/array.h"
#include "util/fd.h"
#include "util/refusal.h"

/* A rail may be down, so each address has only this long before the next is tried beside it. */
#define HEAD_START (40 * MILLISECOND)
#define READ_BYTES 65536
#define TARGETS_MAX 65536

typedef enum target_state {
    UNCALLED, /* or its process is being called at another door */
    CALLING,
    ANSWERED,
    CLOSED,
    MUTE
} target_state;

/* One rank of one communicator. */
typedef struct target {
    member_record at;
    secret_key key;
    bool has_key;
    target_state state;
    int next_address;
    int calls;     /* that are under way */
    bool is_open;  /* one was not refused */
    bool is_heard; /* one has passed the handshake, so the others are spared */
    nanos next_call_at;
} target;

typedef struct call {
    size_t target;
    int fd; /* -1 once it is over */
    handshake shake;
    char *bytes;
    size_t size;
    size_t room;
} call;

typedef struct asking {
    report_pile *pile;
    size_t ops_wanted;
    bool is_short_of_memory;
    target *targets;
    size_t target_count;
    call *calls;
    size_t call_count;
} asking;

/* ---- Whom to call ---- */

static target *find_target(asking *self, const board_address *door)
{
    for (size_t i = 0; i < self->target_count; i++)
        if (doors_contain(&self->targets[i].at.door, 1, door))
            return &self->targets[i];
    return NULL;
}

/* Only a door that has answered may come without a key. */
static void add_target(asking *self, const member_record *at, const secret_key *key,
                       target_state state)
{
    target *known = find_target(self, &at->door);
    if (known && state == ANSWERED)
        known->state = ANSWERED;
    if (known || !at->door.port || self->target_count == TARGETS_MAX)
        return;
    target fresh = {.at = *at, .has_key = key, .state = state};
    if (key)
        fresh.key = *key;
    self->is_short_of_memory |= !array_append(self->targets, self->target_count, &fresh);
}

static void add_members(asking *self, const comm_report *comm, const secret_key *key,
                        bool is_reporter_near)
{
    for (size_t rank = 0; rank < comm->member_count; rank++) {
        member_record at = comm->members[rank];
        at.is_near = at.is_near && is_reporter_near;
        if (!(comm->is.left >> rank & 1))
            add_target(self, &at, key, UNCALLED);
    }
}

static member_record reporter_of(const report *from, const comm_report *comm)
{
    member_record at = {.pid = from->process.pid, .door = comm->is.door, .is_near = true};
    memcpy(at.host, comm->is.host, sizeof at.host);
    return at;
}

static void learn_from_cards(asking *self)
{
    const report_pile *cards = self->pile;
    for (const report *card = cards->reports; card < cards->reports + cards->count; card++) {
        member_record at = reporter_of(card, card->comms);
        add_target(self, &at, &card->comms->key, card->is_stopped ? MUTE : UNCALLED);
    }
    /* Only its answer can say whether the job has got over a failure, and left the dead behind. */
    for (const report *card = cards->reports; card < cards->reports + cards->count; card++)
        if (card->is_stopped || !card->comms->is.failed_at)
            add_members(self, card->comms, &card->comms->key, true);
}

static void learn_from_answer(asking *self, const report *answer, const target *asked)
{
    const comm_report *end = answer->comms + answer->comm_count;
    for (const comm_report *comm = answer->comms; comm < end; comm++) {
        const target *known = find_target(self, &comm->is.door);
        bool has_key = comm->is.shares_key || (known && known->has_key);
        secret_key key = comm->is.shares_key || !known ? asked->key : known->key;
        member_record at = reporter_of(answer, comm);
        add_target(self, &at, has_key ? &key : NULL, ANSWERED);
        if (has_key && !(comm->is.failed_at && report_has_moved_on(answer, comm->is.failed_at)))
            add_members(self, comm, &key, asked->at.is_near);
    }
}

/* One answer covers all the communicators of a process. If this is wrong, as it can be for
 * containers, the other door is called once the first has answered. */
static bool is_being_called(const asking *self, const member_record *at)
{
    for (const target *other = self->targets; other < self->targets + self->target_count; other++)
        if (other->state == CALLING && other->at.pid == at->pid &&
            strcmp(other->at.host, at->host) == 0)
            return true;
    return false;
}

/* ---- One call ---- */

static bool has_next_address(const target *whom)
{
    if (whom->is_heard)
        return false;
    if (whom->at.is_near)
        return whom->next_address == 0;
    return whom->next_address < MEMBER_ADDRESSES_MAX &&
           whom->at.addresses[whom->next_address].version;
}

static void end_call(asking *self, call *line, int error)
{
    target *whom = &self->targets[line->target];
    fd_close(&line->fd);
    free(line->bytes);
    line->bytes = NULL;
    whom->calls--;
    /* EACCES: the port is another listener's. */
    whom->is_open |= error != ECONNREFUSED && error != EACCES;
    whom->next_call_at = 0;
}

static void start_call(asking *self, size_t index, nanos now)
{
    target *whom = &self->targets[index];
    call_route route = {.board = whom->at.door};
    if (!whom->at.is_near)
        route.to = whom->at.addresses[whom->next_address];
    whom->next_address++;
    whom->next_call_at = now + HEAD_START;
    whom->calls++;

    uint8_t challenge[NONCE_BYTES];
    call_greeting greeting = {CALL_STATUS, -1, .word[GREETING_OPS] = self->ops_wanted};
    call line = {.target = index, .fd = -1};
    if (digest_random(challenge, sizeof challenge)) {
        handshake_start(&line.shake, &whom->key, route.board.nonce, challenge, &greeting);
        line.fd = socket_connect(&route);
    }
    if (line.fd < 0 || !array_append(self->calls, self->call_count, &line))
        end_call(self, &line, errno);
}

/* 0 at the end of the stream, or an errno. */
static int receive(call *line)
{
    for (;;) {
        if (line->size == line->room) {
            size_t room = line->room ? 2 * line->room : READ_BYTES;
            char *larger = room <= REPORT_BYTES_MAX ? realloc(line->bytes, room) : NULL;
            if (!larger)
                return ENOMEM;
            line->bytes = larger;
            line->room = room;
        }
        ssize_t got = recv(line->fd, line->bytes + line->size, line->room - line->size, 0);
        if (got <= 0)
            return got < 0 ? errno : 0;
        line->size += (size_t)got;
    }
}

static void take_answer(asking *self, const call *line)
{
    report answer;
    if (report_read(line->bytes, line->size, SOURCE_ANSWER, &answer) != BELAY_OK)
        return;
    if (!answer.is_whole) {
        report_free(&answer);
        return;
    }
    self->targets[line->target].state = ANSWERED;
    target asked = self->targets[line->target];
    learn_from_answer(self, &answer, &asked);
    self->is_short_of_memory |= !pile_add(self->pile, &answer);
}

static void serve(asking *self, call *line)
{
    int error = socket_shake(line->fd, &line->shake);
    if (!error) {
        self->targets[line->target].is_heard = true;
        error = receive(line);
    }
    if (!error && self->targets[line->target].state == CALLING)
        take_answer(self, line);
    if (error != EAGAIN)
        end_call(self, line, error);
}

/* ---- All of them ---- */

/* Says when it next has a call to start; 0 if there is nothing left to wait for. */
static nanos start_calls(asking *self, nanos now)
{
    nanos next = 0;
    for (size_t i = 0; i < self->target_count; i++) {
        target *whom = &self->targets[i];
        if (whom->state == UNCALLED && !is_being_called(self, &whom->at)) {
            whom->state = CALLING;
            whom->at.is_near = whom->at.is_near || socket_reaches_beacon(whom->at.door.nonce) > 0;
        }
        if (whom->state != CALLING)
            continue;
        while (has_next_address(whom) && now >= whom->next_call_at)
            start_call(self, i, now);
        nanos due = has_next_address(whom) ? whom->next_call_at : NANOS_NEVER;
        if (!whom->calls) {
            whom->state = whom->is_open || !whom->next_address ? MUTE : CLOSED;
            due = now; /* for the other doors of its process */
        }
        next = next ? nanos_min(next, due) : due;
    }
    return next;
}

static void await_calls(asking *self, nanos wait)
{
    size_t count = 0;
    for (call *line = self->calls; line < self->calls + self->call_count; line++) {
        if (line->fd >= 0 && self->targets[line->target].state != CALLING)
            end_call(self, line, 0);
        if (line->fd >= 0)
            self->calls[count++] = *line;
    }
    self->call_count = count;

    struct pollfd *fds = calloc(count + 1, sizeof *fds);
    self->is_short_of_memory |= !fds;
    for (size_t i = 0; fds && i < count; i++)
        fds[i] = (struct pollfd){.fd = self->calls[i].fd,
                                 .events = self->calls[i].shake.has_out ? POLLOUT : POLLIN};
    int milliseconds = (int)((nanos_max(wait, 0) + MILLISECOND - 1) / MILLISECOND);
    if (fds && poll(fds, count, milliseconds) > 0)
        for (size_t i = 0; i < count; i++)
            if (fds[i].revents)
                serve(self, &self->calls[i]);
    free(fds);
}

static void list_the_rest(asking *self)
{
    report_pile *pile = self->pile;
    for (const target *whom = self->targets; whom < self->targets + self->target_count; whom++) {
        const board_address *door = &whom->at.door;
        if (whom->state == CLOSED)
            self->is_short_of_memory |= !array_append(pile->closed_doors, pile->closed_count, door);
        else if (whom->state != ANSWERED)
            self->is_short_of_memory |= !array_append(pile->mute_doors, pile->mute_count, door);
    }
}

belay_status ask_job(report_pile *pile, size_t ops_wanted, nanos deadline)
{
    asking self = {.pile = pile, .ops_wanted = ops_wanted};
    learn_from_cards(&self);
    for (nanos now = clock_raw(); now < deadline && !self.is_short_of_memory; now = clock_raw()) {
        nanos next = start_calls(&self, now);
        if (!next)
            break;
        await_calls(&self, nanos_min(next, deadline) - clock_raw());
    }

    for (size_t i = 0; i < self.call_count; i++)
        if (self.calls[i].fd >= 0)
            end_call(&self, &self.calls[i], ETIMEDOUT);
    list_the_rest(&self);
    free(self.calls);
    free(self.targets);
    return self.is_short_of_memory ? refuse(BELAY_ERR_NO_MEMORY, "no memory for the answers")
                                   : BELAY_OK;
}
