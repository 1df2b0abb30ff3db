/* The host executor's order of work, and what it does when ranks disagree. */

#include "coll/plan.h"
#include "executor_world.h"

/* Of very different sizes, so that a sum in any other order has other bits. */
static float input_of(int rank, size_t index)
{
    uint32_t mixed = ((uint32_t)index * 64 + (uint32_t)rank + 1) * 2654435761u;

    return (float)(int32_t)mixed / (float)(1u << (mixed >> 8) % 24);
}

static op_signature sum_of(size_t count)
{
    return (op_signature){.count = count, .kind = OP_ALLREDUCE, .dtype = BELAY_F32};
}

static posted_op *post(int rank, size_t count, bool in_place)
{
    float *send = new_buffer(count * sizeof(float));
    posted_op op = {.signature = sum_of(count), .send = send};

    for (size_t i = 0; i < count; i++)
        send[i] = input_of(rank, i);
    op.recv = in_place ? send : new_buffer(count * sizeof(float));
    op.signature.number = (uint32_t)group.members[rank].ledger.posted;
    return post_op(rank, op);
}

static void expect_sums(int op)
{
    size_t count = group.members[0].ledger.ops[op].signature.count;

    for (int rank = 0; rank < group.size; rank++)
        expect(group.members[rank].ledger.finished > op);
    for (size_t i = 0; i < count; i++) {
        float sum = input_of(0, i);
        for (int rank = 1; rank < group.size; rank++)
            sum += input_of(rank, i);
        for (int rank = 0; rank < group.size; rank++)
            if (((const float *)group.members[rank].ledger.ops[op].recv)[i] != sum)
                fail("rank %d of %d: element %zu of %zu is wrong", rank, group.size, i, count);
    }
}

/* ---- The cases ---- */

TEST(up_to_eight_neighbours_get_the_sum_in_rank_order_at_any_count)
{
    static const int sizes[] = {1, 2, 3, 4, 5, 8};

    for (size_t i = 0; i < count_of(sizes); i++)
        for (int repeat = 0; repeat < 12; repeat++) {
            start_group(sizes[i], 1, (size_t)64 << random_below(5));
            for (int op = 0; op < 8; op++) {
                size_t count = op == 3 ? 0 : random_below(op % 2 ? 6000 : 100);
                for (int rank = 0; rank < group.size; rank++)
                    post(rank, count, random_below(2));
            }
            run_group();
            for (int op = 0; op < 8; op++)
                expect_sums(op);
            end_group();
        }
}

TEST(any_number_of_rounds_finishes_within_the_depth_of_the_links)
{
    const size_t chunk_bytes = 8192;

    for (int size = 2; size <= 3; size++)
        for (size_t chunks = 1; chunks <= (size_t)size * (3 * PLAN_LANES + 1); chunks++) {
            start_group(size, 1, chunk_bytes);
            for (int rank = 0; rank < size; rank++)
                post(rank, chunks * chunk_bytes / sizeof(float), true);
            run_group();
            expect_sums(0);
            end_group();
        }
}

TEST(an_output_too_large_for_the_cache_is_exact)
{
    start_group(3, 1, 64 << 10);
    for (int rank = 0; rank < 3; rank++)
        post(rank, PLAN_STREAMING_BYTES / sizeof(float) + 37, rank == 1);
    run_group();
    expect_sums(0);
    end_group();
}

TEST(several_rounds_are_sent_before_the_first_answer)
{
    start_group(3, 1, 64);
    post(0, 10000, false);
    run_group();
    expect_equal(between(0, 1, CHANNEL_HOST)->committed, PLAN_LANES);
    expect_equal(between(0, 2, CHANNEL_HOST)->committed, PLAN_LANES);
    end_group();
}

static void post_barrier(int rank)
{
    post_op(rank, (posted_op){.signature.kind = OP_BARRIER});
}

TEST(a_barrier_waits_for_the_last_rank_and_names_it)
{
    start_group(4, 1, 64);
    for (int rank = 0; rank < 4; rank++)
        if (rank != 2)
            post_barrier(rank);
    expect(wants_a_poll(0));
    run_group();
    expect_equal(finished_at(0), 0);
    expect_equal(group.members[0].ledger.waiting_for, 2);
    expect(!wants_a_poll(0));

    post_barrier(2);
    run_group();
    for (int rank = 0; rank < 4; rank++)
        expect_equal(finished_at(rank), 1);
    end_group();
}

