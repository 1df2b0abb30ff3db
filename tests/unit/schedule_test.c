/* Every algorithm is right on every layout, and the chosen ones cost no more than they should. */
#include "harness/check.h"
#include "schedule_world.h"
#include "util/list.h"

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
