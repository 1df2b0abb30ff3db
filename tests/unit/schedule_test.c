/* Runs every rank's schedule on symbols instead of numbers, and holds it to schedule.h. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coll/algorithms.h"
#include "harness/check.h"
#include "util/list.h"

#define WIDENING 4

typedef enum form {
    FORM_NONE,
    FORM_INPUT,
    FORM_WIDE,
    FORM_FILLER, /* the further cells of a wide value */
    FORM_ROUNDED
} form;

/* Some ranks' inputs, combined. */
typedef struct symbol {
    uint32_t sum;   /* of their names: the same in any order */
    uint32_t order; /* differs if they were combined in another way */
    uint16_t part;
    uint8_t form;
    uint8_t written_in; /* the step, from 1 */
    uint8_t read_in;
} symbol;

typedef struct letter {
    schedule_message message; /* whose peer is the sender */
    symbol *cells;
    struct letter *next;
} letter;

typedef struct member {
    schedule steps;
    symbol *input; /* [segment][part] */
    symbol *output;
    symbol *memory;
    symbol *scratch;
    letter *mail[2]; /* by the parity of the step that receives it */
} member;

typedef struct world {
    topology group;
    schedule_choice choice;
    member *members;
    uint32_t parts;
    letter **from; /* per peer, for the step that is running */
    letter **to;
    double *imported; /* per island, in segments */
    double *sent;     /* per rank, likewise */
} world;

static char context[128];

static void explain(void)
{
    fprintf(stderr, "%s\n", context);
}

static void *zeroed(size_t count, size_t bytes)
{
    void *made = calloc(count + 1, bytes);

    expect(made);
    return made;
}

static uint32_t mix(uint32_t a, uint32_t b)
{
    uint64_t x = ((uint64_t)a << 32 | b) * 0x9e3779b97f4a7c15u + 1;

    x = (x ^ x >> 31) * 0xbf58476d1ce4e5b9u;
    return (uint32_t)(x >> 32);
}

/* ---- Layouts ---- */

typedef enum layout {
    ONE_ISLAND,
    ALL_APART,
    IN_EIGHTS,
    IN_PAIRS,
    INTERLEAVED,
    LOPSIDED,
    SCATTERED,
    LAYOUT_COUNT
} layout;

static topology lay_out(layout kind, int size)
{
    static int island[4096];

    for (int rank = 0; rank < size; rank++) {
        uint32_t dice = mix((uint32_t)rank, (uint32_t)size);
        int lowest[LAYOUT_COUNT] = {
            [ALL_APART] = rank,
            [IN_EIGHTS] = rank - rank % 8,
            [IN_PAIRS] = rank - rank % 2,
            [INTERLEAVED] = rank % 3,
            [LOPSIDED] = rank % 2 ? 1 : rank,
            [SCATTERED] = rank == 0 || dice % 4 == 0 ? rank : island[dice / 4 % (uint32_t)rank],
        };
        island[rank] = lowest[kind];
    }
    return (topology){.size = size, .island = island};
}

/* ---- What each collective must give ---- */

static bool reduces(op_kind kind)
{
    return kind == OP_ALLREDUCE || kind == OP_BARRIER || kind == OP_REDUCE ||
           kind == OP_REDUCE_SCATTER;
}

static bool has_root(op_kind kind)
{
    return kind == OP_REDUCE || kind == OP_GATHER || kind == OP_SCATTER || kind == OP_BROADCAST;
}

static int input_segments(const world *w, int rank)
{
    op_kind kind = w->choice.kind;

    if ((kind == OP_SCATTER || kind == OP_BROADCAST) && rank != w->choice.root)
        return 0;
    return kind == OP_SCATTER || kind == OP_REDUCE_SCATTER || kind >= OP_ALLTOALL ? w->group.size
                                                                                  : 1;
}

static int output_segments(const world *w, int rank)
{
    op_kind kind = w->choice.kind;

    if ((kind == OP_GATHER || kind == OP_REDUCE) && rank != w->choice.root)
        return 0;
    return kind == OP_GATHER || kind == OP_ALLGATHER || kind >= OP_ALLTOALL ? w->group.size : 1;
}

