#include "sim/agreement/mesh.h"

#include <stdlib.h>
#include <string.h>

typedef struct letter {
    struct letter *next;
    nanos arrives_at;
    news_kind kind;
    uint32_t bytes;
    uint64_t data[];
} letter;

typedef enum lane_kind {
    LANE_MAIN,
    LANE_SECOND,
    LANE_PLEDGE,
    LANES
} lane_kind;

typedef struct lane {
    letter *first;
    letter *last;
} lane;

typedef struct node node;

/* One rank's end of what joins it to a peer, with what is on its way to that rank. */
typedef struct end {
    node *own;
    struct end *far;
    lane lanes[LANES];
    bool is_wanted;
    bool is_open;
    bool was_open;
    bool is_dialling;
    bool is_pledged;
    bool has_disowned;
} end;

typedef struct neighbour {
    int rank;
    end *end;
} neighbour;

struct node {
    mesh *mesh;
    int rank;
    bool is_paused;
    bool is_closed;
    bool has_vanished;
    bool has_ended_pledges;
    uint32_t before;
    uint32_t behind;
    nanos lag;
    int neighbour_count;
    neighbour *neighbours;
};

struct mesh {
    agenda *time;
    mesh_plan plan;
    int size;
    uint32_t walls;
    uint32_t rejecting;
    node nodes[];
};

mesh *mesh_new(agenda *time, int size, const mesh_plan *plan)
{
    mesh *self = sim_allocate(1, sizeof *self + (size_t)size * sizeof(node));
    *self = (mesh){.time = time, .plan = *plan, .size = size};
    for (int rank = 0; rank < size; rank++)
        self->nodes[rank] = (node){.mesh = self, .rank = rank};
    return self;
}

static void drop_after(lane *way, int kept)
{
    letter **link = &way->first;
    for (; *link && kept; kept--, link = &(*link)->next)
        way->last = *link;
    while (*link) {
        letter *dropped = *link;
        *link = dropped->next;
        free(dropped);
    }
}

void mesh_free(mesh *self)
{
    for (node *each = self->nodes; each < self->nodes + self->size; each++) {
        for (int i = 0; i < each->neighbour_count; i++) {
            for (int kind = 0; kind < LANES; kind++)
                drop_after(&each->neighbours[i].end->lanes[kind], 0);
            free(each->neighbours[i].end);
        }
        free(each->neighbours);
    }
    free(self);
}

static end *add_end(node *own, int peer)
{
    size_t count = (size_t)own->neighbour_count++;
    if (count % 8 == 0)
        own->neighbours = sim_resize(own->neighbours, (count + 8) * sizeof(neighbour));
    end *made = sim_allocate(1, sizeof *made);
    made->own = own;
    own->neighbours[count] = (neighbour){peer, made};
    return made;
}

static end *end_of(mesh *self, int rank, int peer)
{
    node *own = &self->nodes[rank];
    for (int i = 0; i < own->neighbour_count; i++)
        if (own->neighbours[i].rank == peer)
            return own->neighbours[i].end;

    end *near = add_end(own, peer);
    near->far = add_end(&self->nodes[peer], rank);
    near->far->far = near;
    return near;
}

static uint32_t walls_ahead(const end *from)
{
    return from->own->before & from->far->own->behind & from->own->mesh->walls;
}

static nanos delay_from(const node *sender)
{
    const mesh *self = sender->mesh;
    return self->plan.latency + agenda_span(self->time, self->plan.jitter + sender->lag);
}

static void tell(const end *at, news_kind kind, const void *data, size_t bytes)
{
    const mesh_plan *plan = &at->own->mesh->plan;
    plan->deliver(plan->arg, at->own->rank, at->far->own->rank, kind, data, bytes);
}

/* ---- Dialling ---- */

static void dial(void *arg);

static void dial_in(end *from, nanos delay)
{
    if (from->is_dialling || !from->is_wanted || from->is_open || from->own->is_closed)
        return;
    from->is_dialling = true;
    agenda_add(from->own->mesh->time, delay, dial, from);
}

static void close_end(end *at)
{
    at->is_open = false;
    drop_after(&at->lanes[LANE_MAIN], 0);
    drop_after(&at->lanes[LANE_SECOND], 0);
    dial_in(at, delay_from(at->own));
}

