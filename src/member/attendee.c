#include "member/attendee.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "member/approach.h"
#include "member/channel.h"
#include "member/timer.h"

/* How long before its deadline a rank asks who is missing. It then fails on time, by itself, even
 * if the root hangs. */
#define QUERY_LEAD (500 * MILLISECOND)

#define PLACE_KEPT (50 * MILLISECOND)

typedef enum attendee_state {
    CALLING,
    CONNECTED, /* and waiting for this rank's earlier creates to take their seats */
    JOINING,
    SEATED,
    LINGERING, /* its root is still telling others of the failure */
    ENDED
} attendee_state;

struct attendee {
    rendezvous_plan plan;
    attendee_result_fn fn;
    void *arg;
    list_node node;
    abort_part part;
    timer step;
    attendee_state state;
    approach *way; /* NULL in a group of one */
    channel *line;
    int root_rank;
    bool is_served_by_a_rank; /* of this create, on the present connection */
    nanos leave_at;
    loop_task *closed;

    bool has_offer;
    bool is_last;
    size_t offer_bytes;
    char offer[OFFER_BYTES_MAX];

    /* On the present connection. */
    struct {
        bool offer;
        bool query;
        bool failure;
        bool census; /* and not answered */
    } sent;
    bool has_census;
    attendance census;
    bool has_attendance;
    attendance seen;
};

static list_node attendees = LIST_EMPTY(attendees);
static uint64_t process_token;
static nanos no_joins_until;