static uint32_t expected_sum(const world *w, int rank, int segment)
{
    op_kind kind = w->choice.kind;
    bool picks_own = kind == OP_REDUCE_SCATTER || kind == OP_SCATTER || kind >= OP_ALLTOALL;
    uint32_t wanted = picks_own ? (uint32_t)rank : 0;
    uint32_t sum = 0;

    if (!reduces(kind))
        return mix(
            (uint32_t)(kind == OP_SCATTER || kind == OP_BROADCAST ? w->choice.root : segment),
            wanted);
    for (int source = 0; source < w->group.size; source++)
        sum += mix((uint32_t)source, wanted);
    return sum;
}

/* ---- The machine ---- */

static void add_member(world *w, int rank, bool in_place)
{
    member *m = &w->members[rank];
    size_t inputs = (size_t)input_segments(w, rank) * w->parts;
    size_t outputs = (size_t)output_segments(w, rank) * w->parts;
    size_t own = (size_t)rank * w->parts;

    m->memory = zeroed(inputs + outputs, sizeof(symbol));
    m->input = m->memory + (in_place && inputs && outputs > inputs ? own : 0);
    m->output = m->memory + (!in_place ? inputs : outputs && inputs > outputs ? own : 0);
    m->scratch = zeroed(m->steps.scratch_cells, sizeof(symbol));
    for (size_t i = 0; i < inputs; i++) {
        uint32_t name = mix((uint32_t)rank, (uint32_t)(i / w->parts));
        m->input[i] = (symbol){name, name, (uint16_t)(i % w->parts), .form = FORM_INPUT};
    }
}

static symbol *locate(world *w, int rank, schedule_port port, uint32_t part, letter **mail)
{
    member *m = &w->members[rank];
    uint32_t end = port.index + (port.is_wide ? WIDENING : 1u);

    if (port.place == PORT_SCRATCH) {
        expect(end <= m->steps.scratch_cells);
        return &m->scratch[port.index];
    }
    if (port.place >= 0) {
        letter *l = mail[port.place];
        expect(l && end <= l->message.cells && part >= l->message.part);
        return &l->cells[port.index];
    }

    bool is_input = port.place == PORT_INPUT;
    expect(!port.is_wide);
    expect(port.index < (is_input ? input_segments(w, rank) : output_segments(w, rank)));
    return &(is_input ? m->input : m->output)[port.index * w->parts + part];
}

static symbol combine(world *w, int rank, const schedule_move *move, uint8_t now)
{
    const schedule_port *ports = &w->members[rank].steps.ports[move->first_port];
    bool to_wide = ports[move->sources].is_wide;
    bool is_copy = move->sources == 1 && !ports[0].is_wide && !to_wide;
    symbol total = {0};

    for (uint32_t i = 0; i < move->sources; i++) {
        symbol *next = locate(w, rank, ports[i], move->part, w->from);
        expect(next->form != FORM_NONE && next->form != FORM_FILLER && next->part == move->part);
        expect(ports[i].is_wide == (next->form == FORM_WIDE));
        expect(is_copy || next->form != FORM_ROUNDED);
        /* The input must not have been overwritten, nor a message's cell be read twice. */
        expect(next->written_in < now && (ports[i].place != PORT_INPUT || !next->written_in));
        expect(ports[i].place < 0 || !next->read_in);
        for (int cell = 0; cell < (ports[i].is_wide ? WIDENING : 1); cell++) {
            expect(cell == 0 || next[cell].form == FORM_FILLER);
            next[cell].read_in = now;
        }
        total.sum += next->sum;
        total.order = i == 0 ? next->order : mix(total.order, next->order);
        total.form = is_copy ? next->form : to_wide ? FORM_WIDE : FORM_ROUNDED;
    }
    total.part = (uint16_t)move->part;
    total.written_in = now;
    return total;
}

