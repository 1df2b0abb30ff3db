#include "chaos_conductor.h"

#include "chaos_report.h"
#include "cli.h"

#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The feed's lines carry their own times, so reading them in batches costs no precision. */
#define FEED_EVERY 0.01

typedef struct conductor {
    const rehearsal *plan;
    pid_t launcher;
    saboteur hands;
    timeline history;
    rehearsal_outcome outcome;
    double give_up;
    uint64_t started;
    double started_at[SABOTEUR_RANKS_MAX]; /* 0 but for a replacement */
    uint64_t killed;
    bool has_any_ended;
    bool has_ended;
    size_t held;
    char lines[1 << 16];
} conductor;

static void read_feed(conductor *self)
{
    for (size_t room; (room = sizeof self->lines - self->held);) {
        ssize_t got = read(self->plan->feed, self->lines + self->held, room);
        if (got <= 0)
            return;
        char *line = self->lines;
        char *end = line + self->held + got;
        for (char *stop; (stop = memchr(line, '\n', (size_t)(end - line))); line = stop + 1) {
            *stop = '\0';
            timeline_read(&self->history, line);
        }
        self->held = (size_t)(end - line) % sizeof self->lines;
        memmove(self->lines, line, self->held);
        if ((size_t)got < room)
            return;
    }
}

static void note_end(conductor *self, int rank, int status)
{
    uint64_t bit = UINT64_C(1) << rank;
    bool was_killed = self->killed & bit && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    self->has_any_ended = true;
    self->hands.groups[rank] = 0;
    self->hands.stopped &= ~bit;
    self->killed &= ~bit;
    if (status == 0) {
        self->outcome.succeeded |= bit;
    } else if (!was_killed) {
        self->outcome.failed |= bit;
        self->outcome.wait_statuses[rank] = status;
        self->outcome.started_at[rank] = self->started_at[rank];
    }
}

static void read_news(conductor *self)
{
    for (rank_news news; read(self->plan->news, &news, sizeof news) == sizeof news;) {
        if (news.what == JOB_ENDED) {
            self->has_ended = true;
        } else if (news.what == RANK_ENDED) {
            note_end(self, news.rank, news.wait_status);
        } else {
            self->hands.groups[news.rank] = news.pid;
            self->started_at[news.rank] = self->started >> news.rank & 1 ? seconds_now() : 0;
            self->started |= UINT64_C(1) << news.rank;
        }
    }
}

static void kill_ranks(conductor *self, uint64_t ranks)
{
    self->killed |= ranks & saboteur_running(&self->hands);
    saboteur_strike(&self->hands, &(fault){.kind = FAULT_KILL, .target.ranks = ranks}, 0);
}

static bool strike(conductor *self, const fault *blow)
{
    double now = seconds_now();
    uint64_t hit = blow->target.ranks & saboteur_running(&self->hands);
    timeline_entry *entry = timeline_add_fault(&self->history, blow, now);
    entry->hit_nobody = (blow->kind == FAULT_KILL || blow->kind == FAULT_STOP) && !hit;
    if (blow->kind == FAULT_KILL)
        self->killed |= hit;
    if (!saboteur_strike(&self->hands, blow, now))
        return false;
    if (!self->plan->quiet)
        cli_say("%.3fs: %s %s", now - self->outcome.start, fault_kind_name(blow->kind),
                fault_target_name(&self->plan->shape, &blow->target).text);
    return true;
}

/* Lowers *next to the time of the next fault. */
static bool strike_what_is_due(conductor *self, double *next)
{
    const rehearsal *plan = self->plan;
    int processes = plan->is_mpirun ? 1 : plan->shape.ranks;
    if (plan->from_first_operation)
        self->outcome.start = self->history.first_operation;
    else if (!self->outcome.start && __builtin_popcountll(self->started) == processes)
        self->outcome.start = seconds_now();

    while (self->outcome.start && !self->outcome.timed_out && self->history.count < plan->count) {
        const fault *blow = &plan->faults[self->history.count];
        if (self->outcome.start + blow->at > seconds_now()) {
            *next = fmin(*next, self->outcome.start + blow->at);
            break;
        }
        if (!strike(self, blow))
            return false;
    }
    return saboteur_tend(&self->hands, seconds_now(), next);
}

static bool will_restore(const conductor *self, uint64_t ranks)
{
    for (int i = self->history.count; i < self->plan->count; i++)
        if (self->plan->faults[i].kind == FAULT_RESTORE &&
            self->plan->faults[i].target.ranks & ranks)
            return true;
    return false;
}

static void end_what_cannot_end(conductor *self)
{
    uint64_t running = saboteur_running(&self->hands);
    if (running && !self->outcome.timed_out && seconds_now() > self->give_up) {
        self->outcome.timed_out = true;
        timeline_time_is_up(&self->history, seconds_now());
        /* So that it starts no rank again. */
        kill(self->launcher, SIGTERM);
    }
    if (self->outcome.timed_out ||
        (running && running == self->hands.stopped && !will_restore(self, running)))
        kill_ranks(self, running);
}

static bool follow(conductor *self)
{
    for (;;) {
        read_news(self);
        read_feed(self);
        if (self->has_ended)
            return true;
        double next = seconds_now() + FEED_EVERY;
        if (!strike_what_is_due(self, &next))
            return false;
        end_what_cannot_end(self);
        struct timespec rest = {.tv_nsec = (long)(fmax(next - seconds_now(), 0) * 1e9)};
        ppoll(&(struct pollfd){.fd = self->plan->news, .events = POLLIN}, 1, &rest, NULL);
    }
}

int conduct(const rehearsal *plan)
{
    static conductor self;
    self.plan = plan;
    self.launcher = getppid();
    self.hands = (saboteur){.network = plan->network, .shape = plan->shape};
    self.history.shape = plan->shape;
    self.history.entries = calloc((size_t)plan->count + 1, sizeof(timeline_entry));
    self.outcome = (rehearsal_outcome){.planned = plan->count, .is_mpirun = plan->is_mpirun};
    self.give_up = plan->timeout ? seconds_now() + plan->timeout : INFINITY;

    if (!self.history.entries || !follow(&self)) {
        cli_say("%s", self.history.entries ? cluster_problem() : "out of memory");
        kill(self.launcher, SIGTERM);
        kill_ranks(&self, UINT64_MAX);
        return EXIT_CHAOS_FAILED;
    }
    /* If the program could not be started, the launcher has said so. */
    if (!self.has_any_ended)
        return EXIT_CHAOS_FAILED;
    return report_rehearsal(&self.history, &self.outcome) ? EXIT_SUCCESS : EXIT_FAILURE;
}