static void forget_in_child(void)
{
    list_init(&attendees);
    process_token = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* ---- Order among the creates of one rank on one root ---- */

static bool shares_queue(const attendee *a, const attendee *b)
{
    return a != b && a->plan.rank == b->plan.rank && !a->plan.point.has_id &&
           strcmp(a->plan.point.root, b->plan.point.root) == 0;
}

void attendee_keep_place(void)
{
    no_joins_until = clock_now() + PLACE_KEPT;
}

static bool is_next_in_line(const attendee *self)
{
    list_each (node, &attendees) {
        const attendee *other = container_of(node, attendee, node);
        if (shares_queue(self, other) && other->plan.turn < self->plan.turn &&
            other->state < SEATED)
            return false;
    }
    return true;
}

static void enter(attendee *self, attendee_state state)
{
    self->state = state;
    timer_poke(&self->step);
    list_each (node, &attendees) {
        attendee *other = container_of(node, attendee, node);
        if (other->state == CONNECTED && shares_queue(self, other))
            timer_poke(&other->step);
    }
}

static void hang_up(attendee *self)
{
    channel_close(self->line);
    self->line = NULL;
    memset(&self->sent, 0, sizeof self->sent);
    self->is_served_by_a_rank = false;
    self->has_attendance = false;
    self->has_census = false;
}

static void end(attendee *self)
{
    hang_up(self);
    approach_free(self->way);
    self->way = NULL;
    enter(self, ENDED);
}

/* ---- Speaking ---- */

static void send_join(attendee *self)
{
    if (!process_token && !digest_random(&process_token, sizeof process_token))
        process_token = (uint64_t)clock_raw();
    join_note join = {.process = process_token,
                      .rank = self->plan.rank,
                      .size = self->plan.size,
                      .pid = getpid(),
                      .serves_root = approach_own_root(self->way) != NULL};
    if (self->plan.host[0])
        snprintf(join.host, sizeof join.host, "%s", self->plan.host);
    else
        (void)gethostname(join.host, sizeof join.host - 1);
    channel_send(self->line, NOTE_JOIN, &join, sizeof join);
    self->state = JOINING;
}

static bool is_at_root(const attendee *self)
{
    return self->state == JOINING || self->state == SEATED;
}

static void send_failure(attendee *self, const failure_note *failure)
{
    if (!is_at_root(self) || self->sent.failure)
        return;
    channel_send(self->line, NOTE_FAILURE, failure, sizeof *failure);
    self->sent.failure = true;
    if (approach_own_root(self->way))
        root_catch_up(approach_own_root(self->way));
}

/* ---- Listening ---- */

static void take_result(attendee *self, const void *offers)
{
    if (abort_is_halted(self->plan.scope) || self->closed) {
        if (self->is_last)
            end(self);
        return;
    }
    bool is_last = self->is_last;
    self->has_offer = false;
    self->sent.offer = false;
    self->fn(self->arg, offers);
    if (is_last)
        end(self);
}

static void take_failure(attendee *self, const failure_note *failure)
{
    abort_fail(self->plan.scope, failure->cause, failure->rank, "%s", failure->message);
    if (approach_own_root(self->way))
        enter(self, LINGERING);
    else
        end(self);
}

static void call_again(attendee *self)
{
    hang_up(self);
    approach_again(self->way);
    enter(self, CALLING);
}

static void on_broken(void *arg)
{
    attendee *self = arg;
    /* The port may have been that of an earlier job, which kept it for joiners. */
    if (self->state < SEATED || (!self->plan.point.has_id && !self->is_served_by_a_rank)) {
        call_again(self);
        return;
    }
    if (self->root_rank >= 0)
        abort_fail(self->plan.scope, BELAY_ERR_PEER_DEAD, self->root_rank,
                   "rank %d, which served the root, died during create", self->root_rank);
    else
        abort_fail(self->plan.scope, BELAY_ERR_PEER_DEAD, -1,
                   "the process that made the unique id died during create");
    end(self);
}

static void on_note(void *arg, note_kind kind, const void *data, size_t bytes)
{
    attendee *self = arg;
    failure_note failure;
    int32_t root_rank = -1;
    if (kind == NOTE_SEATED && bytes == sizeof root_rank && is_at_root(self)) {
        memcpy(&root_rank, data, bytes);
        self->is_served_by_a_rank = root_rank >= 0 && root_rank < self->plan.size;
        if (self->is_served_by_a_rank)
            self->root_rank = root_rank;
        enter(self, SEATED);
    } else if (kind == NOTE_RESULT && self->sent.offer &&
               bytes == (size_t)self->plan.size * self->offer_bytes) {
        take_result(self, data);
    } else if (kind == NOTE_FAILURE && note_read_failure(data, bytes, &failure)) {
        take_failure(self, &failure);
    } else if (kind == NOTE_ATTENDANCE && bytes == sizeof self->seen) {
        memcpy(&self->seen, data, bytes);
        self->has_attendance = true;
    } else if (kind == NOTE_CENSUS && bytes == sizeof self->census) {
        memcpy(&self->census, data, bytes);
        self->has_census = true;
        self->sent.census = false;
    } else if (kind == NOTE_ROLL_CALL) {
        channel_send(self->line, NOTE_HERE, NULL, 0);
    } else if (kind == NOTE_CALL_AGAIN) {
        call_again(self);
    } else {
        if (kind != NOTE_ADJOURNED || self->state != LINGERING)
            abort_fail(self->plan.scope, BELAY_ERR_INTERNAL, self->root_rank,
                       "the root sent rank %d a message that makes no sense", self->plan.rank);
        end(self);
    }
}

static void on_reached(void *arg, int fd)
{
    attendee *self = arg;
    if (fd < 0) {
        end(self);
        return;
    }
    channel_plan plan = {(size_t)self->plan.size * OFFER_BYTES_MAX, OFFER_BYTES_MAX, on_note,
                         on_broken, self};
    self->line = channel_open(fd, &plan);
    if (self->line)
        enter(self, CONNECTED);
    else
        call_again(self);
}

/* ---- Time ---- */

static int explain_timeout(const attendee *self, char *text, size_t capacity)
{
    if (!self->way) {
        snprintf(text, capacity, "rank 0 did not finish setting up");
        return 0;
    }
    if (self->has_attendance)
        return attendance_explain(&self->seen, self->plan.rank, text, capacity);
    if (self->state == CALLING)
        approach_explain(self->way, text, capacity);
    else if (self->root_rank >= 0)
        snprintf(text, capacity, "rank %d, which serves the root, stopped answering",
                 self->root_rank);
    else
        snprintf(text, capacity, "the process that made the unique id stopped answering");
    return self->root_rank;
}

static void time_out(attendee *self)
{
    char reason[FAILURE_MESSAGE_MAX];
    failure_note failure = {.cause = BELAY_ERR_TIMEOUT};
    failure.rank = explain_timeout(self, reason, sizeof reason);
    snprintf(failure.message, sizeof failure.message, "create timed out after %s: %s",
             clock_describe(self->plan.timeout).text, reason);
    /* The others first: this process may exit the moment that its token ends, and must not be
     * taken for the cause. */
    send_failure(self, &failure);
    abort_fail(self->plan.scope, failure.cause, failure.rank, "%s", failure.message);
}

/* Each of these two returns when it must run again. */
static nanos keep_going(attendee *self, nanos now)
{
    const rendezvous_plan *plan = &self->plan;
    nanos query_at = plan->deadline - nanos_min(QUERY_LEAD, plan->timeout / 2);
    if (!self->way && self->has_offer) {
        take_result(self, self->offer);
        return now;
    }
    if (is_at_root(self) && self->has_offer && !self->sent.offer) {
        channel_send(self->line, self->is_last ? NOTE_LAST_OFFER : NOTE_OFFER, self->offer,
                     self->offer_bytes);
        self->sent.offer = true;
    }
    if (is_at_root(self) && now >= query_at && !self->sent.query) {
        channel_send(self->line, NOTE_QUERY, NULL, 0);
        self->sent.query = true;
    }
    if (now < plan->deadline)
        return now < query_at ? query_at : plan->deadline;

    if (self->way && approach_own_root(self->way))
        root_catch_up(approach_own_root(self->way));
    if (!self->line || !channel_poll(self->line))
        time_out(self);
    return now;
}

static nanos go_down(attendee *self, nanos now)
{
    const belay_failure *cause = abort_failure(self->plan.scope);
    failure_note failure = {cause ? cause->cause : BELAY_ERR_ABORTED,
                            cause ? cause->rank : self->plan.rank, ""};
    if (cause)
        snprintf(failure.message, sizeof failure.message, "%s", cause->message);
    else
        snprintf(failure.message, sizeof failure.message, "rank %d left during create",
                 self->plan.rank);
    send_failure(self, &failure);

    /* After a timeout the root is as likely as not the cause, so nobody waits to hear from it. */
    bool waits = self->way && (failure.cause != BELAY_ERR_TIMEOUT || approach_own_root(self->way));
    self->leave_at = nanos_min(self->leave_at, now + FAILURE_LINGER);
    if (!waits || now >= self->leave_at)
        end(self);
    return self->leave_at;
}

static void step(loop_task *task)
{
    attendee *self = container_of(task, attendee, step.task);
    nanos now = clock_now();
    if (self->state == CONNECTED && now >= no_joins_until && is_next_in_line(self))
        send_join(self);
    if (self->state != ENDED) {
        bool is_over = abort_is_halted(self->plan.scope) || self->closed;
        nanos next = is_over ? go_down(self, now) : keep_going(self, now);
        timer_set(&self->step, now < no_joins_until ? nanos_min(next, no_joins_until) : next);
    }
    if (self->state != ENDED)
        return;

    abort_remove(self->plan.scope, &self->part);
    timer_cancel(&self->step);
    if (self->closed) {
        loop_call(LOOP_CONTROL, self->closed);
        list_remove(&self->node);
        free(self);
    }
}

static void halt(abort_part *part, const belay_failure *failure)
{
    (void)failure;
    timer_poke(&container_of(part, attendee, part)->step);
}

attendee *attendee_open(const rendezvous_plan *plan, attendee_result_fn fn, void *arg)
{
    attendee *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (attendee){.plan = *plan,
                       .fn = fn,
                       .arg = arg,
                       .part.halt = halt,
                       .root_rank = plan->point.has_id && !plan->point.is_id_of_rank_0 ? -1 : 0,
                       .leave_at = NANOS_NEVER};
    /* Even a group of one goes to the root of its id, which would otherwise wait for ever. */
    if (plan->size > 1 || plan->point.has_id) {
        self->way = approach_start(&self->plan, on_reached, self);
        if (!self->way) {
            free(self);
            return NULL;
        }
    }
    timer_init(&self->step, step);
    list_append(&attendees, &self->node);
    abort_add(plan->scope, &self->part);
    timer_poke(&self->step);
    return self;
}

void attendee_offer(attendee *self, const void *data, size_t bytes, bool is_last)
{
    memcpy(self->offer, data, bytes);
    self->offer_bytes = bytes;
    self->is_last = is_last;
    self->has_offer = true;
    timer_poke(&self->step);
}

void attendee_ask_census(attendee *self)
{
    if (self->state != SEATED)
        return;
    /* A root that still owes the last answer has stopped. */
    if (self->sent.census)
        self->has_census = false;
    else
        channel_send(self->line, NOTE_CENSUS, NULL, 0);
    self->sent.census = true;
}

bool attendee_explain(const attendee *self, rank_set *awaited, char *text, size_t capacity)
{
    if (self->has_census) {
        attendance_explain(&self->census, self->plan.rank, text, capacity);
        *awaited = self->census.absent ? self->census.absent : self->census.behind;
    } else {
        int blamed = self->state == ENDED ? -1 : explain_timeout(self, text, capacity);
        *awaited = blamed < 0 ? 0 : rank_set_of(blamed);
    }
    return self->has_census;
}

void attendee_close(attendee *self, nanos patience, loop_task *done)
{
    self->closed = done;
    self->leave_at = nanos_min(self->leave_at, clock_now() + patience);
    timer_poke(&self->step);
}