static void run_move(world *w, int rank, const schedule_move *move, uint8_t now)
{
    const schedule_port *to = &w->members[rank].steps.ports[move->first_port + move->sources];

    expect(move->part < w->parts && move->sources > 0 && move->destinations > 0);
    for (uint32_t i = 0; i < move->destinations; i++) {
        const symbol *target = locate(w, rank, to[i], move->part, w->to);
        expect(to[i].place != PORT_INPUT && to[i].is_wide == to[0].is_wide);
        expect(target->read_in < now && target->written_in < now);
    }

    symbol total = combine(w, rank, move, now);
    for (uint32_t i = 0; i < move->destinations; i++) {
        symbol *target = locate(w, rank, to[i], move->part, w->to);
        target[0] = total;
        for (int cell = 1; to[i].is_wide && cell < WIDENING; cell++)
            target[cell] = (symbol){.form = FORM_FILLER, .written_in = now};
    }
}

static void open_mail(world *w, int rank, const schedule_step *step, uint32_t index)
{
    member *m = &w->members[rank];
    const schedule_message *messages = &m->steps.messages[step->first_message];
    uint32_t arrived = 0;

    for (letter *l = m->mail[index % 2]; l; l = l->next, arrived++)
        w->from[l->message.peer] = l;
    m->mail[index % 2] = NULL;
    expect_equal(arrived, step->receives);

    for (uint32_t i = 0; i < step->sends; i++) {
        int peer = messages[i].peer;
        letter *l = zeroed(0, sizeof *l);
        expect(peer != rank && !w->to[peer] && messages[i].cells <= m->steps.message_cells);
        *l = (letter){messages[i], zeroed(messages[i].cells, sizeof(symbol)),
                      w->members[peer].mail[(index + 1) % 2]};
        l->message.peer = (int16_t)rank;
        w->to[peer] = w->members[peer].mail[(index + 1) % 2] = l;
    }
}

static void close_mail(world *w, int rank, const schedule_step *step)
{
    const schedule_message *message = &w->members[rank].steps.messages[step->first_message];

    for (uint32_t i = 0; i < step->sends; i++, message++)
        w->to[message->peer] = NULL;
    for (uint32_t i = 0; i < step->receives; i++, message++) {
        letter *l = w->from[message->peer];
        expect(l && l->message.cells == message->cells && l->message.part == message->part);
        double segments = 0;
        for (uint32_t cell = 0; cell < message->cells; cell++) {
            expect(l->cells[cell].read_in);
            segments += l->cells[cell].form == FORM_FILLER ? 0 : 1.0 / w->parts;
        }
        w->sent[message->peer] += segments;
        if (w->group.island[rank] != w->group.island[message->peer])
            w->imported[w->group.island[rank]] += segments;
        w->from[message->peer] = NULL;
        free(l->cells);
        free(l);
    }
}

static void run_step(world *w, int rank, uint32_t index)
{
    const schedule *own = &w->members[rank].steps;
    const schedule_step *step = &own->steps[index];

    open_mail(w, rank, step, index);
    for (uint32_t i = 0; i < step->moves; i++)
        run_move(w, rank, &own->moves[step->first_move + i], (uint8_t)(index + 1));
    close_mail(w, rank, step);
}

static void check_pairs(const schedule *own, int size)
{
    uint8_t(*counts)[2] = zeroed((size_t)size, sizeof *counts);

    for (const schedule_step *step = own->steps; step < own->steps + own->step_count; step++)
        for (uint32_t i = 0; i < step->sends + step->receives; i++)
            expect(++counts[own->messages[step->first_message + i].peer][i < step->sends] <= 2);
    for (uint32_t i = 0; i < own->message_count; i++)
        expect(counts[own->messages[i].peer][0] && counts[own->messages[i].peer][1]);
    free(counts);
}

static void check_limits(const world *w, const schedule *own)
{
    const schedule *first = &w->members[0].steps;

    expect(own->parts == first->parts && own->step_count == first->step_count);
    expect(own->message_cells == first->message_cells && own->message_cells > 0);
    expect(own->scratch_cells == first->scratch_cells);
    check_pairs(own, w->group.size);
    if (w->group.size > 64)
        return;
    expect(own->message_cells <= SCHEDULE_CELLS_MAX && own->scratch_cells <= SCHEDULE_CELLS_MAX);
    expect(own->port_count <= 600 && own->message_count <= 300);
}

