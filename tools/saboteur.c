#include "saboteur.h"

#include <math.h>
#include <signal.h>

#define FLAP_HALF_PERIOD 0.05

uint64_t saboteur_running(const saboteur *self)
{
    uint64_t running = 0;
    for (int rank = 0; rank < self->shape.ranks && rank < SABOTEUR_RANKS_MAX; rank++)
        running |= (uint64_t)(self->groups[rank] > 0) << rank;
    return running;
}

static void signal_ranks(const saboteur *self, uint64_t ranks, int number)
{
    for (ranks &= saboteur_running(self); ranks; ranks &= ranks - 1)
        killpg(self->groups[__builtin_ctzll(ranks)], number);
}

static bool set_port(saboteur *self, cable at)
{
    unsigned down = self->pulled[at.host] | (self->is_flap_down ? self->flapping[at.host] : 0);
    return cluster_set_port(self->network, at, !(down >> at.rail & 1));
}

static bool strike_cable(saboteur *self, fault_kind kind, cable at)
{
    unsigned bit = 1U << at.rail;
    bool was_swallowing = self->swallowing[at.host] & bit;
    switch (kind) {
    case FAULT_PULL:
        self->pulled[at.host] |= bit;
        return set_port(self, at);
    case FAULT_FLAP:
        self->flapping[at.host] |= bit;
        return set_port(self, at);
    case FAULT_BLACK_HOLE:
        self->swallowing[at.host] |= bit;
        return cluster_drop_all(self->network, at, true);
    default:
        self->pulled[at.host] &= ~bit;
        self->flapping[at.host] &= ~bit;
        self->swallowing[at.host] &= ~bit;
        return (!was_swallowing || cluster_drop_all(self->network, at, false)) &&
               set_port(self, at);
    }
}

static bool strike_cables(saboteur *self, const fault *blow)
{
    for (int host = 0; host < self->shape.hosts; host++)
        for (int rail = 0; rail < self->shape.rails; rail++)
            if (blow->target.hosts >> host & blow->target.rails >> rail & 1 &&
                !strike_cable(self, blow->kind, (cable){host, rail}))
                return false;
    return true;
}

static bool set_island(saboteur *self, unsigned island)
{
    bool is_same = island == self->island;
    self->island = island;
    return is_same || cluster_partition(self->network, island);
}

bool saboteur_strike(saboteur *self, const fault *blow, double now)
{
    const fault_target *target = &blow->target;
    switch (blow->kind) {
    case FAULT_KILL:
        signal_ranks(self, target->ranks, SIGKILL);
        self->stopped &= ~target->ranks;
        return true;
    case FAULT_STOP:
        signal_ranks(self, target->ranks, SIGSTOP);
        self->stopped |= target->ranks & saboteur_running(self);
        return true;
    case FAULT_PARTITION:
        return set_island(self, target->hosts);
    case FAULT_RESTORE:
        signal_ranks(self, target->ranks & self->stopped, SIGCONT);
        self->stopped &= ~target->ranks;
        return strike_cables(self, blow) &&
               set_island(self, target->ranks ? self->island & ~target->hosts : self->island);
    case FAULT_FLAP:
        self->is_flap_down = true;
        self->next_flap = now + FLAP_HALF_PERIOD;
        return strike_cables(self, blow);
    default:
        return strike_cables(self, blow);
    }
}

bool saboteur_tend(saboteur *self, double now, double *next)
{
    bool is_due = now >= self->next_flap;
    if (is_due) {
        self->is_flap_down = !self->is_flap_down;
        self->next_flap = now + FLAP_HALF_PERIOD;
    }
    for (int host = 0; host < self->shape.hosts; host++) {
        for (unsigned rails = self->flapping[host]; rails; rails &= rails - 1) {
            *next = fmin(*next, self->next_flap);
            if (is_due && !set_port(self, (cable){host, __builtin_ctz(rails)}))
                return false;
        }
    }
    return true;
}
