/* What the detectors say about sends, receives and replays, on a make-believe network. */
#include "unit/detector_world.h"

#define MS MILLISECOND
#define DEADLINE (60 * MS)
#define LONG (100 * SECOND)
#define DIAGNOSIS (SURVEY_TIME + 20 * MS)

static op_signature transfer(op_kind kind, int peer, uint32_t number, bool on_stream)
{
    return (op_signature){.kind = kind, .root = peer, .number = number, .on_stream = on_stream};
}

static ledger_view *replay_at_rank_0(world *w, int waiting_for, nanos timeout)
{
    op_signature captured = {
        .kind = OP_ALLREDUCE, .number = 3, .on_stream = true, .is_captured = true};
    ledger_view *view = world_transfer(w, 0, captured, timeout);
    view->number = 12;
    view->waiting_for = waiting_for;
    return view;
}

/* Often no contact of rank 0. */
static int pick_peer(world *w)
{
    return 1 + world_pick(w, w->size - 1);
}

STORY(all_name_the_rank_that_has_not_sent, 2)
{
    int peer = pick_peer(w);
    world_transferred(w, peer, transfer(OP_SEND, 0, 0, false), 4);
    world_transfer(w, 0, transfer(OP_RECV, peer, 4, false), DEADLINE);
    world_run(w, DEADLINE + DIAGNOSIS);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, peer, ") has not posted the send that matches it");
    world_expect_failure_at(w, 0, BELAY_ERR_TIMEOUT, peer, "receive #4 from rank");
    expect_equal(w->sent[NOTE_SURVEY] + w->sent[NOTE_COMPARE], 0);
}

STORY(a_receive_on_the_host_is_no_match_for_a_send_on_a_stream, 2)
{
    int peer = pick_peer(w);
    world_transfer(w, peer, transfer(OP_RECV, 0, 0, false), LONG);
    world_transfer(w, 0, transfer(OP_SEND, peer, 0, true), DEADLINE);
    world_run(w, DEADLINE + DIAGNOSIS);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, peer, "has not posted the receive");
}

STORY(all_name_the_end_whose_stream_is_busy, 2)
{
    int peer = pick_peer(w);
    ledger_view *ends[] = {world_transfer(w, 0, transfer(OP_RECV, peer, 4, true), DEADLINE),
                           world_transfer(w, peer, transfer(OP_SEND, 0, 4, true), LONG)};
    int busy = world_pick(w, 2);
    ends[busy]->stage = STAGE_BEHIND_STREAM;
    world_run(w, DEADLINE + DIAGNOSIS);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, busy ? peer : 0, "the stream is busy");
}

STORY(all_name_the_peer_that_does_not_answer, 2)
{
    int peer = pick_peer(w);
    w->actors[peer].state = ACTOR_STOPPED;
    world_transfer(w, 0, transfer(OP_RECV, peer, 0, false), DEADLINE);
    world_run(w, DEADLINE + DIAGNOSIS);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, peer, "does not answer");
}

STORY(the_answer_goes_round_a_stopped_rank, 4)
{
    int peer = pick_peer(w);
    int stopped = 1 + (peer + world_pick(w, w->size - 2)) % (w->size - 1);
    w->actors[stopped].state = ACTOR_STOPPED;
    world_transfer(w, 0, transfer(OP_RECV, peer, 0, false), DEADLINE);
    world_run(w, DEADLINE + DIAGNOSIS);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, peer, "has not posted");
}

STORY(a_stuck_copy_of_a_matched_send_blames_nobody, 2)
{
    int peer = pick_peer(w);
    world_transfer(w, peer, transfer(OP_RECV, 0, 4, true), LONG);
    ledger_view *send = world_transfer(w, 0, transfer(OP_SEND, peer, 4, true), DEADLINE);
    send->copy = 7;
    send->copies = 8;
    world_run(w, DEADLINE + DIAGNOSIS);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, -1, "still running; copy 7 of 8 has not finished");
}

STORY(a_receive_that_ends_during_the_inquiry_is_not_failed, 2)
{
    int peer = pick_peer(w);
    world_transfer(w, 0, transfer(OP_RECV, peer, 0, false), DEADLINE);
    world_run(w, DEADLINE + 15 * MS);
    expect(w->sent[NOTE_REPLY] > 0);
    world_transfer(w, 0, transfer(OP_RECV, peer, 1, false), LONG);
    world_run(w, 200 * MS);
    world_expect_no_failure(w);
}