static uint32_t in_rank_order(const world *w, int rank)
{
    uint32_t segment = w->choice.kind == OP_REDUCE_SCATTER ? (uint32_t)rank : 0;
    uint32_t order = mix(0, segment);

    for (int source = 1; source < w->group.size; source++)
        order = mix(order, mix((uint32_t)source, segment));
    return order;
}

static void check_output(const world *w, int rank)
{
    const member *m = &w->members[rank];
    bool is_rounded = reduces(w->choice.kind) && w->group.size > 1;
    bool keeps_rank_order =
        is_rounded &&
        (w->choice.algorithm == ALGORITHM_SPLIT ||
         (w->choice.algorithm == ALGORITHM_DIRECT && w->choice.kind != OP_REDUCE_SCATTER));

    expect(!m->mail[0] && !m->mail[1]);
    for (int segment = 0; segment < output_segments(w, rank); segment++) {
        uint32_t sum = expected_sum(w, rank, segment);
        for (uint32_t part = 0; part < w->parts; part++) {
            const symbol *got = &m->output[segment * w->parts + part];
            expect(got->sum == sum && got->part == part);
            expect_equal(got->form, is_rounded ? FORM_ROUNDED : FORM_INPUT);
            if (keeps_rank_order)
                expect_equal(got->order, in_rank_order(w, rank));
            if (w->choice.kind == OP_ALLREDUCE)
                expect_equal(got->order, w->members[0].output[part].order);
        }
    }
}

typedef struct cost {
    uint32_t exchanges;
    uint32_t scratch_cells;
    uint32_t messages; /* these three: the most of any rank or island */
    double sent;
    double imported;
} cost;

static cost dismantle(world *w)
{
    const schedule *first = &w->members[0].steps;
    cost most = {.exchanges = first->step_count - 1, .scratch_cells = first->scratch_cells};

    for (int rank = 0; rank < w->group.size; rank++) {
        member *m = &w->members[rank];
        if (m->steps.message_count > most.messages)
            most.messages = m->steps.message_count;
        if (w->sent[rank] > most.sent)
            most.sent = w->sent[rank];
        if (w->imported[rank] > most.imported)
            most.imported = w->imported[rank];
        schedule_free(&m->steps);
        free(m->memory);
        free(m->scratch);
    }
    free(w->members);
    free((void *)w->from);
    free((void *)w->to);
    free(w->imported);
    free(w->sent);
    return most;
}

static cost simulate(topology group, schedule_choice choice, bool in_place)
{
    size_t size = (size_t)group.size;
    world w = {
        .group = group,
        .choice = choice,
        .members = zeroed(size, sizeof(member)),
        .from = (letter **)zeroed(size, sizeof(letter *)),
        .to = (letter **)zeroed(size, sizeof(letter *)),
        .imported = zeroed(size, sizeof(double)),
        .sent = zeroed(size, sizeof(double)),
    };

    w.choice.widening = reduces(choice.kind) ? WIDENING : 1;
    snprintf(context, sizeof context, "kind %d, algorithm %d, %d ranks, root %d, in place %d",
             choice.kind, choice.algorithm, group.size, choice.root, in_place);
    check_on_failure(explain);
    for (group.rank = 0; group.rank < group.size; group.rank++) {
        expect_equal(schedule_make(&group, w.choice, &w.members[group.rank].steps), BELAY_OK);
        w.parts = w.members[0].steps.parts;
        check_limits(&w, &w.members[group.rank].steps);
        add_member(&w, group.rank, in_place);
    }
    for (uint32_t step = 0; step < w.members[0].steps.step_count; step++)
        for (int rank = 0; rank < group.size; rank++)
            run_step(&w, rank, step);
    for (int rank = 0; rank < group.size; rank++)
        check_output(&w, rank);
    return dismantle(&w);
}

