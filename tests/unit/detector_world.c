#include "unit/detector_world.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STEP MILLISECOND
#define ROUND (20 * MILLISECOND)

typedef struct letter {
    struct letter *next;
    nanos arrives_at;
    bool is_end;
    char bytes[];
} letter;

/* One rank's end of a connection, with what is on its way to that rank. */
typedef struct edge {
    struct edge *next;
    struct edge *other;
    int peer;
    bool is_wanted;
    bool is_open;
    bool is_heard;
    nanos dial_at;
    letter *first;
    letter *last;
} edge;

static void *allocate(size_t count, size_t bytes)
{
    void *made = calloc(count, bytes);
    if (!made)
        fail("out of memory");
    return made;
}

int world_pick(world *world, int below)
{
    return (int)(nrand48(world->random) % below);
}

static nanos delay(world *world)
{
    return world_pick(world, 4) * STEP;
}

static edge *edge_to(actor *self, int peer)
{
    for (edge *each = self->edges; each; each = each->next)
        if (each->peer == peer)
            return each;

    actor *other = &self->world->actors[peer];
    edge *near = allocate(1, sizeof *near);
    edge *far = allocate(1, sizeof *far);
    *near = (edge){.next = self->edges, .other = far, .peer = peer};
    *far = (edge){.next = other->edges, .other = near, .peer = (int)(self - self->world->actors)};
    self->edges = near;
    other->edges = far;
    return near;
}

static bool are_parted(const actor *self, int peer)
{
    int side = self->world->actors[peer].side;
    return self->world->parted && self->side && side && self->side != side;
}

static void close_end(actor *self, edge *end)
{
    while (end->first) {
        letter *dropped = end->first;
        end->first = dropped->next;
        free(dropped);
        self->unread--;
    }
    end->is_open = end->is_heard = false;
    end->dial_at = self->world->now + delay(self->world);
}

static void break_edge(actor *self, edge *end)
{
    close_end(self, end);
    close_end(&self->world->actors[end->peer], end->other);
}

/* A NULL note is the end of the stream. */
static void mail(actor *self, edge *end, const note *note)
{
    if (end->is_open && are_parted(self, end->peer))
        break_edge(self, end);
    if (!end->is_open)
        return;

    edge *far = end->other;
    size_t bytes = note ? note_bytes(note->kind) : 0;
    letter *sent = allocate(1, sizeof *sent + bytes);
    sent->arrives_at = self->world->now + delay(self->world);
    sent->is_end = !note;
    if (note) {
        memcpy(sent->bytes, note, bytes);
        self->world->sent[note->kind]++;
    }
    *(far->first ? &far->last->next : &far->first) = sent;
    far->last = sent;
    self->world->actors[end->peer].unread++;
}

static void on_send(void *arg, int peer, const note *note)
{
    mail(arg, edge_to(arg, peer), note);
}

static void on_watch(void *arg, int peer, bool is_wanted)
{
    actor *self = arg;
    if (!is_wanted) {
        for (edge *each = self->edges; each; each = each->next)
            each->is_wanted &= each->peer != peer;
        return;
    }
    edge *end = edge_to(self, peer);
    end->is_wanted = true;
    end->dial_at = self->world->now + delay(self->world);
}

static void on_left(void *arg, int rank)
{
    (void)rank;
    ((actor *)arg)->goodbyes++;
}

static void on_nic(void *arg, int rank, int nic, bool is_up)
{
    (void)rank;
    actor *self = arg;
    self->nic_changes++;
    self->nics_down = is_up ? self->nics_down & ~(1U << nic) : self->nics_down | 1U << nic;
}

static void on_compare(void *arg, int peer, uint64_t number, const op_signature *signature)
{
    (void)peer;
    actor *self = arg;
    for (int queue = 0; queue < COLLECTIVE_QUEUES; queue++) {
        const ledger_view *head = &self->work.heads[queue];
        self->mismatches += self->work.has_head[queue] && head->number == number &&
                            !signature_equal(&head->signature, signature);
    }
}

static bool on_recall(void *arg, uint64_t number, op_signature *signature)
{
    const workload *work = &((const actor *)arg)->work;
    *signature = work->heads[QUEUE_HOST].signature;
    return work->has_head[QUEUE_HOST] && work->heads[QUEUE_HOST].number == number;
}