static void connect_ends(end *near)
{
    mesh *self = near->own->mesh;
    end *far = near->far;
    if (!near->was_open && !near->own->has_ended_pledges && !far->own->has_ended_pledges)
        near->is_pledged = far->is_pledged =
            agenda_pick(self->time, 100) < self->plan.pledge_percent;
    drop_after(&far->lanes[LANE_MAIN], 0);
    drop_after(&near->lanes[LANE_MAIN], 0);
    near->is_open = near->was_open = far->is_open = far->was_open = true;
    tell(near, NEWS_CONNECTED, NULL, 0);
    tell(far, NEWS_CONNECTED, NULL, 0);
}

static void dial(void *arg)
{
    end *near = arg;
    const node *own = near->own;
    const node *peer = near->far->own;
    const mesh *self = own->mesh;
    near->is_dialling = false;
    if (!near->is_wanted || near->is_open || own->is_closed)
        return;

    bool is_rejected = walls_ahead(near) & self->rejecting;
    bool is_reached = !walls_ahead(near) && !walls_ahead(near->far) && !peer->has_vanished;
    bool is_refused = (is_rejected && near->was_open) || (is_reached && peer->is_closed);
    if (is_refused && !own->is_paused)
        tell(near, NEWS_GONE, NULL, 0);
    else if (is_reached && !own->is_paused && !peer->is_paused)
        connect_ends(near);
    dial_in(near, self->plan.redial);
}

void mesh_watch(mesh *self, int rank, int peer, bool is_wanted)
{
    end *near = end_of(self, rank, peer);
    near->is_wanted = is_wanted;
    dial_in(near, delay_from(near->own));
}

/* ---- Carrying ---- */

static void take(end *at, const letter *got)
{
    bool is_of_pledge = got->kind == NEWS_PROOF || got->kind == NEWS_DISOWNED;
    if (at->own->is_closed || !(at->is_open || is_of_pledge))
        return;
    if (got->kind == NEWS_RESET || got->kind == NEWS_GONE)
        close_end(at);
    if (got->kind != NEWS_RESET)
        tell(at, got->kind, got->data, got->bytes);
}

static void take_first(end *at, lane *way)
{
    letter *got = way->first;
    way->first = got->next;
    take(at, got);
    free(got);
}

static void read_end(void *arg)
{
    end *at = arg;
    if (at->own->is_paused || walls_ahead(at->far))
        return;

    nanos now = at->own->mesh->time->now;
    lane *second = &at->lanes[LANE_SECOND];
    for (lane *way = at->lanes; way < at->lanes + LANES; way++) {
        while (way->first && way->first->arrives_at <= now) {
            /* An orderly close comes after all that was sent. */
            bool must_wait = way->first->kind == NEWS_GONE && second->first;
            take_first(at, must_wait ? second : way);
        }
    }
}

static void post(end *from, lane_kind by, news_kind kind, const void *data, size_t bytes)
{
    agenda *time = from->own->mesh->time;
    nanos delay = delay_from(from->own) * (by == LANE_MAIN ? 1 : 1 + agenda_pick(time, 3));
    letter *sent = sim_resize(NULL, sizeof *sent + bytes);
    *sent = (letter){.arrives_at = time->now + delay, .kind = kind, .bytes = (uint32_t)bytes};
    if (bytes)
        memcpy(sent->data, data, bytes);

    lane *way = &from->far->lanes[by];
    *(way->first ? &way->last->next : &way->first) = sent;
    way->last = sent;
    agenda_add(time, delay, read_end, from->far);
}

static void reset(end *near)
{
    if (!near->is_open)
        return;
    drop_after(&near->far->lanes[LANE_MAIN], 0);
    post(near, LANE_MAIN, NEWS_RESET, NULL, 0);
    close_end(near);
}

void mesh_send(mesh *self, int rank, int peer, news_kind kind, const void *data, size_t bytes)
{
    end *near = end_of(self, rank, peer);
    if (walls_ahead(near) & self->rejecting)
        reset(near);
    if (!near->is_open || near->far->own->is_closed)
        return;

    int rails = kind == NEWS_MESSAGE && self->plan.reorders ? 1 + agenda_pick(self->time, 3) : 1;
    if (rails & 1)
        post(near, LANE_MAIN, kind, data, bytes);
    if (rails & 2)
        post(near, LANE_SECOND, kind, data, bytes);
}