STORY(a_late_replay_names_whom_it_waits_for, 2)
{
    int peer = pick_peer(w);
    replay_at_rank_0(w, peer, DEADLINE);
    world_run(w, DEADLINE + DIAGNOSIS);
    world_expect_failure(w, BELAY_ERR_TIMEOUT, peer,
                         "replay #12 of captured allreduce #3 timed out after 60ms at rank 0: it "
                         "is waiting for rank");
}

STORY(a_goodbye_fails_only_the_transfers_beyond_it, 2)
{
    int peer = pick_peer(w);
    bool is_send = world_pick(w, 2);
    op_kind own = is_send ? OP_SEND : OP_RECV;
    /* The counts are about to wrap. */
    world_transferred(w, peer, transfer(is_send ? OP_RECV : OP_SEND, 0, 0, false), 0);
    world_transfer(w, 0, transfer(own, peer, UINT32_MAX, false), LONG);
    world_leave(w, peer);
    world_reset(w, 0);
    world_run(w, 200 * MS);
    world_expect_no_failure(w);

    world_transfer(w, 0, transfer(own, peer, 0, false), LONG);
    world_run(w, 30 * MS);
    world_expect_failure(w, BELAY_ERR_PEER_DEAD, peer,
                         is_send ? "left before send #0" : "left before receive #0");
}

STORY(a_receive_that_was_sent_is_spared_when_another_ranks_fails, 3)
{
    world_transferred(w, 2, transfer(OP_SEND, 0, 0, false), 1);
    world_transfer(w, 0, transfer(OP_RECV, 2, 0, false), LONG);
    world_transfer(w, 1, transfer(OP_RECV, 2, 0, false), LONG);
    world_leave(w, 2);
    world_run(w, 100 * MS);
    world_expect_failure_at(w, 1, BELAY_ERR_PEER_DEAD, 2, "left before receive #0");
    expect(!w->actors[0].has_failed);

    world_transferred(w, 0, transfer(OP_RECV, 2, 0, false), 1);
    world_run(w, 10 * MS);
    world_expect_failure(w, BELAY_ERR_PEER_DEAD, 2, "at rank 1");
}

STORY(a_receive_whose_data_never_comes_after_a_goodbye_fails_in_the_end, 2)
{
    int peer = pick_peer(w);
    world_transferred(w, peer, transfer(OP_SEND, 0, 0, false), 1);
    world_transfer(w, 0, transfer(OP_RECV, peer, 0, false), LONG);
    world_leave(w, peer);
    world_run(w, STORY_PEER_TIMEOUT + 60 * MS);
    world_expect_failure(w, BELAY_ERR_PEER_DEAD, peer, "has not come");
}

TEST(a_kernel_that_waits_for_a_rank_that_left_fails_long_before_peer_timeout)
{
    for (int is_replay = 0; is_replay < 2; is_replay++) {
        world *w = world_new(4, 10 * SECOND, 1);
        if (is_replay)
            replay_at_rank_0(w, 2, LONG);
        else
            world_transfer(w, 0, transfer(OP_RECV, 2, 0, true), LONG);
        world_leave(w, 2);
        world_run(w, 400 * MS);
        world_expect_no_failure(w);
        world_run(w, 200 * MS);
        world_expect_failure(w, BELAY_ERR_PEER_DEAD, 2,
                             is_replay ? "left before replay #12" : "left before receive #0");
        world_free(w);
    }
}

TEST(inquiries_and_replies_are_checked_before_use)
{
    expect(
        note_is_valid(&(note){.kind = NOTE_INQUIRY, .inquiry = {.kind = OP_SEND, .root = 3}}, 4));
    expect(
        !note_is_valid(&(note){.kind = NOTE_INQUIRY, .inquiry = {.kind = OP_SEND, .root = 4}}, 4));
    expect(!note_is_valid(&(note){.kind = NOTE_INQUIRY, .inquiry.kind = OP_BARRIER}, 4));
    expect(!note_is_valid(&(note){.kind = NOTE_REPLY, .rank = 4}, 4));
    expect(!note_is_valid(&(note){.kind = NOTE_REPLY, .reply = MATCH_ENDED + 1}, 4));
}