static void read_edge(actor *self, edge *end)
{
    nanos now = self->world->now;
    while (end->first && end->first->arrives_at <= now) {
        letter *got = end->first;
        end->first = got->next;
        self->unread--;
        self->ticks_at = now;
        if (got->is_end) {
            if (end->is_heard)
                detector_note_gone(&self->detector, end->peer, now);
            close_end(self, end);
        } else {
            note taken = {0};
            memcpy(&taken, got->bytes, NOTE_HEADER_BYTES);
            memcpy(&taken, got->bytes, note_bytes(taken.kind));
            expect(note_is_valid(&taken, self->world->size));
            end->is_heard = true;
            detector_receive(&self->detector, end->peer, &taken, now);
        }
        free(got);
    }
}

static void dial(actor *self, edge *end)
{
    nanos now = self->world->now;
    actor *other = &self->world->actors[end->peer];
    if (now < end->dial_at || are_parted(self, end->peer) || other->state == ACTOR_STOPPED)
        return;

    if (other->state == ACTOR_GONE) {
        detector_note_gone(&self->detector, end->peer, now);
        return;
    }
    end->is_open = end->other->is_open = true;
    detector_note_connection(&self->detector, end->peer, now);
    detector_note_connection(&other->detector, self->roster.rank, now);
    other->ticks_at = now;
}

static void step(actor *self)
{
    world *world = self->world;
    detector_observe(&self->detector, &self->work);
    for (edge *each = self->edges; each && self->unread; each = each->next)
        read_edge(self, each);
    if (world->now < self->ticks_at)
        return;

    for (edge *each = self->edges; each; each = each->next)
        if (each->is_wanted && !each->is_open)
            dial(self, each);
    self->ticks_at = nanos_min(detector_tick(&self->detector, world->now), world->now + ROUND);
    for (edge *each = self->edges; each; each = each->next)
        if (each->is_wanted && !each->is_open)
            self->ticks_at = world->now;

    const note *verdict = detector_verdict(&self->detector, world->now);
    if (verdict && !self->has_failed && !self->detector.gossip.is_leaving) {
        self->has_failed = true;
        self->failure = *verdict;
        self->failed_at = world->now;
    }
    if (detector_has_left(&self->detector) || (self->has_failed && self->exits_on_failure))
        world_kill(world, self->roster.rank);
}

void world_run(world *world, nanos duration)
{
    for (nanos end = world->now + duration; world->now < end; world->now += STEP)
        for (int rank = 0; rank < world->size; rank++)
            if (world->actors[rank].state == ACTOR_RUNNING)
                step(&world->actors[rank]);
}

world *world_new(int size, nanos peer_timeout, unsigned seed)
{
    world *made = allocate(1, sizeof *made);
    *made = (world){.size = size,
                    .seed = seed,
                    .random = {0x330e, (unsigned short)seed, (unsigned short)size},
                    .now = SECOND,
                    .actors = allocate((size_t)size, sizeof(actor)),
                    .cards = allocate((size_t)size, sizeof(rank_card))};
    for (int rank = 0; rank < size; rank++) {
        made->cards[rank] = (rank_card){.pid = 800 + rank, .peer_timeout = peer_timeout};
        made->cards[rank].nics.count = 2;
        snprintf(made->cards[rank].host, sizeof made->cards[rank].host, "node%d", rank);
        made->actors[rank].world = made;
        made->actors[rank].roster = (roster){.rank = rank, .size = size, .cards = made->cards};
    }
    for (int rank = 0; rank < size; rank++) {
        actor *self = &made->actors[rank];
        detector_port port = {on_send, on_watch, on_left, on_nic, on_compare, on_recall, self};
        expect(detector_init(&self->detector, &self->roster, &port, made->now));
    }

    world_run(made, (10 + world_pick(made, 20)) * STEP);
    for (int rank = 0; rank < size; rank++)
        expect(detector_is_connected(&made->actors[rank].detector));
    return made;
}

void world_free(world *world)
{
    for (int rank = 0; rank < world->size; rank++) {
        actor *self = &world->actors[rank];
        while (self->edges) {
            edge *end = self->edges;
            self->edges = end->next;
            close_end(self, end);
            free(end);
        }
        detector_free(&self->detector);
    }
    free(world->actors);
    free(world->cards);
    free(world);
}

