#include "sim/agreement/group.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "member/ballot.h"

/* As in the library. */
#define PAUSE_COUNTED (CLOCK_TICK + CLOCK_SLACK)
#define GOODBYE_PATIENCE (500 * MILLISECOND)

void group_trace(const group *self, const char *format, ...)
{
    if (!self->plan.traces)
        return;
    printf("%10.3f ms  ", (double)(self->time->now - SECOND) / MILLISECOND);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

static nanos own_time(const player *self)
{
    return self->group->time->now - self->skipped;
}

static bool is_busy(const player *self)
{
    return self->stage < PLAYER_DONE && !self->paused_at;
}

static void set_stage(player *self, player_stage stage)
{
    self->group->busy -= is_busy(self);
    self->stage = stage;
    self->group->busy += is_busy(self);
}

/* ---- The ports ---- */

static void send_note(void *arg, int peer, const note *sent)
{
    player *self = arg;
    self->notes_sent += sent->kind != NOTE_BEAT;
    mesh_send(self->group->mesh, self->roster.rank, peer, NEWS_NOTE, sent, note_bytes(sent->kind));
}

static void watch(void *arg, int peer, bool is_wanted)
{
    const player *self = arg;
    mesh_watch(self->group->mesh, self->roster.rank, peer, is_wanted);
}

static void ignore_goodbye(void *arg, int rank)
{
    (void)arg;
    (void)rank;
}

static void send_message(void *arg, int peer, const void *sent, size_t bytes)
{
    player *self = arg;
    group *all = self->group;
    self->messages_sent++;
    self->bytes_sent += (long)bytes;
    mesh_send(all->mesh, self->roster.rank, peer, NEWS_MESSAGE, sent, bytes);
    if (all->fuse > 0 && --all->fuse == 0) {
        all->last_sender = self->roster.rank;
        agenda_add(all->time, 0, all->on_fuse, all->fuse_arg);
    }
}

static void disown(void *arg, int peer)
{
    const player *self = arg;
    mesh_disown(self->group->mesh, self->roster.rank, peer);
}

static void leave(void *arg)
{
    player *self = arg;
    group_trace(self->group, "%d quits", self->roster.rank);
    auditor_note_departure(&self->group->auditor, self->roster.rank);
    mesh_end_pledges(self->group->mesh, self->roster.rank);
}

/* ---- The application ---- */

static void think(player *self)
{
    const group *all = self->group;
    set_stage(self, PLAYER_THINKING);
    self->acts_at = own_time(self) + agenda_span(all->time, all->plan.think) + self->lateness;
    self->lateness = 0;
}

static void call(player *self, nanos now)
{
    group *all = self->group;
    motion_topic topic = all->plan.topics[self->calls_ended_ok];
    bool regroups = topic == TOPIC_SHRINK || topic == TOPIC_GROW;
    belay_unique_id id = {{0}};
    uint64_t random = agenda_bits(all->time);
    memcpy(id.bytes, &random, sizeof random);
    self->deadline = now + all->plan.call_timeout;
    agreement_call made = {
        .topic = topic,
        .flags = ~((uint64_t)1 << random % 64),
        .has_failed = self->blames >= 0,
        .max_new = topic == TOPIC_GROW ? 1 + (uint32_t)agenda_pick(all->time, 8) : 0,
        .joiners = (uint16_t)(agenda_one_in(all->time, 4) ? 1 + agenda_pick(all->time, 2) : 0),
        .id = regroups ? &id : NULL,
        .exclude = &self->excludes,
        .exclude_count = regroups && self->excludes >= 0,
        .patience = agreement_patience(now, self->deadline),
        .deadline = self->deadline};
    group_trace(all, "%d makes call %d", self->roster.rank, self->calls_ended_ok);
    auditor_note_call(&all->auditor, self->roster.rank, self->calls_ended_ok, &made);
    set_stage(self, PLAYER_CALLING);
    agreement_start(self->agreement, &made);
}

static void destroy(player *self, nanos now)
{
    group_trace(self->group, "%d destroys", self->roster.rank);
    set_stage(self, PLAYER_LEAVING);
    self->acts_at = now + GOODBYE_PATIENCE;
    agreement_quit(self->agreement, BELAY_ERR_ABORTED);
    detector_leave(&self->detector, now);
}

static void end_call(player *self, belay_status outcome)
{
    group *all = self->group;
    int rank = self->roster.rank;
    group_trace(all, "%d ends call %d: %s", rank, self->calls_ended_ok, belay_status_name(outcome));
    self->last_outcome = outcome;
    self->ended_at = all->time->now;
    if (outcome == BELAY_OK)
        auditor_note_decision(&all->auditor, rank, self->calls_ended_ok++,
                              agreement_decision(self->agreement));
    think(self);
    if (outcome != BELAY_OK || self->calls_ended_ok == all->plan.call_count)
        set_stage(self, PLAYER_DONE);
    if (self->stage == PLAYER_DONE && all->plan.lingers)
        self->acts_at = NANOS_NEVER;
}

/* True if it has done something. */
static bool act(player *self, nanos now)
{
    if (self->stage == PLAYER_CALLING) {
        belay_status outcome = agreement_outcome(self->agreement);
        if (now > self->deadline + PAUSE_COUNTED)
            auditor_object(&self->group->auditor, "a token outlives its deadline at rank %d",
                           self->roster.rank);
        if (outcome != BELAY_IN_PROGRESS)
            end_call(self, outcome);
        return outcome != BELAY_IN_PROGRESS;
    }

    bool has_left = self->stage == PLAYER_LEAVING && detector_has_left(&self->detector);
    if (now < self->acts_at && !has_left)
        return false;
    if (self->stage == PLAYER_THINKING) {
        call(self, now);
    } else if (self->stage == PLAYER_DONE) {
        destroy(self, now);
    } else {
        set_stage(self, PLAYER_GONE);
        mesh_close(self->group->mesh, self->roster.rank);
    }
    return true;
}

/* ---- The control loop ---- */

static void on_timer(void *arg);

static void note_verdict(player *self, nanos now)
{
    const note *verdict = detector_verdict(&self->detector, now);
    if (!verdict || self->blames >= 0 || self->stage >= PLAYER_LEAVING)
        return;
    self->blames = verdict->rank;
    self->blames_at = self->group->time->now;
    group_trace(self->group, "%d says: %s", self->roster.rank, verdict->verdict.message);
}

static void tick(player *self)
{
    nanos now = own_time(self);
    nanos next;
    do {
        if (self->stage == PLAYER_GONE || self->paused_at)
            return;
        next = nanos_min(detector_tick(&self->detector, now), now + CLOCK_TICK);
        next = nanos_min(next, agreement_tick(self->agreement, now));
        note_verdict(self, now);
    } while (act(self, now));

    if (self->stage != PLAYER_CALLING)
        next = nanos_min(next, self->acts_at);
    nanos delay = nanos_max(next - now, MICROSECOND);
    agenda *time = self->group->time;
    if (self->timer_at <= time->now || time->now + delay < self->timer_at) {
        self->timer_at = time->now + delay;
        agenda_add(time, delay, on_timer, self);
    }
}

static void on_timer(void *arg)
{
    player *self = arg;
    if (self->timer_at == self->group->time->now)
        tick(self);
}

static void on_wake(void *arg)
{
    player *self = arg;
    self->is_woken = false;
    tick(self);
}

/* A little later, so that inputs come in batches. */
static void wake(player *self)
{
    const group *all = self->group;
    if (!self->is_woken)
        agenda_add(all->time, agenda_span(all->time, all->plan.mesh.jitter / 4), on_wake, self);
    self->is_woken = true;
}

static void trace_news(const group *all, int rank, int from, news_kind kind, const message *heard)
{
    static const char *const news[] = {"", "", "connection", "gone", "proof", "disowned"};
    static const char *const kinds[MESSAGE_KINDS] = {
        "view", "report", "proposal", "acceptance", "decision", "resignation", "dissolution"};
    if (kind == NEWS_MESSAGE)
        group_trace(all, "%d < %d: %s, call %d, out %#llx, moods %u, hurries %d", rank, from,
                    kinds[heard->kind], (int)heard->instance, (unsigned long long)heard->view[0],
                    heard->moods, (int)heard->hurries);
    else if (kind != NEWS_NOTE)
        group_trace(all, "%d < %d: %s", rank, from, news[kind]);
}

static void deliver(void *arg, int rank, int from, news_kind kind, const void *data, size_t bytes)
{
    group *all = arg;
    player *self = &all->players[rank];
    nanos now = own_time(self);
    if (all->plan.traces)
        trace_news(all, rank, from, kind, data);
    if (kind == NEWS_NOTE) {
        note heard;
        memcpy(&heard, data, bytes);
        detector_receive(&self->detector, from, &heard, now);
    } else if (kind == NEWS_MESSAGE) {
        if (!agreement_receive(self->agreement, from, data, bytes, now))
            auditor_object(&all->auditor, "rank %d finds a message of %d's garbled", rank, from);
    } else if (kind == NEWS_CONNECTED) {
        detector_note_connection(&self->detector, from, now);
        agreement_note_connection(self->agreement, from);
    } else if (kind == NEWS_GONE) {
        detector_note_gone(&self->detector, from, now);
    } else if (kind == NEWS_PROOF) {
        agreement_note_proof(self->agreement, from);
    } else {
        agreement_note_disowned(self->agreement);
    }
    wake(self);
}

/* ---- The group ---- */

static void add_player(group *all, int rank)
{
    player *self = &all->players[rank];
    *self = (player){.group = all,
                     .roster = {.rank = rank, .size = all->plan.size, .cards = all->cards},
                     .blames = -1,
                     .excludes = -1,
                     .acts_at = NANOS_NEVER};
    detector_port to_mesh = {
        .send = send_note, .watch = watch, .left = ignore_goodbye, .arg = self};
    agreement_port port = {.send = send_message, .disown = disown, .leave = leave, .arg = self};
    if (!detector_init(&self->detector, &self->roster, &to_mesh, all->time->now))
        abort();
    self->agreement = agreement_new(&self->detector.gossip, &port, true);
    if (!self->agreement)
        abort();
    wake(self);
}

group *group_new(agenda *time, const group_plan *plan)
{
    group *self = sim_allocate(1, sizeof *self);
    *self = (group){.plan = *plan,
                    .time = time,
                    .cards = sim_allocate((size_t)plan->size, sizeof(rank_card)),
                    .players = sim_allocate((size_t)plan->size, sizeof(player)),
                    .busy = plan->size};
    self->plan.mesh.deliver = deliver;
    self->plan.mesh.arg = self;
    self->mesh = mesh_new(time, plan->size, &self->plan.mesh);
    auditor_init(&self->auditor, plan->size);
    for (int rank = 0; rank < plan->size; rank++)
        self->cards[rank] = (rank_card){.host = "sim", .peer_timeout = PEER_TIMEOUT};
    for (int rank = 0; rank < plan->size; rank++)
        add_player(self, rank);

    for (int rank = 0; rank < plan->size; rank++)
        while (!detector_is_connected(&self->players[rank].detector))
            agenda_run_next(time);
    return self;
}

void group_free(group *self)
{
    for (int rank = 0; rank < self->plan.size; rank++) {
        agreement_free(self->players[rank].agreement);
        detector_free(&self->players[rank].detector);
    }
    auditor_free(&self->auditor);
    mesh_free(self->mesh);
    free(self->players);
    free(self->cards);
    free(self);
}

void group_start(group *self)
{
    for (int rank = 0; rank < self->plan.size; rank++) {
        if (self->players[rank].stage == PLAYER_THINKING)
            think(&self->players[rank]);
        wake(&self->players[rank]);
    }
}

static bool end_player(group *self, int rank)
{
    player *victim = &self->players[rank];
    if (victim->stage == PLAYER_GONE)
        return false;
    set_stage(victim, PLAYER_GONE);
    return true;
}

void group_kill(group *self, int rank)
{
    if (!end_player(self, rank))
        return;
    auditor_note_departure(&self->auditor, rank);
    mesh_crash(self->mesh, rank);
}

void group_vanish(group *self, int rank)
{
    if (end_player(self, rank))
        mesh_vanish(self->mesh, rank);
}

void group_pause(group *self, int rank, bool is_paused)
{
    player *victim = &self->players[rank];
    if (victim->stage == PLAYER_GONE || is_paused == (victim->paused_at != 0))
        return;

    nanos skipped = is_paused ? 0 : self->time->now - victim->paused_at - PAUSE_COUNTED;
    if (skipped > 0) {
        victim->skipped += skipped;
        detector_note_pause(&victim->detector, skipped, own_time(victim));
    }
    self->busy -= is_busy(victim);
    victim->paused_at = is_paused ? self->time->now : 0;
    self->busy += is_busy(victim);
    mesh_pause(self->mesh, rank, is_paused);
    tick(victim);
}

void group_leave(group *self, int rank)
{
    player *leaver = &self->players[rank];
    if (leaver->stage >= PLAYER_LEAVING || leaver->paused_at)
        return;
    destroy(leaver, own_time(leaver));
    wake(leaver);
}

void group_delay_call(group *self, int rank, nanos delay)
{
    player *late = &self->players[rank];
    if (late->stage == PLAYER_THINKING)
        late->acts_at += delay;
    else
        late->lateness = delay;
}