/* ---- The cases ---- */

static bool exists(op_kind kind, algorithm_id id)
{
    if (kind == OP_ALLTOALLV)
        return id == ALGORITHM_DIRECT;
    return id < ALGORITHM_SPLIT ||
           !(kind == OP_BARRIER || kind == OP_GATHER || kind == OP_SCATTER || kind == OP_ALLTOALL);
}

static void check_every_algorithm(layout shape, int size)
{
    topology group = lay_out(shape, size);

    for (op_kind kind = OP_ALLREDUCE; kind <= OP_ALLTOALLV; kind++)
        for (algorithm_id id = 0; id < ALGORITHM_COUNT; id++) {
            bool sees_islands = id == ALGORITHM_LOGARITHMIC || id == ALGORITHM_BY_ISLAND;
            uint32_t dice = mix(shape * OP_KIND_END + kind, (uint32_t)size);
            schedule_choice choice = {.kind = kind, .algorithm = id};
            if (!exists(kind, id) || (shape != ONE_ISLAND && !sees_islands))
                continue;
            choice.root = has_root(kind) ? (int)(dice % (uint32_t)size) : 0;
            simulate(group, choice, true);
            if (size < 12)
                simulate(group, choice, false);
        }
}

TEST(every_algorithm_is_right_on_every_layout)
{
    static const int larger[] = {26, 33, 50, 63, 64, 65};

    for (layout shape = 0; shape < LAYOUT_COUNT; shape++) {
        for (int size = 1; size <= 20; size++)
            check_every_algorithm(shape, size);
        for (size_t i = 0; i < count_of(larger); i++)
            check_every_algorithm(shape, larger[i]);
    }
}

static cost cost_of(topology group, op_kind kind, size_t bytes)
{
    op_signature signature = {.kind = kind, .count = bytes, .dtype = BELAY_U8};

    signature.root = has_root(kind) ? (uint32_t)group.size / 3 : 0;
    return simulate(group, schedule_choose(&group, &signature), true);
}

TEST(a_few_ranks_need_one_exchange_for_small_buffers)
{
    for (layout shape = 0; shape < LAYOUT_COUNT; shape++)
        for (int size = 2; size <= ALGORITHM_RADIX; size++)
            for (op_kind kind = OP_ALLREDUCE; kind <= OP_ALLTOALLV; kind++)
                expect_equal(cost_of(lay_out(shape, size), kind, 256).exchanges, 1);
}

TEST(thousands_of_ranks_need_few_steps_and_messages_for_small_buffers)
{
    for (op_kind kind = OP_ALLREDUCE; kind <= OP_ALLTOALL; kind++) {
        /* The others take time that grows with the square of the ranks, or repeat these two. */
        int size = kind == OP_ALLREDUCE || kind == OP_BROADCAST ? 4096 : 515;
        cost c = cost_of(lay_out(IN_EIGHTS, size), kind, 8);

        expect(c.exchanges <= (kind == OP_ALLREDUCE || kind == OP_BARRIER ? 7 : 4));
        expect(c.messages <= 4 * 4 * (ALGORITHM_RADIX - 1));
    }
}

static void expect_received(topology group, schedule_choice choice, uint32_t index, int sender,
                            schedule_message sent)
{
    schedule theirs;
    int found = 0;

    group.rank = sent.peer;
    expect_equal(schedule_make(&group, choice, &theirs), BELAY_OK);
    expect(index < theirs.step_count);
    const schedule_step *step = &theirs.steps[index];
    for (uint32_t i = 0; i < step->receives; i++) {
        schedule_message due = theirs.messages[step->first_message + step->sends + i];
        found += due.peer == sender && due.cells == sent.cells && due.part == sent.part;
    }
    expect_equal(found, 1);
    schedule_free(&theirs);
}

