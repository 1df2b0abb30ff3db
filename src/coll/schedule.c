#include "coll/schedule.h"

#include <stdlib.h>

#include "util/refusal.h"

/* An algorithm runs twice: on a schedule with no arrays, which counts, and then to fill them. */
typedef struct builder {
    schedule *made;
    int rank;
    int size;
    schedule_move move; /* the one being built */
} builder;

static void begin_step(builder *b)
{
    schedule *made = b->made;

    if (made->steps)
        made->steps[made->step_count] = (schedule_step){.first_move = made->move_count};
    made->step_count++;
}

static void begin_move(builder *b, int part)
{
    b->move = (schedule_move){.part = (uint32_t)part, .first_port = b->made->port_count};
}

static void add_port(builder *b, schedule_port port)
{
    if (b->made->ports)
        b->made->ports[b->made->port_count] = port;
    b->made->port_count++;
}

static void from(builder *b, schedule_port port)
{
    add_port(b, port);
    b->move.sources++;
}

static void to(builder *b, schedule_port port)
{
    add_port(b, port);
    b->move.destinations++;
}

static void end_move(builder *b)
{
    schedule *made = b->made;

    if (made->moves) {
        made->moves[made->move_count] = b->move;
        made->steps[made->step_count - 1].moves++;
    }
    made->move_count++;
}

/* Each rank starts with a different peer, so that no one is everyone's first. */
static int peer_after(const builder *b, int distance)
{
    return (b->rank + distance) % b->size;
}

static int peer_before(const builder *b, int distance)
{
    return (b->rank + b->size - distance) % b->size;
}

/* Always in rank order: that is what gives every rank and algorithm the same bits. */
static void from_everyone(builder *b)
{
    for (int rank = 0; rank < b->size; rank++)
        from(b, rank == b->rank ? PORT_INPUT : rank);
}

static void to_all_peers(builder *b)
{
    for (int distance = 1; distance < b->size; distance++)
        to(b, peer_after(b, distance));
}

static void build_one_shot(builder *b)
{
    b->made->parts = 1;

    begin_step(b);
    begin_move(b, 0);
    from(b, PORT_INPUT);
    to_all_peers(b);
    end_move(b);

    begin_step(b);
    begin_move(b, 0);
    from_everyone(b);
    to(b, PORT_OUTPUT);
    end_move(b);
}

static void copy_part(builder *b, int part, schedule_port source, schedule_port destination)
{
    begin_move(b, part);
    from(b, source);
    to(b, destination);
    end_move(b);
}

static void build_two_shot(builder *b)
{
    b->made->parts = (uint32_t)b->size;

    begin_step(b);
    for (int distance = 1; distance < b->size; distance++)
        copy_part(b, peer_after(b, distance), PORT_INPUT, peer_after(b, distance));

    begin_step(b);
    begin_move(b, b->rank);
    from_everyone(b);
    to(b, PORT_OUTPUT);
    to_all_peers(b);
    end_move(b);

    /* Backwards, which is the order in which the peers turn to this rank. */
    begin_step(b);
    for (int distance = 1; distance < b->size; distance++)
        copy_part(b, peer_before(b, distance), peer_before(b, distance), PORT_OUTPUT);
}

static void build_alone(builder *b)
{
    b->made->parts = 1;

    begin_step(b);
    copy_part(b, 0, PORT_INPUT, PORT_OUTPUT);
}

static void build(schedule_algorithm algorithm, int rank, int size, schedule *made)
{
    static void (*const algorithms[ALGORITHM_COUNT])(builder *) = {
        [ALLREDUCE_ONE_SHOT] = build_one_shot,
        [ALLREDUCE_TWO_SHOT] = build_two_shot,
    };
    builder b = {.made = made, .rank = rank, .size = size};

    if (size == 1)
        build_alone(&b);
    else
        algorithms[algorithm](&b);
}

belay_status schedule_make(schedule_algorithm algorithm, int rank, int size, schedule *made)
{
    if ((unsigned)algorithm >= ALGORITHM_COUNT || rank < 0 || rank >= size)
        return refuse(BELAY_ERR_INVALID, "no schedule %d for rank %d of %d", algorithm, rank, size);

    schedule counted = {0};
    build(algorithm, rank, size, &counted);

    schedule filled = {
        .steps = calloc(counted.step_count, sizeof(schedule_step)),
        .moves = calloc(counted.move_count, sizeof(schedule_move)),
        .ports = calloc(counted.port_count, sizeof(schedule_port)),
    };
    if (!filled.steps || !filled.moves || !filled.ports) {
        schedule_free(&filled);
        return refuse(BELAY_ERR_NO_MEMORY, "out of memory for a schedule");
    }

    build(algorithm, rank, size, &filled);
    *made = filled;
    return BELAY_OK;
}

void schedule_free(schedule *made)
{
    free(made->steps);
    free(made->moves);
    free(made->ports);
    *made = (schedule){0};
}
