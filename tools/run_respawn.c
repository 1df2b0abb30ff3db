#include "run_respawn.h"

#include <math.h>

#define BACKOFF_FIRST 0.1
#define BACKOFF_MAX 30.0
/* A member that has lived this long was not failing as it started. */
#define STEADY_LIFE 60.0
/* A replacement may have joined an instant before the last of the others ended. */
#define JOIN_GRACE 1.0

void respawner_init(respawner *self, const run_request *asked, double now)
{
    *self = (respawner){.asked = asked, .ends_at = INFINITY};
    for (int i = 0; i < asked->ranks; i++)
        self->places[i] = (place){.state = PLACE_MEMBER, .started_at = now};
}

static bool is_any(const respawner *self, place_state state)
{
    for (int i = 0; i < self->asked->ranks; i++)
        if (self->places[i].state == state)
            return true;
    return false;
}

/* Of other machines' ranks nothing is known, so they are taken to be running. */
static bool is_worth_joining(const respawner *self)
{
    return !self->is_stopped && !self->has_success &&
           (is_any(self, PLACE_MEMBER) || !run_is_whole_job(self->asked));
}

respawn_ruling respawner_note_end(respawner *self, int local_rank, int status, double now)
{
    place *ended = &self->places[local_rank];
    bool was_steady = ended->state == PLACE_MEMBER && now - ended->started_at >= STEADY_LIFE;
    ended->state = PLACE_EMPTY;
    if (status)
        self->last_failure = status;
    else
        self->has_success = true;

    if (!is_worth_joining(self))
        return RESPAWN_POINTLESS;
    if (ended->respawns == self->asked->max_respawns)
        return RESPAWN_OVER_LIMIT;

    ended->backoff = was_steady ? 0 : ended->backoff;
    ended->backoff = fmin(fmax(2 * ended->backoff, BACKOFF_FIRST), BACKOFF_MAX);
    ended->started_at = now + ended->backoff;
    ended->state = PLACE_WAITING;
    return RESPAWN_DUE;
}

void respawner_note_joined(respawner *self, int local_rank)
{
    if (self->places[local_rank].state == PLACE_JOINING)
        self->places[local_rank].state = PLACE_MEMBER;
}

void respawner_stop(respawner *self)
{
    self->is_stopped = true;
}

int respawner_take_due(respawner *self, double now)
{
    for (int i = 0; i < self->asked->ranks; i++) {
        place *due = &self->places[i];
        if (due->state != PLACE_WAITING)
            continue;
        if (!is_worth_joining(self)) {
            due->state = PLACE_EMPTY;
        } else if (now >= due->started_at) {
            due->state = PLACE_JOINING;
            due->respawns++;
            return i;
        }
    }
    return -1;
}

bool respawner_take_end(respawner *self, double now)
{
    bool is_joining = is_any(self, PLACE_JOINING);
    if (self->has_ended || is_any(self, PLACE_MEMBER) || is_any(self, PLACE_WAITING) ||
        (is_joining && is_worth_joining(self))) {
        self->ends_at = INFINITY;
        return false;
    }
    self->ends_at = fmin(self->ends_at, is_joining ? now + JOIN_GRACE : now);
    self->has_ended = now >= self->ends_at;
    return self->has_ended;
}

double respawner_next_time(const respawner *self)
{
    double next = self->has_ended ? INFINITY : self->ends_at;
    for (int i = 0; i < self->asked->ranks; i++)
        if (self->places[i].state == PLACE_WAITING)
            next = fmin(next, self->places[i].started_at);
    return next;
}

int respawner_final_status(const respawner *self)
{
    return self->has_success ? 0 : self->last_failure;
}