static void check_sample(topology group, schedule_choice choice)
{
    schedule own;

    expect_equal(schedule_make(&group, choice, &own), BELAY_OK);
    check_pairs(&own, group.size);
    if (choice.algorithm == ALGORITHM_LOGARITHMIC)
        expect(own.step_count <= 2 * 8 && own.message_count <= 4 * 8 * (ALGORITHM_RADIX - 1));
    for (uint32_t index = 0; index < own.step_count; index++) {
        const schedule_step *step = &own.steps[index];
        if (step->sends > 0)
            expect_received(group, choice, index + 1, group.rank,
                            own.messages[step->first_message + mix(index, 1) % step->sends]);
    }
    schedule_free(&own);
}

/* To run them all would take gigabytes. */
TEST(every_algorithm_agrees_with_its_peers_among_4096_ranks)
{
    for (layout shape = 0; shape < LAYOUT_COUNT; shape++)
        for (op_kind kind = OP_ALLREDUCE; kind <= OP_ALLTOALLV; kind++)
            for (algorithm_id id = 0; id < ALGORITHM_COUNT; id++) {
                topology group = lay_out(shape, 4096);
                group.rank = (int)(mix(shape, kind * ALGORITHM_COUNT + id) % 4096);
                if (exists(kind, id))
                    check_sample(group, (schedule_choice){kind, id, WIDENING,
                                                          .root = has_root(kind) ? 1000 : 0});
            }
}

TEST(a_large_buffer_enters_each_island_about_once)
{
    static const int sizes[] = {4, 13, 64, 200};
    const double slack = 1e-6;

    for (layout shape = ALL_APART; shape < LAYOUT_COUNT; shape++)
        for (size_t i = 0; i < count_of(sizes); i++) {
            topology group = lay_out(shape, sizes[i]);
            /* An island combines its share of the buffer for all the others. */
            islands map;
            expect(islands_make(&group, false, &map));
            double most_owed = (double)map.largest * (map.count - 1) / group.size;
            islands_free(&map);

            expect(cost_of(group, OP_BROADCAST, 1 << 26).imported <= 1 + slack);
            expect(cost_of(group, OP_ALLGATHER, 1 << 26).imported < group.size);
            expect(cost_of(group, OP_REDUCE_SCATTER, 1 << 26).imported <=
                   most_owed * group.size + slack);
            expect(cost_of(group, OP_ALLREDUCE, 1 << 26).imported < 1 + most_owed);
            expect(cost_of(group, OP_REDUCE, 1 << 26).imported < 1 + most_owed);
        }
}

TEST(one_parallel_island_needs_no_scratch_and_two_exchanges_at_most)
{
    static const int sizes[] = {2, 3, 4, 9, 64};

    for (size_t i = 0; i < count_of(sizes); i++)
        for (op_kind kind = OP_ALLREDUCE; kind <= OP_ALLTOALLV; kind++) {
            topology group = lay_out(ONE_ISLAND, sizes[i]);
            group.is_parallel = true;
            cost small = cost_of(group, kind, 8);
            cost large = cost_of(group, kind, 1 << 26);

            expect(small.exchanges == 1 && small.scratch_cells == 0);
            expect(large.exchanges <= 2 && large.scratch_cells == 0);
            if (kind == OP_ALLREDUCE || kind == OP_BROADCAST)
                expect(large.sent < 2);
        }
}

TEST(what_does_not_exist_is_refused)
{
    topology group = lay_out(ONE_ISLAND, 2);
    schedule made = {0};
    static const schedule_choice choices[] = {
        {.kind = OP_SEND},
        {.kind = OP_KIND_END},
        {.kind = OP_ALLREDUCE, .algorithm = ALGORITHM_COUNT},
        {.kind = OP_GATHER, .algorithm = ALGORITHM_SPLIT},
        {.kind = OP_ALLTOALLV, .algorithm = ALGORITHM_LOGARITHMIC},
        {.kind = OP_GATHER, .root = 2},
    };

    for (size_t i = 0; i < count_of(choices); i++)
        expect_equal(schedule_make(&group, choices[i], &made), BELAY_ERR_INVALID);
    group.rank = 2;
    expect_equal(schedule_make(&group, (schedule_choice){.kind = OP_BARRIER}, &made),
                 BELAY_ERR_INVALID);
    schedule_free(&made);
}
