/* Host sends and receives. */

#include "coll/plan.h"
#include "executor_world.h"

#define CHUNK ((size_t)256)

static op_signature transfer(op_kind kind, int peer, size_t bytes)
{
    return (op_signature){.kind = kind, .root = peer, .count = bytes, .dtype = BELAY_U8};
}

static const posted_op *post_send(int rank, int peer, size_t bytes)
{
    unsigned char *buffer = new_buffer(bytes);

    for (size_t i = 0; i < bytes; i++)
        buffer[i] = (unsigned char)(1 + random_below(255));
    return post_op(rank, (posted_op){.signature = transfer(OP_SEND, peer, bytes), .send = buffer});
}

static posted_op *post_receive(int rank, int peer, size_t bytes)
{
    return post_op(
        rank, (posted_op){.signature = transfer(OP_RECV, peer, bytes), .recv = new_buffer(bytes)});
}

static void expect_delivered(const posted_op *send, const posted_op *receive)
{
    size_t bytes = send->signature.count;

    expect(bytes == 0 || memcmp(send->send, receive->recv, bytes) == 0);
}

static void expect_all_finished(void)
{
    for (int rank = 0; rank < group.size; rank++) {
        expect_equal(finished_at(rank), group.members[rank].ledger.posted);
        expect(!wants_a_poll(rank));
    }
}

TEST(any_traffic_arrives_first_in_first_out)
{
    static const size_t sizes[] = {0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 20 * CHUNK};
    const posted_op *sends[100];
    const posted_op *receives[count_of(sends)];

    for (int size = 1; size <= 5; size++) {
        start_group(size, 1, CHUNK);
        for (size_t i = 0; i < count_of(sends); i++) {
            int from = (int)random_below(size);
            int to = (int)random_below(size);
            size_t bytes = sizes[random_below(count_of(sizes))];
            bool receives_first = random_below(2);

            if (receives_first)
                receives[i] = post_receive(to, from, bytes);
            else
                sends[i] = post_send(from, to, bytes);
            poll_rank((int)random_below(size));
            if (receives_first)
                sends[i] = post_send(from, to, bytes);
            else
                receives[i] = post_receive(to, from, bytes);
        }
        run_group();
        expect_all_finished();
        for (size_t i = 0; i < count_of(sends); i++)
            expect_delivered(sends[i], receives[i]);
        end_group();
    }
}

TEST(a_send_with_no_receiver_holds_up_nothing_else)
{
    start_group(3, 1, CHUNK);
    const posted_op *early = post_send(0, 1, 100 * CHUNK);
    for (int i = 0; i < 256; i++)
        post_receive(0, 1, 8);
    post_send(0, 2, 100 * CHUNK);
    post_receive(2, 0, 100 * CHUNK);
    for (int rank = 0; rank < 3; rank++)
        post_op(rank, (posted_op){.signature.kind = OP_BARRIER});
    run_group();
    expect_equal(finished_at(0), 2);
    expect_equal(between(0, 1, CHANNEL_TRANSFER)->committed, LINK_DEPTH);
    expect(!wants_a_poll(0));

    const posted_op *late = post_receive(1, 0, 100 * CHUNK);
    expect(wants_a_poll(1));
    run_group();
    expect_equal(finished_at(0), 3);
    expect_delivered(early, late);
    end_group();
}

TEST(a_large_transfer_to_oneself_waits_for_its_other_half_and_goes_in_shares)
{
    const size_t bytes = PLAN_STREAMING_BYTES + 3;

    start_group(1, 1, 64 << 10);
    const posted_op *send = post_send(0, 0, bytes);
    expect(!poll_rank(0) && !wants_a_poll(0));

    const posted_op *receive = post_receive(0, 0, bytes);
    expect(wants_a_poll(0) && poll_rank(0));
    expect(wants_a_poll(0) && finished_at(0) == 0);
    run_group();
    expect_all_finished();
    expect_delivered(send, receive);
    end_group();
}

TEST(only_the_bytes_must_agree)
{
    start_group(2, 1, CHUNK);
    const posted_op *send = post_send(0, 1, 64);
    posted_op *receive = post_receive(1, 0, 64);
    receive->signature.dtype = BELAY_F64;
    receive->signature.count = 8;
    run_group();
    expect_all_finished();
    expect_delivered(send, receive);
    end_group();
}

TEST(different_sizes_are_a_mismatch_and_nothing_is_written)
{
    static const size_t sent[] = {0, 2 * CHUNK - 1, 2 * CHUNK + 1, 30 * CHUNK};

    for (int from = 0; from < 2; from++)
        for (size_t i = 0; i < count_of(sent); i++) {
            start_group(2, 1, CHUNK);
            post_send(from, 1, sent[i]);
            const char *output = post_receive(1, from, 2 * CHUNK)->recv;
            run_group();
            expect_failure(1, BELAY_ERR_MISMATCH);
            expect(output[0] == 0);
            end_group();
        }
}

TEST(a_halt_stops_a_receive_with_its_data_at_hand)
{
    start_group(2, 1, CHUNK);
    post_send(0, 1, 8);
    const char *output = post_receive(1, 0, 8)->recv;
    expect(poll_rank(0));
    abort_fail(&group.members[1].scope, BELAY_ERR_ABORTED, 1, "aborted");

    expect(!poll_rank(1) && !wants_a_poll(1));
    expect_failure(1, BELAY_ERR_ABORTED);
    expect(output[0] == 0);
    end_group();
}
