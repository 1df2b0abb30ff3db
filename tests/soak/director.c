#include "soak/director.h"

#include <fcntl.h>
#include <ftw.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "harness/expect.h"

#define EXIT_SKIPPED 77
#define LOG_SHOWN 12000
#define RAIL_MEGABITS 2000
#define EPISODE_MAX 3

#define expect_done(call) ((call) ? (void)0 : fail("%s", cluster_problem()))

static director only;

/* ---- Workers ---- */

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *walk)
{
    (void)file;
    (void)kind;
    (void)walk;
    return remove(path);
}

void director_finish(director *self)
{
    for (int number = 0; number < self->hands.shape.ranks; number++) {
        pid_t pid = self->hands.groups[number];
        if (pid && kill(pid, SIGKILL) == 0)
            waitpid(pid, NULL, 0);
    }
    nftw(self->shared->plan.folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static void explain(void)
{
    char tail[LOG_SHOWN];
    off_t end = lseek(only.log, 0, SEEK_END);
    ssize_t got = pread(only.log, tail, sizeof tail, end > LOG_SHOWN ? end - LOG_SHOWN : 0);
    fprintf(stderr, "the end of the log:\n%.*s\n", (int)got, tail);
    for (int number = 0; number < only.hands.shape.ranks; number++) {
        const seat *each = &only.shared->seats[number];
        fprintf(stderr, "seat %d (pid %d), in a group of %d: %s\n", number, each->pid,
                each->group_size, each->doing);
    }
    fprintf(stderr, "SOAK_SEED=%d, era %d\n", (int)only.shared->plan.seed, only.shared->era);
    director_finish(&only);
}

static void start_worker(director *self, int number, bool is_replacement)
{
    seat *place = &self->shared->seats[number];
    place->group_size = 0;
    place->rests_after = 0;
    fflush(NULL);
    pid_t pid = fork();
    expect(pid >= 0);
    /* Both do it, since either may be first. */
    setpgid(pid, pid);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(self->log, STDERR_FILENO);
        worker_main(self->shared, number, is_replacement);
    }
    place->pid = self->hands.groups[number] = pid;
}

/* Lets a millisecond pass. */
static void tend(director *self)
{
    double next = INFINITY;
    expect_done(saboteur_tend(&self->hands, seconds_now(), &next));
    for (int number = 0; number < self->hands.shape.ranks; number++) {
        int status;
        if (waitpid(self->hands.groups[number], &status, WNOHANG) <= 0)
            continue;
        self->hands.groups[number] = 0;
        if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED) {
            director_finish(self);
            _exit(EXIT_SKIPPED);
        }
        if (!(self->dying >> number & 1) || !WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
            fail("the worker at seat %d has ended, with the wait status %#x", number, status);
        self->dying &= ~(UINT64_C(1) << number);
        start_worker(self, number, true);
    }
    sleep_ms(1);
}

static void let_pass(director *self, int64_t ms)
{
    for (int64_t end = now_ms() + ms; now_ms() < end;)
        tend(self);
}

/* ---- Eras ---- */

static bool is_whole(const director *self, const long steps_before[SEATS_MAX])
{
    for (int number = 0; number < self->hands.shape.ranks; number++) {
        const seat *each = &self->shared->seats[number];
        if (each->group_size != self->hands.shape.ranks ||
            each->good_steps < steps_before[number] + 3)
            return false;
    }
    return !self->dying;
}

static bool are_all_outside(const director *self)
{
    for (int number = 0; number < self->hands.shape.ranks; number++)
        if (strcmp(self->shared->seats[number].doing, "join") != 0)
            return false;
    return true;
}

/* False if no group is left to join. */
static bool await_whole(director *self)
{
    long steps_before[SEATS_MAX];
    for (int number = 0; number < SEATS_MAX; number++)
        steps_before[number] = self->shared->seats[number].good_steps;
    /* Longer than a worker waits, since it can say more. */
    for (int64_t give_up = now_ms() + PATIENCE_MS * 3 / 2; !is_whole(self, steps_before);) {
        if (now_ms() > give_up)
            fail("the job has not become whole again");
        if (are_all_outside(self))
            return false;
        tend(self);
    }
    return true;
}

footprint director_end_era(director *self)
{
    stage *shared = self->shared;
    shared->is_era_over = true;
    int64_t give_up = now_ms() + PATIENCE_MS * 3 / 2;
    for (int number = 0; number < self->hands.shape.ranks; number++)
        for (; shared->seats[number].rests_after != shared->era; tend(self))
            expect(now_ms() < give_up);
    return shared->seats[ELDER].at_rest;
}

void director_begin_era(director *self)
{
    self->shared->is_era_over = false;
    self->shared->era++;
    expect(await_whole(self));
}

static cluster *build_network(const soak_plan *plan)
{
    const layout *shape = &plan->shape;
    cluster_plan wanted = {
        .hosts = shape->hosts, .rails = shape->rails, .large_bursts = true, .management = true};
    cluster *network = (plan->over_rdma ? cluster_open_softroce : cluster_open)(&wanted);
    const char *ci = getenv("CI");
    if (!network && ci && strcmp(ci, "true") == 0)
        fail("%s, and CI may not skip this", cluster_problem());
    if (!network)
        skip(cluster_problem());
    for (int i = 0; i < shape->hosts * shape->rails; i++) {
        cable at = {i / shape->rails, i % shape->rails};
        expect_done(cluster_set_address_retry(network, at, plan->peer_timeout_ms / 20));
        /* Slow rails keep bytes in flight. Without them the soak still holds, but finds less. */
        if (plan->seed % 2)
            cluster_limit_rate(network, at, RAIL_MEGABITS);
    }
    return network;
}

director *director_start(soak_plan plan)
{
    plan.network = build_network(&plan);
    snprintf(plan.folder, sizeof plan.folder, "/tmp/belay-soak-XXXXXX");
    expect(mkdtemp(plan.folder));
    stage *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    expect(shared != MAP_FAILED);
    shared->plan = plan;
    shared->era = 1;

    only = (director){.shared = shared,
                      .hands = {.network = plan.network, .shape = plan.shape},
                      .random = plan.seed,
                      .log = memfd_create("log", MFD_CLOEXEC),
                      .began_ms = now_ms()};
    expect(only.log >= 0 && fcntl(only.log, F_SETFL, O_APPEND) == 0);
    for (int number = 0; number < plan.shape.ranks; number++)
        shared->seats[number].doing = "starting";
    check_on_failure(explain);
    for (int number = 0; number < plan.shape.ranks; number++)
        start_worker(&only, number, false);
    expect(await_whole(&only));
    return &only;
}

/* ---- Episodes ---- */

static int draw(director *self, int bound)
{
    return (int)fault_random(&self->random, (uint64_t)bound);
}

static void strike(director *self, const fault *blow)
{
    dprintf(self->log, "==== %.3f s: %s %s\n", (double)(now_ms() - self->began_ms) / 1000,
            fault_kind_name(blow->kind), fault_target_name(&self->hands.shape, &blow->target).text);
    self->dying |= blow->kind == FAULT_KILL ? blow->target.ranks : 0;
    expect_done(saboteur_strike(&self->hands, blow, seconds_now()));
    self->faults[blow->kind]++;
}

static void declare_victims(director *self, const fault *blow)
{
    stage *shared = self->shared;
    shared->victims |= blow->target.ranks;
    shared->is_parted |= blow->kind == FAULT_PARTITION;
    for (int number = 0; number < self->hands.shape.ranks; number++) {
        if (!(blow->target.ranks >> number & 1))
            continue;
        shared->victim_pids[self->victim_count + 1] = 0;
        shared->victim_pids[self->victim_count++] = self->hands.groups[number];
    }
}

typedef struct episode {
    unsigned kinds;
    int lasts_ms;  /* at most, after the last fault */
    bool is_brief; /* too short for a verdict on silence */
} episode;

static episode draw_episode_without_cables(int dice, int timeout)
{
    if (dice < 10)
        return (episode){1U << FAULT_STOP | 1U << FAULT_KILL, 2 * timeout, false};
    if (dice < 70)
        return (episode){1U << FAULT_STOP, timeout / 8, true};
    return (episode){1U << FAULT_KILL, 0, true};
}

static episode draw_episode(director *self)
{
    /* The guest's control connections cross no cable, so it has no true partition. */
    unsigned silences =
        (self->shared->plan.over_rdma ? 0 : 1U << FAULT_PARTITION) | 1U << FAULT_STOP;
    int timeout = self->shared->plan.peer_timeout_ms;
    /* A CUDA process takes long to start. */
    int dice = draw(self, self->shared->plan.on_gpu ? 88 : 100);
    if (self->hands.shape.hosts == 1)
        return draw_episode_without_cables(dice, timeout);
    if (dice < 10)
        return (episode){CABLE_FAULTS | silences | 1U << FAULT_KILL, 2 * timeout, false};
    if (dice < 50)
        return (episode){CABLE_FAULTS, timeout / 3, true};
    if (dice < 80)
        return (episode){CABLE_FAULTS | silences, timeout / 8, true};
    return (episode){(dice % 2 ? CABLE_FAULTS : 0) | 1U << FAULT_KILL, 0, true};
}

/* Cables break on all rails but one. A majority of the seats is spared, but for a partition. */
static bool is_survivable(const director *self, const fault *blow, unsigned spared_rail)
{
    const layout *shape = &self->hands.shape;
    if (CABLE_FAULTS >> blow->kind & 1)
        return !(blow->target.rails & spared_rail);
    uint64_t victims = self->shared->victims | blow->target.ranks;
    bool is_parted = blow->kind == FAULT_PARTITION || self->shared->is_parted;
    return (is_parted || 2 * __builtin_popcountll(victims) < shape->ranks) &&
           !(blow->kind == FAULT_KILL && blow->target.ranks >> ELDER & 1);
}

/* A fault that would change nothing does not count. */
static bool is_new(const director *self, const fault *blow)
{
    const saboteur *hands = &self->hands;
    const fault_target *target = &blow->target;
    if (blow->kind == FAULT_PARTITION)
        return hands->island != target->hosts;
    if (target->ranks)
        return !(target->ranks & (self->dying | (blow->kind == FAULT_STOP ? hands->stopped : 0)));
    int host = __builtin_ctz(target->hosts);
    return !(target->rails &
             (hands->pulled[host] | hands->flapping[host] | hands->swallowing[host]));
}

static int strike_some(director *self, const episode *kind)
{
    const layout *shape = &self->hands.shape;
    stage *shared = self->shared;
    unsigned spared_rail = 1U << draw(self, shape->rails);
    int gap_ms = self->shared->plan.peer_timeout_ms / (kind->is_brief ? 24 : 3);
    int wanted = 1 + draw(self, EPISODE_MAX);
    int struck = 0;
    for (int tries = 0; struck < wanted && tries < 20; tries++) {
        fault blow = fault_draw(shape, kind->kinds, &self->random);
        if (!is_survivable(self, &blow, spared_rail) || !is_new(self, &blow))
            continue;
        if (blow.kind == FAULT_KILL || !kind->is_brief)
            declare_victims(self, &blow);
        else if (blow.target.ranks && !shared->overdue_at_ms)
            shared->overdue_at_ms = now_ms() + shared->plan.peer_timeout_ms / 2;
        strike(self, &blow);
        struck++;
        let_pass(self, draw(self, gap_ms + 1));
    }
    return struck;
}

int director_run_episode(director *self)
{
    stage *shared = self->shared;
    const layout *shape = &self->hands.shape;
    if (lseek(self->log, 0, SEEK_END) > 100L * LOG_SHOWN)
        expect(ftruncate(self->log, 0) == 0);

    episode kind = draw_episode(self);
    int struck = strike_some(self, &kind);
    let_pass(self, draw(self, kind.lasts_ms + 1));
    strike(self,
           &(fault){.kind = FAULT_RESTORE, .target = {~0U, ~0U, layout_ranks_on(shape, ~0U)}});

    int64_t restored = now_ms();
    if (restored <= shared->overdue_at_ms)
        shared->overdue_at_ms = 0;
    self->overruns += shared->overdue_at_ms != 0;
    if (!await_whole(self)) {
        expect(shared->is_parted || shared->overdue_at_ms);
        self->lost_quorums++;
        director_end_era(self);
        director_begin_era(self);
    }
    if (now_ms() - restored > self->slowest_recovery_ms)
        self->slowest_recovery_ms = now_ms() - restored;
    shared->victims = 0;
    shared->overdue_at_ms = 0;
    shared->is_parted = false;
    shared->victim_pids[self->victim_count = 0] = 0;
    return struck;
}
