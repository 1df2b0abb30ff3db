#include "coll/draft.h"

#include <stdlib.h>
#include <string.h>

#include "util/refusal.h"

#define PAIR_MESSAGES 2

typedef enum direction {
    OUTGOING,
    INCOMING
} direction;

typedef struct one_way {
    schedule_message messages[PAIR_MESSAGES];
    uint16_t steps[PAIR_MESSAGES];
    uint16_t count;
} one_way;

typedef struct traffic {
    one_way ways[2];
} traffic;

void draft_start(draft *d, const topology *group, schedule_choice choice)
{
    *d = (draft){
        .rank = group->rank,
        .size = group->size,
        .root = choice.root,
        .widening = choice.widening,
        .made = {.parts = 1, .message_cells = 1},
        .traffic = calloc((size_t)group->size, sizeof(traffic)),
    };
    d->status = d->traffic ? BELAY_OK : BELAY_ERR_NO_MEMORY;
}

static void require(draft *d, bool holds)
{
    if (!holds && d->status == BELAY_OK)
        d->status = BELAY_ERR_INTERNAL;
}

/* Gives the array, with room for one more unless the draft has failed. */
static void *grow(draft *d, void *array, uint32_t count, uint32_t *room, size_t item_bytes)
{
    if (count < *room || d->status != BELAY_OK)
        return array;

    *room = *room ? 2 * *room : 16;
    void *larger = realloc(array, *room * item_bytes);
    if (!larger)
        d->status = BELAY_ERR_NO_MEMORY;
    return larger ? larger : array;
}

void draft_begin(draft *d, int step, int part)
{
    require(d, (uint32_t)step < d->made.step_count);
    d->moves = grow(d, d->moves, d->made.move_count, &d->move_room, sizeof *d->moves);
    if (d->status != BELAY_OK)
        return;
    d->moves[d->made.move_count++] = (draft_move){
        .move = {.first_port = d->made.port_count, .part = (uint32_t)part},
        .step = (uint32_t)step,
        .turn = (uint32_t)d->size,
    };
}

/* Returns the first of the cells that it takes. */
static uint16_t take_cells(draft *d, one_way *way, const draft_move *open, unsigned cells)
{
    unsigned i = 0;

    while (i < way->count && way->steps[i] != open->step)
        i++;
    require(d, i < PAIR_MESSAGES);
    if (i == PAIR_MESSAGES)
        return 0;

    schedule_message *message = &way->messages[i];
    if (i == way->count)
        way->steps[way->count++] = (uint16_t)open->step;
    if (message->cells == 0 || open->move.part < message->part)
        message->part = open->move.part;
    message->cells += cells;
    require(d, message->cells <= d->made.message_cells);
    return message->cells - cells;
}

/* Each rank turns to a different peer first, so that no one is everyone's first; and it reads in
 * the order in which the peers turn to it. */
static int peer_at(const draft *d, direction way, int distance)
{
    return (d->rank + (way == OUTGOING ? distance : d->size - distance)) % d->size;
}

static uint32_t distance_to(const draft *d, direction way, int peer)
{
    return (uint32_t)((d->size + (way == OUTGOING ? peer - d->rank : d->rank - peer)) % d->size);
}

static void add_port(draft *d, schedule_port port, direction way)
{
    d->ports = grow(d, d->ports, d->made.port_count, &d->port_room, sizeof *d->ports);
    if (d->status != BELAY_OK)
        return;

    draft_move *open = &d->moves[d->made.move_count - 1];
    unsigned cells = port.is_wide ? d->widening : 1;
    if (port.place == PORT_SCRATCH)
        require(d, port.index + cells <= d->made.scratch_cells);
    if (port.place >= 0) {
        port.index = take_cells(d, &d->traffic[port.place].ways[way], open, cells);
        if (open->turn == (uint32_t)d->size)
            open->turn = distance_to(d, way, port.place);
    }
    d->ports[d->made.port_count++] = port;
    if (way == INCOMING)
        open->move.sources++;
    else
        open->move.destinations++;
}

void draft_from(draft *d, schedule_port port)
{
    add_port(d, port, INCOMING);
}

void draft_to(draft *d, schedule_port port)
{
    add_port(d, port, OUTGOING);
}

