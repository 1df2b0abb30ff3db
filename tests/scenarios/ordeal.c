#include "scenarios/ordeal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "harness/expect.h"
#include "scenarios/trainee.h"

#define MEMBERS 5
#define PEER_TIMEOUT_MS 500
#define OPTIONS "transports=shm,tcp log=error peer_timeout=500ms"

typedef struct director {
    ordeal plan;
    arena *shared;
    cluster *network; /* or NULL */
    job *job;
    int seats[MEMBERS]; /* of the live processes */
    int next_seat;
    unsigned short random[3];
} director;

static int pick(director *self, int below)
{
    return (int)(nrand48(self->random) % below);
}

static uint64_t live_seats(const director *self)
{
    uint64_t seats = 0;
    for (int i = 0; i < MEMBERS; i++)
        seats |= (uint64_t)1 << self->seats[i];
    return seats;
}

/* Waits for a step that was begun after this call, with all of one set and none of the other. */
static void await_step(const director *self, uint64_t with, uint64_t without)
{
    const arena *shared = self->shared;
    uint64_t since = shared->steps;
    expect_eventually(shared->steps > since + 2 &&
                      (shared->contributors[shared->steps - 1] & (with | without)) == with);
}

static void replace(director *self, int member)
{
    seat *seats = self->shared->seats;
    int dead = self->seats[member];
    job_await_exit(self->job, dead);
    seats[dead].is_member = false;
    seats[self->next_seat].host = seats[dead].host;
    self->seats[member] = self->next_seat++;
    job_start_rank(self->job, self->seats[member]);
}

/* Only a loss leads to shrink, grow and broadcast. */
static void lose_a_member(director *self, int member)
{
    if (pick(self, 2)) {
        self->shared->seats[self->seats[member]].must_leave = true;
        return;
    }
    job_kill(self->job, self->seats[member]);
    replace(self, member);
}

static bool has_stopped(pid_t pid)
{
    siginfo_t info = {0};
    expect(waitid(P_PID, (id_t)pid, &info, WSTOPPED | WNOHANG) == 0);
    return info.si_pid != 0;
}

/* Either the others go on without them, or the end of the fault races with the verdict. */
static void let_it_last(director *self, uint64_t struck)
{
    if (pick(self, 2))
        await_step(self, 0, struck);
    else
        sleep_ms(pick(self, 3 * PEER_TIMEOUT_MS / 2));
}

static void play_round(director *self, int round)
{
    static const char *const blows[] = {"kill", "stop", "partition"};
    trap *trap = &self->shared->trap;
    /* Half of the blows fall on the oldest process, which tends to lead. */
    int member = pick(self, MEMBERS);
    for (int i = pick(self, 2) * MEMBERS; i < MEMBERS; i++)
        member = self->seats[i] < self->seats[member] ? i : member;
    int other = (member + 1 + pick(self, MEMBERS - 1)) % MEMBERS;
    int victim = self->seats[member];
    unsigned turn = self->plan.seed + (unsigned)round;
    trap->phase = turn % PHASES;
    trap->blow = turn % (self->plan.has_partitions ? 3 : 2);
    trap->delay_us = (unsigned)(pick(self, 2) * pick(self, trap->phase == IN_AGREE ? 200 : 3000));

    /* Two faults at most, so that three of five always remain. */
    uint64_t struck = (uint64_t)1 << victim;
    trap->island = 1u << member;
    if (trap->blow == BLOW_PARTITION && trap->phase < IN_SHRINK && pick(self, 2)) {
        struck |= (uint64_t)1 << self->seats[other];
        trap->island |= 1u << other;
    }
    printf("seed %u, round %d: %s of seat %d in %s\n", self->plan.seed, round, blows[trap->blow],
           victim, phase_names[trap->phase]);
    trap->victim = victim;
    if (trap->phase >= IN_SHRINK)
        lose_a_member(self, other);
    expect_eventually(trap->victim == NOBODY);

    if (trap->blow == BLOW_KILL) {
        replace(self, member);
    } else if (trap->blow == BLOW_STOP) {
        expect_eventually(has_stopped(job_pid(self->job, victim)));
        let_it_last(self, struck);
        job_resume(self->job, victim);
    } else {
        let_it_last(self, struck);
        expect(cluster_partition(self->network, 0));
    }
    await_step(self, live_seats(self), 0);
}

static void expect_one_history(const director *self)
{
    const arena *shared = self->shared;
    uint64_t digest = trainee_replay(shared, shared->steps);
    int finishers = 0;
    for (int i = 0; i < self->next_seat; i++) {
        if (!shared->seats[i].final_step)
            continue;
        finishers++;
        expect_equal(shared->seats[i].final_step, shared->steps);
        expect_equal(shared->seats[i].final_digest, digest);
    }
    /* A starved machine may have cost a member at the last moment. */
    expect(2 * finishers > MEMBERS);
}

static cluster *open_network(void)
{
    cluster *network = cluster_open(&(cluster_plan){.hosts = MEMBERS, .rails = 1});
    const char *ci = getenv("CI");
    if (!network && ci && strcmp(ci, "true") == 0)
        fail("%s, and CI may not skip this", cluster_problem());
    if (!network)
        skip(cluster_problem());
    return network;
}

static int number_from(const char *variable, int otherwise)
{
    const char *text = getenv(variable);
    return text && *text ? (int)strtol(text, NULL, 10) : otherwise;
}

static void start(director *self)
{
    arena *shared = self->shared;
    shared->network = self->network = self->plan.has_partitions ? open_network() : NULL;
    shared->founders = self->next_seat = MEMBERS;
    shared->trap.victim = NOBODY;
    for (int i = 0; i < MEMBERS; i++) {
        self->seats[i] = i;
        shared->seats[i].host = shared->network ? i : self->plan.hosts[i] - 'a';
    }
    self->job = job_start(&(job_plan){.ranks = MEMBERS + 2 * self->plan.rounds,
                                      .on_gpu = self->plan.on_gpu,
                                      .options = OPTIONS,
                                      .prepare = trainee_prepare,
                                      .run = trainee_run,
                                      .creates_itself = true,
                                      .held_back = UINT64_MAX << MEMBERS,
                                      .arg = shared});
}

void ordeal_run(ordeal plan)
{
    plan.seed += (unsigned)number_from("TEST_SEED", 0);
    plan.rounds = number_from("TEST_ROUNDS", plan.rounds);
    if (plan.rounds < 1 || MEMBERS + 2 * plan.rounds > JOB_RANKS_MAX)
        fail("TEST_ROUNDS must be from 1 to %d", (JOB_RANKS_MAX - MEMBERS) / 2);
    director self = {
        .plan = plan,
        .shared =
            mmap(NULL, sizeof(arena), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
        .random = {0x330e, (unsigned short)plan.seed, (unsigned short)(plan.seed >> 16)}};
    expect(self.shared != MAP_FAILED);

    start(&self);
    /* This also ends the case, if the ranks skip it. */
    job_await_all(self.job, "started");
    await_step(&self, live_seats(&self), 0);
    for (int round = 0; round < plan.rounds; round++)
        play_round(&self, round);
    self.shared->is_over = true;
    job_finish(self.job);

    expect_one_history(&self);
    if (self.network)
        cluster_close(self.network);
    munmap(self.shared, sizeof(arena));
}