void mesh_disown(mesh *self, int rank, int peer)
{
    end *near = end_of(self, rank, peer);
    if (near->is_pledged && !near->has_disowned)
        post(near, LANE_PLEDGE, NEWS_DISOWNED, NULL, 0);
    near->has_disowned = true;
}

void mesh_end_pledges(mesh *self, int rank)
{
    node *own = &self->nodes[rank];
    for (int i = 0; i < own->neighbour_count && !own->has_ended_pledges; i++) {
        end *near = own->neighbours[i].end;
        if (near->is_pledged && !near->has_disowned)
            post(near, LANE_PLEDGE, NEWS_PROOF, NULL, 0);
    }
    own->has_ended_pledges = true;
}

void mesh_close(mesh *self, int rank)
{
    node *own = &self->nodes[rank];
    mesh_end_pledges(self, rank);
    own->is_closed = true;
    for (int i = 0; i < own->neighbour_count; i++)
        if (own->neighbours[i].end->is_open)
            post(own->neighbours[i].end, LANE_MAIN, NEWS_GONE, NULL, 0);
}

/* ---- Faults ---- */

static void lose_last_words(node *own)
{
    agenda *time = own->mesh->time;
    for (int i = 0; i < own->neighbour_count; i++) {
        end *far = own->neighbours[i].end->far;
        if (!own->neighbours[i].end->is_open || agenda_one_in(time, 2))
            continue;
        drop_after(&far->lanes[LANE_MAIN], agenda_pick(time, 2));
        drop_after(&far->lanes[LANE_SECOND], 0);
    }
}

void mesh_crash(mesh *self, int rank)
{
    node *own = &self->nodes[rank];
    lose_last_words(own);
    for (int i = 0; i < own->neighbour_count; i++)
        if (agenda_one_in(self->time, 4))
            reset(own->neighbours[i].end);
    mesh_close(self, rank);
}

void mesh_vanish(mesh *self, int rank)
{
    node *own = &self->nodes[rank];
    lose_last_words(own);
    own->is_closed = own->has_vanished = true;
}

void mesh_pause(mesh *self, int rank, bool is_paused)
{
    node *own = &self->nodes[rank];
    own->is_paused = is_paused;
    for (int i = 0; i < own->neighbour_count && !is_paused; i++)
        read_end(own->neighbours[i].end);
}

void mesh_reset_connections(mesh *self, int rank)
{
    node *own = &self->nodes[rank];
    for (int i = 0; i < own->neighbour_count && !own->is_closed; i++)
        reset(own->neighbours[i].end);
}

void mesh_slow_down(mesh *self, int rank, nanos lag)
{
    self->nodes[rank].lag = lag;
}

void mesh_place(mesh *self, int rank, uint32_t before, uint32_t behind)
{
    self->nodes[rank].before |= before;
    self->nodes[rank].behind |= behind;
}

void mesh_raise_walls(mesh *self, uint32_t walls, bool rejects)
{
    self->walls |= walls;
    self->rejecting |= rejects ? walls : 0;
}

/* Each connection comes back in its own time: by a retransmission, or by a redial that replaces it.
 */
static void revive(end *at)
{
    mesh *self = at->own->mesh;
    if (!at->own->is_closed && !at->far->own->is_closed && agenda_one_in(self->time, 3))
        reset(at);
    for (lane *way = at->lanes; way < at->lanes + LANES; way++) {
        if (!way->first)
            continue;
        nanos delay = agenda_span(self->time, self->plan.redial / 2);
        way->first->arrives_at = self->time->now + delay;
        agenda_add(self->time, delay, read_end, at);
    }
}

void mesh_lower_walls(mesh *self, uint32_t walls)
{
    for (node *each = self->nodes; each < self->nodes + self->size; each++)
        for (int i = 0; i < each->neighbour_count; i++)
            if (walls_ahead(each->neighbours[i].end->far) & walls)
                revive(each->neighbours[i].end);
    self->walls &= ~walls;
}