void draft_copy(draft *d, int step, int part, schedule_port source, schedule_port destination)
{
    draft_begin(d, step, part);
    draft_from(d, source);
    draft_to(d, destination);
}

/* ---- From the draft to the schedule ---- */

static uint16_t first_step(const one_way *way)
{
    return way->count > 1 && way->steps[1] < way->steps[0] ? way->steps[1] : way->steps[0];
}

/* Where data goes one way only, a signature crosses it, so that the sender too sees a mismatch. */
static void add_signatures(draft *d)
{
    for (int peer = 0; peer < d->size; peer++) {
        one_way *out = &d->traffic[peer].ways[OUTGOING];
        one_way *in = &d->traffic[peer].ways[INCOMING];

        if (out->count && !in->count)
            *in = (one_way){.count = 1, .steps = {(uint16_t)(first_step(out) + 1)}};
        if (in->count && !out->count)
            *out = (one_way){.count = 1, .steps = {(uint16_t)(first_step(in) - 1)}};
        for (unsigned i = 0; i < out->count; i++)
            d->made.steps[out->steps[i]].sends++;
        for (unsigned i = 0; i < in->count; i++)
            d->made.steps[in->steps[i]].receives++;
        d->made.message_count += out->count + in->count;
    }
}

static void place_messages(draft *d)
{
    schedule *made = &d->made;
    uint32_t end = 0;

    /* Each step is filled from its end, which leaves first_message where it belongs. */
    for (schedule_step *step = made->steps; step < made->steps + made->step_count; step++)
        step->first_message = end += step->sends + step->receives;
    for (int way = INCOMING; way >= OUTGOING; way--)
        for (int distance = d->size - 1; distance > 0; distance--) {
            int peer = peer_at(d, way, distance);
            one_way *pair = &d->traffic[peer].ways[way];
            for (unsigned i = 0; i < pair->count; i++) {
                pair->messages[i].peer = (int16_t)peer;
                made->messages[--made->steps[pair->steps[i]].first_message] = pair->messages[i];
            }
        }
}

static int compare_moves(const void *left, const void *right)
{
    const draft_move *a = left;
    const draft_move *b = right;

    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    if (a->turn != b->turn)
        return a->turn < b->turn ? -1 : 1;
    return a->move.first_port < b->move.first_port ? -1 : a->move.first_port > b->move.first_port;
}

static void place_moves(draft *d)
{
    schedule *made = &d->made;
    uint32_t ports = 0;

    qsort(d->moves, made->move_count, sizeof *d->moves, compare_moves);
    for (uint32_t i = 0; i < made->move_count; i++) {
        schedule_move move = d->moves[i].move;
        uint32_t count = move.sources + move.destinations;

        memcpy(&made->ports[ports], &d->ports[move.first_port], count * sizeof *d->ports);
        move.first_port = ports;
        ports += count;
        made->moves[i] = move;
        made->steps[d->moves[i].step].moves++;
    }
    for (uint32_t i = 1; i < made->step_count; i++)
        made->steps[i].first_move = made->steps[i - 1].first_move + made->steps[i - 1].moves;
}

static belay_status fill(draft *d)
{
    schedule *made = &d->made;

    made->steps = calloc(made->step_count, sizeof *made->steps);
    made->moves = calloc(made->move_count, sizeof *made->moves);
    made->ports = calloc(made->port_count, sizeof *made->ports);
    if (!made->steps || !made->moves || !made->ports)
        return BELAY_ERR_NO_MEMORY;
    place_moves(d);

    add_signatures(d);
    made->messages = calloc(made->message_count + 1, sizeof *made->messages);
    if (!made->messages)
        return BELAY_ERR_NO_MEMORY;
    place_messages(d);
    return BELAY_OK;
}

belay_status draft_finish(draft *d, schedule *made)
{
    belay_status status = d->status == BELAY_OK ? fill(d) : d->status;

    free(d->moves);
    free(d->ports);
    free(d->traffic);
    if (status == BELAY_OK) {
        *made = d->made;
        return BELAY_OK;
    }

    schedule_free(&d->made);
    return refuse(status, "%s",
                  status == BELAY_ERR_NO_MEMORY ? "out of memory for a schedule"
                                                : "a schedule breaks its own limits");
}

void schedule_free(schedule *made)
{
    free(made->steps);
    free(made->moves);
    free(made->ports);
    free(made->messages);
    *made = (schedule){0};
}
