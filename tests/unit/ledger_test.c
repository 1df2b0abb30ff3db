/* The ledger by itself, with a made-up time, and the words for what is in it. */
#include <string.h>

#include "harness/check.h"
#include "progress/ledger.h"
#include "progress/token.h"

#define LIMIT 4

static abort_scope scope;
static ledger *book;

static void open_book(void)
{
    abort_init(&scope);
    expect_equal(ledger_new(&scope, 0, 64, LIMIT, &book), BELAY_OK);
}

static void poll_at(nanos now)
{
    ledger_part(book)->poll(ledger_part(book), now);
}

static void close_book(void)
{
    abort_close(&scope);
    poll_at(0);
    expect(abort_is_quiet(&scope));
    abort_reclaim(&scope);
}

static const posted_op *post(op_signature signature, nanos now, belay_token *token)
{
    belay_token unwanted;
    posted_op op = {.signature = signature,
                    .timeout = SECOND,
                    .request =
                        request_new(&(belay_opts){0}, NULL, NULL, token ? token : &unwanted)};
    expect(op.request);
    return ledger_post(book, &op, now);
}

static ledger_view view_of(ledger_queue queue)
{
    ledger_view view;
    expect(ledger_view_head(book, queue, &view));
    return view;
}

TEST(each_class_has_its_own_room_and_each_queue_its_own_numbers)
{
    open_book();
    for (int i = 0; i < LIMIT; i++) {
        expect_equal(post((op_signature){.kind = OP_RECV, .root = i % 2 * 63}, 0, NULL)->number,
                     i / 2);
        expect_equal(post((op_signature){.kind = OP_BARRIER, .on_stream = i % 2}, 0, NULL)->number,
                     i);
    }
    expect_equal(ledger_room(book, CLASS_RECV) + ledger_room(book, CLASS_COLLECTIVE), 0);
    expect_equal(ledger_room(book, CLASS_SEND), LIMIT);
    expect_equal(ledger_posted(book), LIMIT);
    expect(ledger_host_transfers(book, OP_RECV) == (UINT64_C(1) << 63 | 1));

    ledger_queue queue = ledger_transfer_queue(false, OP_RECV, 63);
    ledger_finish(book, ledger_head(book, queue), 0);
    expect(ledger_host_transfers(book, OP_RECV) >> 63);
    ledger_finish(book, ledger_head(book, queue), 0);
    expect_equal(ledger_host_transfers(book, OP_RECV), 1);
    expect_equal(ledger_transfers_finished(book, queue), 2);
    expect_equal(ledger_room(book, CLASS_RECV), 2);
    close_book();
}

TEST(operations_may_start_and_finish_out_of_order)
{
    open_book();
    belay_token tokens[3];
    const posted_op *ops[3];
    for (int i = 0; i < 3; i++)
        ops[i] = post((op_signature){.kind = OP_BARRIER, .on_stream = true}, 0, &tokens[i]);
    ledger_note_started(book, ops[2], 5);
    ledger_note_copy(book, ops[0], 7, 8);
    ledger_note_copy(book, ops[2], 1, 2);
    ledger_finish(book, ops[1], 10);
    expect(token_test(tokens[0]) == BELAY_IN_PROGRESS && token_test(tokens[1]) == BELAY_OK);
    expect_equal(ledger_finished(book), 0);
    ledger_view first = view_of(QUEUE_DEVICE);
    expect(first.since == 0 && first.stage == STAGE_BEHIND_STREAM);
    expect(first.copy == 7 && first.copies == 8);

    ledger_finish(book, ops[0], 20);
    expect_equal(ledger_finished(book), 2);
    ledger_view last = view_of(QUEUE_DEVICE);
    expect(last.since == 20 && last.stage == STAGE_RUNNING && last.copies == 0);
    close_book();
}

TEST(a_deadline_is_found_after_an_earlier_one_was_met)
{
    open_book();
    belay_token token;
    const posted_op *met = post((op_signature){.kind = OP_BARRIER}, 0, NULL);
    post((op_signature){.kind = OP_SEND, .root = 63}, SECOND, &token);
    ledger_finish(book, met, SECOND / 2);
    poll_at(SECOND);
    expect_equal(ledger_part(book)->rest(ledger_part(book), SECOND), 2 * SECOND);
    poll_at(2 * SECOND);
    expect(!abort_failure(&scope));
    poll_at(2 * SECOND + LEDGER_DIAGNOSIS_TIME);
    expect_equal(token_test(token), BELAY_ERR_TIMEOUT);
    expect_contains(abort_failure(&scope)->message, "send #0 to rank 63");
    close_book();
}

TEST(each_replay_has_its_own_deadline_and_none_outlasts_the_halt)
{
    open_book();
    replay running = {
        .signature = {.count = 8, .number = 3, .kind = OP_ALLREDUCE, .on_stream = true},
        .number = 11,
        .timeout = SECOND};
    ledger_show_replay(book, &running);
    expect(!ledger_is_empty(book));
    ledger_show_replay(book, NULL);
    expect(ledger_is_empty(book));
    ledger_show_replay(book, &running);
    poll_at(SECOND);

    running.number++;
    running.since = SECOND;
    for (nanos now = SECOND; now < 3 * SECOND; now += 10 * MILLISECOND) {
        ledger_show_replay(book, &running);
        poll_at(now);
        expect_equal(abort_is_halted(&scope), now >= 2 * SECOND + LEDGER_DIAGNOSIS_TIME);
    }
    expect_contains(abort_failure(&scope)->message,
                    "replay #12 of captured allreduce #3 (8 x i8, sum, on a stream)");
    expect(ledger_is_empty(book));
    close_book();
}

static void expect_words(op_signature signature, const char *words)
{
    signature.number = 4;
    signature.dtype = BELAY_F32;
    expect_contains(signature_describe(&signature).text, words);
}

TEST(descriptions_show_what_ranks_may_disagree_on)
{
    expect_words((op_signature){.kind = OP_REDUCE, .count = 8, .root = 2, .redop = BELAY_MAX},
                 "reduce #4 (8 x f32, max, root 2, on the host)");
    expect_words((op_signature){.kind = OP_ALLGATHER, .count = 8},
                 "allgather #4 (8 x f32, on the host)");
    expect_words((op_signature){.kind = OP_ALLTOALLV}, "alltoallv #4 (f32, on the host)");
    expect_words((op_signature){.kind = OP_RECV, .root = 3}, "receive #4 from rank 3 (0 x f32");

    op_signature garbage;
    memset(&garbage, 0xff, sizeof garbage);
    expect_contains(signature_describe_run(&garbage, UINT64_MAX).text, "on a stream)");
}
