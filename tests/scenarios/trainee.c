#include "scenarios/trainee.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/buffer.h"
#include "harness/expect.h"

#define VOTE_HAS_RESULT 1
#define VOTE_TO_END 2

const char *const phase_names[PHASES] = {"allreduce", "agree", "shrink", "grow", "broadcast"};

typedef struct trainee {
    job_rank *rank;
    arena *shared;
    seat *seat;
    weights weights;
    bool has_joiners;
    buffer send;
    buffer recv;
} trainee;

/* The first element says who has contributed, so that the rest of a sum can be checked. */
static void add_gradient(weights *sum, int seat, uint64_t step)
{
    sum->step += (uint64_t)1 << seat;
    for (uint64_t i = 0; i < TRAINEE_WEIGHTS; i++)
        sum->values[i] += (step * 0x9e3779b97f4a7c15u + i) * (2 * (uint64_t)seat + 1);
}

static void sum_gradients(weights *sum, uint64_t seats, uint64_t step)
{
    memset(sum, 0, sizeof *sum);
    for (int seat = 0; seat < JOB_RANKS_MAX; seat++)
        if (seats >> seat & 1)
            add_gradient(sum, seat, step);
}

/* The result depends on the order of the steps, and on how often each is applied. */
static void apply(weights *to, const weights *sum)
{
    for (int i = 0; i < TRAINEE_WEIGHTS; i++)
        to->values[i] = 31 * to->values[i] + sum->values[i];
    to->step++;
}

static uint64_t digest_of(const weights *of)
{
    uint64_t digest = of->step;
    for (int i = 0; i < TRAINEE_WEIGHTS; i++)
        digest = 1099511628211u * digest + of->values[i];
    return digest;
}

uint64_t trainee_replay(const arena *shared, uint64_t steps)
{
    weights replayed = {0};
    for (weights sum; replayed.step < steps; apply(&replayed, &sum))
        sum_gradients(&sum, shared->contributors[replayed.step], replayed.step);
    return digest_of(&replayed);
}

static void commit(trainee *self, const weights *sum)
{
    uint64_t step = self->weights.step;
    uint64_t seats = sum->step;
    weights expected;
    sum_gradients(&expected, seats, step);
    expect(memcmp(sum, &expected, sizeof expected) == 0);
    expect_equal(__builtin_popcountll(seats), belay_comm_size(self->rank->comm));
    expect(step < TRAINEE_STEPS_MAX);

    uint64_t recorded = 0;
    if (!atomic_compare_exchange_strong(&self->shared->contributors[step], &recorded, seats) &&
        recorded != seats)
        fail("step %llu is applied with the gradients of seats %#llx here, and %#llx elsewhere",
             (unsigned long long)step, (unsigned long long)seats, (unsigned long long)recorded);
    uint64_t known = step;
    atomic_compare_exchange_strong(&self->shared->steps, &known, step + 1);
    apply(&self->weights, sum);
}

static void spring_trap(trainee *self, phase now)
{
    trap *trap = &self->shared->trap;
    if (trap->victim != self->rank->rank || now < trap->phase)
        return;
    if (trap->delay_us)
        usleep(trap->delay_us);

    blow blow = trap->blow;
    if (blow == BLOW_PARTITION && !cluster_partition(self->shared->network, trap->island))
        fail("%s", cluster_problem());
    trap->victim = NOBODY;
    if (blow == BLOW_KILL)
        job_kill(self->rank->job, self->rank->rank);
    if (blow == BLOW_STOP)
        expect(raise(SIGSTOP) == 0);
}

static belay_status finish(trainee *self, phase now, belay_status posted, const belay_token *token)
{
    note("%s at step %llu", phase_names[now], (unsigned long long)self->weights.step);
    if (posted < 0 && posted > BELAY_ERR_TIMEOUT)
        fail("refused: %s", belay_last_error());
    spring_trap(self, now);
    belay_status status = posted < 0 ? posted : belay_wait(*token, PATIENCE_MS);
    expect(status != BELAY_IN_PROGRESS);
    return status;
}

static void become_member(trainee *self)
{
    belay_comm *comm = self->rank->comm;
    expect_status(belay_comm_address(comm, belay_comm_rank(comm), self->seat->address,
                                     sizeof self->seat->address),
                  BELAY_OK);
    self->seat->is_member = true;
}

static void list_members_as_root(trainee *self)
{
    char root[BELAY_ADDRESSES_MAX] = "";
    for (int i = 0; i < JOB_RANKS_MAX; i++) {
        const seat *other = &self->shared->seats[i];
        size_t used = strlen(root);
        if (other->is_member)
            snprintf(root + used, sizeof root - used, "%s%s", used ? "," : "", other->address);
    }
    if (!*root)
        fail("no member is left");
    rank_set(self->rank, "root", root);
}

/* Leaves rank->comm NULL if the ordeal ends first. */
static void join(trainee *self)
{
    job_rank *rank = self->rank;
    self->seat->is_member = false;
    self->weights = (weights){.step = UINT64_MAX};
    self->has_joiners = true;
    for (belay_status status = BELAY_IN_PROGRESS; status != BELAY_OK;) {
        if (rank->comm)
            rank_destroy(rank);
        if (self->shared->is_over)
            return;

        note("joining; the last try gave %s", belay_status_name(status));
        list_members_as_root(self);
        belay_token token;
        expect_posted(belay_comm_join(rank->config, &rank->comm, NULL, &token));
        spring_trap(self, IN_GROW);
        do
            status = belay_wait(token, 50);
        while (status == BELAY_IN_PROGRESS && !self->shared->is_over);
    }
    become_member(self);
}

