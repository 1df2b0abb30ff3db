/* Runs every rank's schedule on symbols instead of numbers. */

#include <stdlib.h>

#include "coll/schedule.h"
#include "harness/check.h"
#include "util/list.h"

/* One part of the inputs of ranks `first` to `first + ranks - 1`, combined in that order. */
typedef struct symbol {
    uint32_t part;
    int first;
    int ranks; /* 0: nothing is here */
} symbol;

typedef struct group {
    int size;
    uint32_t parts;
    schedule *schedules;
    symbol *inputs;  /* [rank][part] */
    symbol *outputs; /* the same array, if in place */
    symbol *arrived; /* [receiver][sender], from the step before */
    symbol *sent;
    int *parts_sent; /* [rank] */
} group;

static void *zeroed(size_t count, size_t bytes)
{
    expect(count > 0);
    void *made = calloc(count, bytes);
    expect(made);
    return made;
}

static group group_make(schedule_algorithm algorithm, int size, bool in_place)
{
    size_t ranks = (size_t)size;
    group g = {.size = size, .schedules = zeroed(ranks, sizeof(schedule))};

    for (int rank = 0; rank < size; rank++) {
        expect_equal(schedule_make(algorithm, rank, size, &g.schedules[rank]), BELAY_OK);
        expect_equal(g.schedules[rank].parts, g.schedules[0].parts);
        expect_equal(g.schedules[rank].step_count, g.schedules[0].step_count);
    }
    g.parts = g.schedules[0].parts;
    g.inputs = zeroed(ranks * g.parts, sizeof(symbol));
    g.outputs = in_place ? g.inputs : zeroed(ranks * g.parts, sizeof(symbol));
    g.arrived = zeroed(ranks * ranks, sizeof(symbol));
    g.sent = zeroed(ranks * ranks, sizeof(symbol));
    g.parts_sent = zeroed(ranks, sizeof(int));
    for (int rank = 0; rank < size; rank++)
        for (uint32_t part = 0; part < g.parts; part++)
            g.inputs[rank * g.parts + part] = (symbol){part, rank, 1};
    return g;
}

static void group_free(group *g)
{
    for (int rank = 0; rank < g->size; rank++)
        schedule_free(&g->schedules[rank]);
    if (g->outputs != g->inputs)
        free(g->outputs);
    free(g->inputs);
    free(g->schedules);
    free(g->arrived);
    free(g->sent);
    free(g->parts_sent);
}

static symbol take(group *g, int rank, schedule_port port, uint32_t part)
{
    if (port == PORT_INPUT)
        return g->inputs[rank * g->parts + part];

    expect(port >= 0 && port < g->size && port != rank);
    symbol message = g->arrived[rank * g->size + port];
    g->arrived[rank * g->size + port].ranks = 0;
    return message;
}

static void put(group *g, int rank, schedule_port port, symbol value)
{
    if (port == PORT_OUTPUT) {
        g->outputs[rank * g->parts + value.part] = value;
        return;
    }

    expect(port >= 0 && port < g->size && port != rank);
    expect_equal(g->sent[port * g->size + rank].ranks, 0);
    g->sent[port * g->size + rank] = value;
    g->parts_sent[rank]++;
}

static void run_move(group *g, int rank, const schedule_move *move)
{
    const schedule_port *ports = &g->schedules[rank].ports[move->first_port];
    expect(move->part < g->parts && move->sources > 0 && move->destinations > 0);

    symbol total = take(g, rank, ports[0], move->part);
    expect(total.ranks > 0 && total.part == move->part);
    for (uint32_t i = 1; i < move->sources; i++) {
        symbol next = take(g, rank, ports[i], move->part);
        /* Single inputs only: a partial result that travelled would be rounded twice. */
        expect(next.ranks == 1 && next.part == move->part);
        expect_equal(next.first, total.first + total.ranks);
        total.ranks++;
    }
    expect(move->sources == 1 || (int)move->sources == g->size);

    for (uint32_t i = 0; i < move->destinations; i++)
        put(g, rank, ports[move->sources + i], total);
}