void world_kill(world *world, int rank)
{
    actor *self = &world->actors[rank];
    self->state = ACTOR_GONE;
    for (edge *each = self->edges; each; each = each->next)
        mail(self, each, NULL);
}

void world_leave(world *world, int rank)
{
    actor *self = &world->actors[rank];
    detector_observe(&self->detector, &self->work);
    detector_leave(&self->detector, world->now);
    self->ticks_at = world->now;
}

void world_reset(world *world, int rank)
{
    actor *self = &world->actors[rank];
    self->ticks_at = world->now;
    for (edge *each = self->edges; each; each = each->next)
        break_edge(self, each);
}

void world_idle(world *world, int rank, uint64_t count)
{
    world->actors[rank].work = (workload){.posted = count, .finished = count};
    world->actors[rank].ticks_at = world->now;
}

void world_post(world *world, int rank, uint64_t number, nanos timeout)
{
    world_idle(world, rank, number);
    workload *work = &world->actors[rank].work;
    work->posted++;
    work->has_head[QUEUE_HOST] = true;
    work->heads[QUEUE_HOST] = (ledger_view){
        .number = number,
        .signature = {.count = 1024, .number = (uint32_t)number, .kind = OP_ALLREDUCE},
        .stage = STAGE_RUNNING,
        .waiting_for = (rank + 1) % world->size,
        .since = world->now,
        .deadline = world->now + timeout,
    };
}

void world_transferred(world *world, int rank, op_signature which, uint32_t count)
{
    actor *self = &world->actors[rank];
    int place = tally_place(which.on_stream, which.kind, which.root);
    self->transfers_posted.counts[place] = count;
    self->transfers_finished.counts[place] = count;
    self->work.transfers_posted = &self->transfers_posted;
    self->work.transfers_finished = &self->transfers_finished;
    self->work.other_count = 0;
    self->ticks_at = world->now;
}

ledger_view *world_transfer(world *world, int rank, op_signature which, nanos timeout)
{
    actor *self = &world->actors[rank];
    if (!which.is_captured) {
        world_transferred(world, rank, which, which.number);
        self->transfers_posted.counts[tally_place(which.on_stream, which.kind, which.root)]++;
    }
    self->transfer = (ledger_view){.number = which.number,
                                   .signature = which,
                                   .waiting_for = -1,
                                   .since = world->now,
                                   .deadline = world->now + timeout};
    self->work.others = &self->transfer;
    self->work.other_count = 1;
    self->ticks_at = world->now;
    return &self->transfer;
}

void world_expect_no_failure(const world *world)
{
    for (int rank = 0; rank < world->size; rank++)
        if (world->actors[rank].has_failed)
            fail("seed %u, %d ranks: rank %d says: %s", world->seed, world->size, rank,
                 world->actors[rank].failure.verdict.message);
}

void world_expect_failure_at(const world *world, int rank, belay_status cause, int blamed,
                             const char *words)
{
    const actor *self = &world->actors[rank];
    const verdict *got = &self->failure.verdict;
    if (!self->has_failed || got->cause != cause || self->failure.rank != blamed ||
        !strstr(got->message, words))
        fail("seed %u, %d ranks: rank %d should blame %d (%d, \"%s\"), but blames %d (%d, \"%s\")",
             world->seed, world->size, rank, blamed, cause, words, self->failure.rank,
             (int)got->cause, got->message);
}

void world_expect_failure(const world *world, belay_status cause, int blamed, const char *words)
{
    for (int rank = 0; rank < world->size; rank++) {
        const actor *self = &world->actors[rank];
        if (rank != blamed && (self->state == ACTOR_RUNNING || self->has_failed))
            world_expect_failure_at(world, rank, cause, blamed, words);
    }
}

void in_many_worlds(int least_size, void (*story)(world *world))
{
    static const int sizes[] = {2, 3, 4, 5, 8, 13, 33, 64};
    for (size_t i = 0; i < count_of(sizes); i++) {
        unsigned seeds = sizes[i] < 30 ? 8 : 2;
        for (unsigned seed = 1; sizes[i] >= least_size && seed <= seeds; seed++) {
            world *made = world_new(sizes[i], STORY_PEER_TIMEOUT, seed);
            story(made);
            world_free(made);
        }
    }
}