static bool exchange(trainee *self)
{
    job_rank *rank = self->rank;
    belay_token token;
    belay_status posted;
    if (self->has_joiners) {
        buffer_write(&self->send, &self->weights);
        posted = belay_broadcast(rank->comm, self->send.data, self->recv.data, sizeof(weights),
                                 BELAY_U8, 0, &rank->opts, &token);
    } else {
        weights gradient = {0};
        add_gradient(&gradient, rank->rank, self->weights.step);
        buffer_write(&self->send, &gradient);
        posted = belay_allreduce(rank->comm, self->send.data, self->recv.data, TRAINEE_WEIGHTS + 1,
                                 BELAY_U64, BELAY_SUM, &rank->opts, &token);
    }
    belay_status status =
        finish(self, self->has_joiners ? IN_BROADCAST : IN_ALLREDUCE, posted, &token);
    expect_stream_drains(rank);
    return status == BELAY_OK;
}

static void use_result(trainee *self)
{
    weights *result = buffer_read(&self->recv);
    if (self->has_joiners) {
        expect(result->step != UINT64_MAX);
        expect(self->weights.step == UINT64_MAX || !memcmp(result, &self->weights, sizeof *result));
        self->weights = *result;
    } else {
        commit(self, result);
    }
    self->has_joiners = false;
    free(result);
}

static belay_status regroup(trainee *self, phase how)
{
    job_rank *rank = self->rank;
    int slot = belay_comm_slot(rank->comm, belay_comm_rank(rank->comm));
    belay_comm *next = NULL;
    belay_token token;
    belay_status posted = how == IN_GROW
                              ? belay_comm_grow(rank->comm, JOB_RANKS_MAX, &next, NULL, &token)
                              : belay_comm_shrink(rank->comm, NULL, 0, &next, NULL, &token);
    belay_status status = finish(self, how, posted, &token);
    if (next) {
        rank_destroy(rank);
        rank->comm = next;
    }
    if (status == BELAY_OK)
        expect_equal(belay_comm_slot(next, belay_comm_rank(next)), slot);
    self->has_joiners |= how == IN_GROW;
    return status;
}

/* BELAY_IN_PROGRESS once all have agreed to end. */
static belay_status train_a_round(trainee *self)
{
    uint64_t vote = exchange(self) ? VOTE_HAS_RESULT : 0;
    vote |= self->shared->is_over ? VOTE_TO_END : 0;
    belay_agreement agreed;
    belay_token token;
    belay_status posted = belay_comm_agree(self->rank->comm, vote, &agreed, NULL, &token);
    belay_status status = finish(self, IN_AGREE, posted, &token);
    if (status != BELAY_OK)
        return status;

    expect_equal(agreed.flags & ~vote, 0);
    if (agreed.flags & VOTE_HAS_RESULT)
        use_result(self);
    if (agreed.flags == (VOTE_HAS_RESULT | VOTE_TO_END))
        return BELAY_IN_PROGRESS;
    if (agreed.failed || !(agreed.flags & VOTE_HAS_RESULT))
        return regroup(self, IN_SHRINK);
    return agreed.joiners ? regroup(self, IN_GROW) : BELAY_OK;
}

void trainee_prepare(job_rank *self)
{
    const arena *shared = self->arg;
    self->host = shared->seats[self->rank].host;
    char text[80];
    snprintf(text, sizeof text, "host-%c", 'a' + self->host);
    rank_set(self, "host", text);
    snprintf(text, sizeof text, "%d", shared->founders);
    rank_set(self, "size", text);
    if (self->rank >= shared->founders)
        rank_set(self, "rank", "0");
    if (!shared->network)
        return;

    if (!cluster_enter(shared->network, self->host))
        fail("%s", cluster_problem());
    snprintf(text, sizeof text, "%s:%d", cluster_address(shared->network, (cable){0, 0}).text,
             job_root_port(self->job));
    rank_set(self, "root", text);
}

void trainee_run(job_rank *rank)
{
    arena *shared = (arena *)rank->arg;
    trainee self = {.rank = rank,
                    .shared = shared,
                    .seat = &shared->seats[rank->rank],
                    .send = buffer_new(rank->on_gpu, sizeof(weights), 0),
                    .recv = buffer_new(rank->on_gpu, sizeof(weights), 0)};
    if (rank->rank < shared->founders) {
        /* Without the harness's failure callback, which takes one communicator at a time. */
        belay_token token;
        expect_posted(belay_comm_create(rank->config, &rank->comm, NULL, &token));
        expect_ok(token);
        become_member(&self);
        job_put(rank->job, "started", 1);
    } else {
        join(&self);
    }

    while (rank->comm) {
        belay_status status = train_a_round(&self);
        if (status == BELAY_IN_PROGRESS) {
            self.seat->final_step = self.weights.step;
            self.seat->final_digest = digest_of(&self.weights);
            break;
        }
        if (status != BELAY_OK && status != BELAY_ERR_EXCLUDED && status != BELAY_ERR_NO_QUORUM)
            fail("recovery has ended with %s", belay_status_name(status));
        if (atomic_exchange(&self.seat->must_leave, false) || status != BELAY_OK)
            join(&self);
        sleep_ms(2);
    }
    buffer_free(&self.send);
    buffer_free(&self.recv);
}
