#include "sim/agreement/faults.h"

#include <stdlib.h>

_Static_assert(2 * FAULTS_MAX <= WALLS_MAX, "a fault has a wall for each way");

static uint32_t walls_of(const fault *self, int ways)
{
    return (uint32_t)(ways & self->ways) << 2 * (self - self->series->faults);
}

static void place(const fault *self, int rank, bool is_with_victim)
{
    uint32_t out = walls_of(self, WAY_OUT);
    uint32_t in = walls_of(self, WAY_IN);
    mesh_place(self->series->group->mesh, rank, is_with_victim ? out : in,
               is_with_victim ? in : out);
    self->series->is_touched[rank] |= is_with_victim;
}

static void partition(const fault *self)
{
    group *all = self->series->group;
    int wanted = self->others;
    int left = all->plan.size - 1;
    for (int rank = 0; rank < all->plan.size; rank++) {
        bool is_drawn = rank != self->victim && agenda_pick(all->time, left--) < wanted;
        wanted -= is_drawn;
        if (is_drawn)
            group_trace(all, "with it: %d", rank);
        place(self, rank, is_drawn || rank == self->victim);
    }
}

static void relent(void *arg)
{
    const fault *self = arg;
    group *all = self->series->group;
    group_trace(all, "FAULT %d ends", (int)(self - self->series->faults));
    if (self->kind == FAULT_PAUSE) {
        self->series->pauses--;
        group_pause(all, self->victim, false);
    } else if (self->kind == FAULT_SLOW) {
        mesh_slow_down(all->mesh, self->victim, 0);
    } else {
        mesh_lower_walls(all->mesh, walls_of(self, WAY_BOTH));
    }
}

/* True if it is a fault that can end. */
static bool take_effect(fault *self, group *all)
{
    switch (self->kind) {
    case FAULT_KILL:
        group_kill(all, self->victim);
        return false;
    case FAULT_VANISH:
        group_vanish(all, self->victim);
        return false;
    case FAULT_LEAVE:
        group_leave(all, self->victim);
        return false;
    case FAULT_PAUSE:
        self->series->pauses += self->lasts != NANOS_NEVER;
        group_pause(all, self->victim, true);
        return true;
    case FAULT_LATE:
        group_delay_call(all, self->victim, nanos_min(self->lasts, 2 * all->plan.call_timeout));
        return false;
    case FAULT_EXCLUDE:
        all->players[self->other].excludes = self->victim;
        return false;
    case FAULT_RESET:
        mesh_reset_connections(all->mesh, self->victim);
        return false;
    case FAULT_SLOW:
        mesh_slow_down(all->mesh, self->victim, nanos_min(self->lasts, 4 * PEER_TIMEOUT) / 4);
        return true;
    case FAULT_CUT:
        place(self, self->victim, true);
        place(self, self->other, false);
        break;
    default:
        partition(self);
    }
    mesh_raise_walls(all->mesh, walls_of(self, WAY_BOTH), self->rejects);
    return true;
}

static void trace(const fault *self)
{
    static const char *const kinds[FAULT_KINDS] = {
        "kill", "vanish", "leave", "pause", "late", "exclude", "partition", "cut", "reset", "slow"};
    static const char *const ways[] = {"", "out", "in", "both ways"};
    group_trace(self->series->group, "FAULT %d: %s %d (other %d, %s %s, for %s)",
                (int)(self - self->series->faults), kinds[self->kind], self->victim, self->other,
                self->rejects ? "rejects" : "drops", ways[self->ways],
                self->lasts == NANOS_NEVER ? "ever" : clock_describe(self->lasts).text);
}

static void arm(fault *self);

static void strike(void *arg)
{
    fault *self = arg;
    fault_series *series = self->series;
    group *all = series->group;
    if (self->victim == LAST_SENDER)
        self->victim = all->last_sender;
    self->other = (self->victim + self->other) % all->plan.size;
    self->has_struck = series->is_touched[self->victim] = true;
    if (all->plan.traces)
        trace(self);

    if (take_effect(self, all) && self->lasts != NANOS_NEVER)
        agenda_add(all->time, self->lasts, relent, self);
    if (self + 1 < series->faults + series->count)
        arm(self + 1);
}

static void count_down(void *arg)
{
    fault *self = arg;
    agenda_add(self->series->group->time, self->delay, strike, self);
}

static void arm(fault *self)
{
    group *all = self->series->group;
    all->fuse = self->fuse;
    all->on_fuse = count_down;
    all->fuse_arg = self;
    if (!self->fuse)
        count_down(self);
}

void faults_begin(fault_series *series, group *struck)
{
    series->group = struck;
    series->is_touched = sim_allocate((size_t)struck->plan.size, sizeof(bool));
    for (int i = 0; i < series->count; i++)
        series->faults[i].series = series;
    if (series->count)
        arm(series->faults);
}

void faults_free(fault_series *series)
{
    free(series->is_touched);
}