TEST(no_rank_passes_a_barrier_over_a_tree_before_the_last_has_come)
{
    const int size = 20;

    for (int late = 0; late < size; late++) {
        start_group(size, 1 + late % 3, 64);
        for (int rank = 0; rank < size; rank++)
            if (rank != late)
                post_barrier(rank);
        run_group();
        for (int rank = 0; rank < size; rank++)
            expect_equal(finished_at(rank), 0);

        post_barrier(late);
        run_group();
        for (int rank = 0; rank < size; rank++)
            expect_equal(finished_at(rank), 1);
        end_group();
    }
}

TEST(a_poll_does_a_bounded_share_and_asks_for_the_next)
{
    start_group(1, 1, 64 << 10);
    post(0, 1 << 20, false);
    expect(poll_rank(0));
    expect_equal(group.members[0].ledger.finished, 0);
    expect(wants_a_poll(0));
    run_group();
    expect_equal(group.members[0].ledger.finished, 1);
    expect(!wants_a_poll(0));
    end_group();
}

static void check_mismatch(size_t usual_count, op_signature odd)
{
    start_group(3, 1, 256);
    post(0, usual_count, false);
    post(1, odd.count, false)->signature = odd;
    post(2, usual_count, false);
    run_group();
    for (int rank = 0; rank < 3; rank++)
        expect_failure(rank, BELAY_ERR_MISMATCH);
    end_group();
}

TEST(any_difference_fails_every_rank_even_across_algorithms)
{
    check_mismatch(8, sum_of(9));
    check_mismatch(8, sum_of(0));
    check_mismatch(8, sum_of(50000));
    check_mismatch(50000, sum_of(8));
    check_mismatch(8, (op_signature){.count = 8, .kind = OP_ALLREDUCE, .dtype = BELAY_I32});
    check_mismatch(
        8,
        (op_signature){.count = 8, .kind = OP_ALLREDUCE, .dtype = BELAY_F32, .redop = BELAY_MAX});
    check_mismatch(0, (op_signature){.kind = OP_BARRIER, .dtype = BELAY_F32});
}

TEST(a_root_that_only_sends_learns_of_a_difference_too)
{
    start_group(2, 1, 256);
    post(0, 8, true)->signature.kind = OP_BROADCAST;
    post(1, 9, true)->signature.kind = OP_BROADCAST;
    run_group();
    expect_failure(0, BELAY_ERR_MISMATCH);
    expect_failure(1, BELAY_ERR_MISMATCH);
    end_group();
}

TEST(an_alltoallv_segment_of_another_length_is_a_mismatch)
{
    static const size_t expected_bytes[] = {0, 8, 4000};

    for (size_t i = 0; i < count_of(expected_bytes); i++) {
        op_extent sender[4] = {[1] = {0, 400}};
        op_extent receiver[4] = {[2] = {0, expected_bytes[i]}};
        op_signature signature = {.kind = OP_ALLTOALLV, .dtype = BELAY_F32};

        start_group(2, 1, 256);
        post_op(0, (posted_op){.signature = signature, .send = new_buffer(400), .extents = sender});
        post_op(1, (posted_op){.signature = signature,
                               .recv = new_buffer(expected_bytes[i]),
                               .extents = receiver});
        run_group();
        expect_failure(1, BELAY_ERR_MISMATCH);
        end_group();
    }
}

TEST(a_chunk_of_the_wrong_length_or_place_is_never_read)
{
    for (int is_short = 0; is_short < 2; is_short++) {
        start_group(2, 1, 256);
        const float *output = post(0, 16, false)->recv;
        post(1, 16, false);
        expect(poll_rank(1));
        if (is_short)
            between(1, 0, CHANNEL_HOST)->chunks[0].bytes -= sizeof(float);
        else
            between(1, 0, CHANNEL_HOST)->chunks[0].label.tag++;
        run_group();
        expect_failure(0, BELAY_ERR_INTERNAL);
        expect(output[0] == 0);
        end_group();
    }
}

TEST(a_halt_stops_the_work_with_its_data_at_hand)
{
    start_group(2, 1, 256);
    const float *output = post(0, 16, false)->recv;
    post(1, 16, false);
    expect(poll_rank(0));
    expect(poll_rank(1));
    abort_fail(&group.members[0].scope, BELAY_ERR_ABORTED, 0, "aborted");

    expect(!poll_rank(0));
    expect(!wants_a_poll(0));
    expect_failure(0, BELAY_ERR_ABORTED);
    expect(output[0] == 0);
    end_group();
}
