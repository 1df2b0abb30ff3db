#include "schedule_world.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/check.h"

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

uint32_t mix(uint32_t a, uint32_t b)
{
    uint64_t x = ((uint64_t)a << 32 | b) * 0x9e3779b97f4a7c15u + 1;

    x = (x ^ x >> 31) * 0xbf58476d1ce4e5b9u;
    return (uint32_t)(x >> 32);
}

/* ---- Layouts ---- */

topology lay_out(layout kind, int size)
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

bool has_root(op_kind kind)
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

void check_pairs(const schedule *own, int size)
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

cost simulate(topology group, schedule_choice choice, bool in_place)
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