static void run_step(group *g, int rank, uint32_t index)
{
    const schedule *own = &g->schedules[rank];
    const schedule_step *step = &own->steps[index];
    bool *is_touched = zeroed(g->parts, sizeof(bool));

    expect(step->moves > 0);
    for (uint32_t i = 0; i < step->moves; i++) {
        const schedule_move *move = &own->moves[step->first_move + i];
        run_move(g, rank, move);
        expect(!is_touched[move->part]); /* or the moves would depend on one another */
        is_touched[move->part] = true;
    }
    free(is_touched);
}

static void expect_no_message(const group *g)
{
    for (int i = 0; i < g->size * g->size; i++)
        expect_equal(g->arrived[i].ranks, 0);
}

static void run_all(group *g)
{
    for (uint32_t step = 0; step < g->schedules[0].step_count; step++) {
        for (int rank = 0; rank < g->size; rank++)
            run_step(g, rank, step);
        expect_no_message(g);

        symbol *emptied = g->arrived;
        g->arrived = g->sent;
        g->sent = emptied;
    }
    expect_no_message(g);
}

static void for_each_size(void (*check)(schedule_algorithm algorithm, int size))
{
    static const int larger[] = {65, 127, 200};

    for (int algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++) {
        for (int size = 1; size <= 64; size++)
            check(algorithm, size);
        for (size_t i = 0; i < count_of(larger); i++)
            check(algorithm, larger[i]);
    }
}

static void check_outputs(schedule_algorithm algorithm, int size)
{
    for (int in_place = 0; in_place < 2; in_place++) {
        group g = group_make(algorithm, size, in_place);
        run_all(&g);
        for (uint32_t i = 0; i < size * g.parts; i++) {
            expect_equal(g.outputs[i].part, i % g.parts);
            expect_equal(g.outputs[i].first, 0);
            expect_equal(g.outputs[i].ranks, size);
        }
        group_free(&g);
    }
}

TEST(every_output_is_all_inputs_once_in_rank_order)
{
    for_each_size(check_outputs);
}

static void check_cost(schedule_algorithm algorithm, int size)
{
    group g = group_make(algorithm, size, false);
    int exchanges = algorithm == ALLREDUCE_ONE_SHOT ? 1 : 2;

    run_all(&g);
    expect_equal(g.schedules[0].step_count, size == 1 ? 1 : exchanges + 1);
    /* Two-shot sends 2 (size - 1) / size of the buffer, and no allreduce can send less. */
    expect_equal(g.parts, algorithm == ALLREDUCE_ONE_SHOT ? 1 : size);
    for (int rank = 0; rank < size; rank++)
        expect_equal(g.parts_sent[rank], exchanges * (size - 1));
    group_free(&g);
}

TEST(one_shot_takes_one_exchange_and_two_shot_the_fewest_bytes)
{
    for_each_size(check_cost);
}

/* The peer that gets this rank's nth message. */
static int nth_destination(const schedule *own, int n)
{
    for (const schedule_move *move = own->moves; move < own->moves + own->move_count; move++)
        for (uint32_t i = 0; i < move->destinations; i++) {
            schedule_port port = own->ports[move->first_port + move->sources + i];
            if (port >= 0 && n-- == 0)
                return port;
        }
    return -1;
}

static void check_rotation(schedule_algorithm algorithm, int size)
{
    group g = group_make(algorithm, size, false);

    for (int n = 0; nth_destination(&g.schedules[0], n) >= 0; n++) {
        bool *is_hit = zeroed((size_t)size, sizeof(bool));
        for (int rank = 0; rank < size; rank++) {
            int peer = nth_destination(&g.schedules[rank], n);
            expect(peer >= 0 && !is_hit[peer]);
            is_hit[peer] = true;
        }
        free(is_hit);
    }
    group_free(&g);
}

TEST(ranks_in_step_never_send_to_the_same_peer)
{
    for_each_size(check_rotation);
}

TEST(a_rank_outside_the_group_is_refused)
{
    schedule made = {0};

    expect_equal(schedule_make(ALLREDUCE_ONE_SHOT, 2, 2, &made), BELAY_ERR_INVALID);
    expect_equal(schedule_make(ALLREDUCE_ONE_SHOT, -1, 2, &made), BELAY_ERR_INVALID);
    expect_equal(schedule_make(ALLREDUCE_TWO_SHOT, 0, 0, &made), BELAY_ERR_INVALID);
    expect_equal(schedule_make(ALGORITHM_COUNT, 0, 2, &made), BELAY_ERR_INVALID);
    schedule_free(&made);
}
