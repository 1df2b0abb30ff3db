/* Deaths, silence, cuts and goodbyes, among real detectors on a make-believe network. */
#include <string.h>

#include "unit/detector_world.h"

#define MS MILLISECOND
#define TIMEOUT STORY_PEER_TIMEOUT
/* Enough for a note to go all round a ring of survivors. */
#define SPREAD (150 * MS)

static int pick_another(world *w, int rank)
{
    return (rank + 1 + world_pick(w, w->size - 1)) % w->size;
}

STORY(all_name_a_dead_rank_though_each_exits_as_it_learns, 2)
{
    int victim = world_pick(w, w->size);
    for (int rank = 0; rank < w->size; rank++) {
        world_post(w, rank, 17, SECOND);
        w->actors[rank].exits_on_failure = true;
    }
    world_kill(w, victim);
    world_run(w, 20 * MS);
    world_expect_failure(w, BELAY_ERR_PEER_DEAD, victim, ") died during allreduce #17");
}

TEST(a_thousand_ranks_watch_twenty_each_and_all_learn_of_a_death)
{
    world *w = world_new(1024, 10 * SECOND, 1);
    for (int rank = 0; rank < w->size; rank++)
        expect_equal(w->actors[rank].detector.gossip.contact_count, 19);
    world_kill(w, 700);
    world_run(w, 25 * MS);
    world_expect_failure(w, BELAY_ERR_PEER_DEAD, 700, "rank 700 (node700, pid 1500) died");
    expect(w->sent[NOTE_VERDICT] < 1024L * 20);
    world_free(w);
}

STORY(the_last_few_still_watch_each_other, 4)
{
    int victim = world_pick(w, w->size);
    int survivor = pick_another(w, victim);
    int leavers = 0;
    for (int rank = 0; rank < w->size; rank++) {
        if (rank == victim || rank == survivor || world_pick(w, 10) == 0)
            continue;
        world_leave(w, rank);
        leavers++;
        if (world_pick(w, 8) == 0)
            world_run(w, MS);
    }
    world_run(w, SPREAD + 2 * TIMEOUT);
    world_expect_no_failure(w);
    expect_equal(w->actors[survivor].goodbyes, leavers);
    for (int rank = 0; rank < w->size; rank++)
        expect_equal(w->actors[rank].state == ACTOR_GONE,
                     w->actors[rank].detector.gossip.is_leaving);

    world_kill(w, victim);
    world_run(w, SPREAD);
    world_expect_failure(w, BELAY_ERR_PEER_DEAD, victim, "died");
}

STORY(all_can_leave_at_once, 2)
{
    for (int rank = 0; rank < w->size; rank++)
        world_leave(w, rank);
    world_run(w, 50 * MS);
    for (int rank = 0; rank < w->size; rank++) {
        expect_equal(w->actors[rank].state, ACTOR_GONE);
        expect(!w->actors[rank].detector.gossip.has_verdict);
    }
}

STORY(resets_blame_nobody_and_lose_no_news, 2)
{
    int leaver = world_pick(w, w->size);
    int owner = pick_another(w, leaver);
    detector_note_own_nic(&w->actors[owner].detector, 1, false);
    world_leave(w, leaver);
    world_reset(w, leaver);
    world_reset(w, owner);
    for (int i = 0; i < 60; i++) {
        world_reset(w, world_pick(w, w->size));
        world_run(w, 2 * MS);
    }
    world_run(w, 2 * TIMEOUT);

    world_expect_no_failure(w);
    for (int rank = 0; rank < w->size; rank++) {
        if (rank == leaver)
            continue;
        expect_equal(w->actors[rank].goodbyes, 1);
        expect_equal(w->actors[rank].nic_changes, 1);
        expect_equal(w->actors[rank].nics_down, 2);
    }
}

STORY(all_end_with_the_last_state_of_a_flapping_nic, 2)
{
    int owner = world_pick(w, w->size);
    for (int i = 0; i < 9; i++) {
        detector_note_own_nic(&w->actors[owner].detector, 0, i % 2);
        world_run(w, MS);
    }
    world_run(w, 20 * MS);
    for (int rank = 0; rank < w->size; rank++)
        expect_equal(w->actors[rank].nics_down, 1);
}

STORY(an_abort_reaches_all_though_its_first_telling_is_lost, 2)
{
    int aborter = world_pick(w, w->size);
    belay_failure failure = {BELAY_ERR_ABORTED, aborter, 0, "the loss is 100% NaN"};
    detector_note_failure(&w->actors[aborter].detector, &failure, w->now);
    world_leave(w, aborter);
    world_reset(w, aborter);
    world_run(w, 30 * MS);
    world_expect_failure(w, BELAY_ERR_ABORTED, aborter, "the loss is 100% NaN");
}

STORY(a_stopped_rank_is_named_at_the_timeout_and_learns_of_it, 2)
{
    int victim = world_pick(w, w->size);
    w->actors[victim].state = ACTOR_STOPPED;
    world_run(w, TIMEOUT - silence_beat(TIMEOUT) - 5 * MS);
    world_expect_no_failure(w);
    world_run(w, silence_beat(TIMEOUT) + 25 * MS);
    world_expect_failure(w, BELAY_ERR_PEER_SILENT, victim, "silent for 400ms");

    w->actors[victim].state = ACTOR_RUNNING;
    world_run(w, MS);
    world_expect_failure_at(w, victim, BELAY_ERR_PEER_SILENT, victim, "silent");
}

STORY(heartbeats_suit_the_most_impatient_watcher, 2)
{
    w->cards[0].peer_timeout = w->actors[0].detector.gossip.peer_timeout = TIMEOUT / 4;
    for (int rank = 1; rank < w->size; rank++)
        w->cards[rank].peer_timeout = w->actors[rank].detector.gossip.peer_timeout = 10 * SECOND;
    world_run(w, TIMEOUT);
    world_expect_no_failure(w);
}

static void part_from_the_rest(world *w, int first, int count)
{
    for (int rank = 0; rank < w->size; rank++)
        w->actors[rank].side = rank >= first && rank < first + count ? 1 : 2;
    w->parted = true;
}

STORY(a_rank_that_hears_nobody_says_that_it_is_cut_off, 3)
{
    int victim = world_pick(w, w->size);
    part_from_the_rest(w, victim, 1);
    world_run(w, TIMEOUT + 30 * MS);
    world_expect_failure(w, BELAY_ERR_PEER_SILENT, victim, "silent");
    world_expect_failure_at(w, victim, BELAY_ERR_PEER_SILENT, victim, "is cut off: it has heard");
}

STORY(all_name_the_lowest_rank_of_a_lost_host, 8)
{
    int first = world_pick(w, w->size - 3);
    part_from_the_rest(w, first, 4);
    world_run(w, TIMEOUT + 30 * MS);
    for (int rank = 0; rank < w->size; rank++)
        if (w->actors[rank].side == 2)
            world_expect_failure_at(w, rank, BELAY_ERR_PEER_SILENT, first, "silent");
}

STORY(an_outage_of_three_quarters_of_the_timeout_blames_nobody, 2)
{
    part_from_the_rest(w, 0, w->size / 2);
    world_run(w, 3 * TIMEOUT / 4);
    w->parted = false;
    world_run(w, 2 * TIMEOUT);
    world_expect_no_failure(w);
}

STORY(a_cut_between_live_ranks_blames_the_higher, 3)
{
    int lower = world_pick(w, w->size - 1);
    w->actors[lower].side = 1;
    w->actors[lower + 1].side = 2;
    w->parted = true;
    world_run(w, TIMEOUT + 30 * MS);
    world_expect_failure(w, BELAY_ERR_LINK, lower + 1, "no rail works between");
    world_expect_failure_at(w, lower + 1, BELAY_ERR_LINK, lower + 1, "no rail works between");
}

STORY(a_live_peer_that_the_links_cannot_reach_is_a_cut, 2)
{
    int one = world_pick(w, w->size);
    int other = pick_another(w, one);
    detector_note_unreachable(&w->actors[one].detector, other, "mlx5_0 (port down)", w->now);
    world_run(w, 70 * MS);
    world_expect_failure(w, BELAY_ERR_LINK, one > other ? one : other, "tried mlx5_0 (port down)");
}

STORY(a_stopped_peer_that_the_links_cannot_reach_is_no_cut, 2)
{
    w->actors[0].state = ACTOR_STOPPED;
    world_run(w, TIMEOUT / 2);
    detector_note_unreachable(&w->actors[w->size / 2].detector, 0, "eth0 (timed out)", w->now);
    world_run(w, TIMEOUT);
    world_expect_failure(w, BELAY_ERR_PEER_SILENT, 0, "silent");
}

STORY(ranks_that_resume_one_by_one_blame_nobody, 2)
{
    /* The clocks run on into a pause for a moment: here, for most of the timeout. */
    for (int rank = 0; rank < w->size; rank++)
        w->actors[rank].state = ACTOR_STOPPED;
    world_run(w, 3 * TIMEOUT / 4);
    for (int rank = 0; rank < w->size; rank++) {
        w->actors[rank].state = ACTOR_RUNNING;
        detector_note_pause(&w->actors[rank].detector, 10 * SECOND, w->now);
        world_run(w, TIMEOUT / 2 / w->size);
    }
    world_run(w, TIMEOUT);
    world_expect_no_failure(w);
}

STORY(a_goodbye_fails_only_what_is_posted_beyond_it, 2)
{
    int leaver = world_pick(w, w->size);
    int slow = pick_another(w, leaver);
    for (int rank = 0; rank < w->size; rank++)
        world_idle(w, rank, 5);
    world_post(w, slow, 4, 10 * SECOND);
    w->actors[slow].work.heads[QUEUE_HOST].waiting_for = leaver;
    world_leave(w, leaver);
    world_run(w, TIMEOUT / 2);
    world_idle(w, slow, 5);
    world_run(w, 2 * TIMEOUT);
    world_expect_no_failure(w);

    world_post(w, slow, 5, 10 * SECOND);
    world_run(w, 30 * MS);
    world_expect_failure(w, BELAY_ERR_PEER_DEAD, leaver, "left before allreduce #5");
}

STORY(a_rank_that_posts_beyond_a_goodbye_spares_a_slower_one, 3)
{
    world_idle(w, 0, 5);
    world_post(w, 1, 4, 10 * SECOND);
    world_post(w, 2, 5, 10 * SECOND);
    world_leave(w, 0);
    world_run(w, 50 * MS);
    world_expect_failure_at(w, 2, BELAY_ERR_PEER_DEAD, 0, "left before allreduce #5");
    expect(!w->actors[1].has_failed);

    world_idle(w, 1, 5);
    world_run(w, MS);
    world_expect_failure(w, BELAY_ERR_PEER_DEAD, 0, "left before allreduce #5");
}

STORY(data_that_a_leaver_never_delivers_fails_after_the_timeout, 2)
{
    world_idle(w, 1, 5);
    world_post(w, 0, 4, 10 * SECOND);
    world_leave(w, 1);
    world_run(w, TIMEOUT - MS);
    world_expect_no_failure(w);
    world_run(w, 50 * MS);
    world_expect_failure(w, BELAY_ERR_PEER_DEAD, 1, "its data for allreduce #4 has not come");
}

TEST(a_rank_that_goes_unseen_fails_only_work_that_needs_it)
{
    /* Ranks 3 and 5 are no contacts of rank 0, and go after all that are. */
    world *w = world_new(8, TIMEOUT, 1);
    w->actors[0].state = ACTOR_STOPPED;
    static const int order[] = {1, 2, 4, 6, 7, 3, 5};
    for (size_t i = 0; i < count_of(order); i++) {
        world_idle(w, order[i], 9);
        world_leave(w, order[i]);
        world_run(w, 15 * MS);
        world_kill(w, order[i]);
    }
    w->actors[0].state = ACTOR_RUNNING;
    world_idle(w, 0, 9);
    world_run(w, 3 * TIMEOUT);
    expect_equal(w->actors[0].goodbyes, 5);
    world_expect_no_failure(w);

    world_post(w, 0, 8, 10 * SECOND);
    w->actors[0].work.heads[QUEUE_HOST].waiting_for = 5;
    world_run(w, TIMEOUT + 30 * MS);
    world_expect_failure(w, BELAY_ERR_PEER_DEAD, 5, "left");
    world_free(w);
}

TEST(notes_with_a_field_out_of_range_are_refused)
{
    expect(note_is_valid(&(note){.kind = NOTE_GOODBYE, .rank = 3}, 4));
    expect(!note_is_valid(&(note){.kind = NOTE_GOODBYE, .rank = 4}, 4));
    expect(!note_is_valid(&(note){.kind = NOTE_NICS, .rank = -1}, 4));
    expect(!note_is_valid(&(note){.kind = NOTE_KINDS}, 4));
    expect(!note_is_valid(&(note){.kind = NOTE_DOUBT, .doubter = 4}, 4));
    expect(!note_is_valid(&(note){.kind = NOTE_SURVEY, .survey.mute = 4}, 4));
    expect(!note_is_valid(&(note){.kind = NOTE_SURVEY, .survey.last[0].waiting_for = -2}, 4));
    expect(!note_is_valid(&(note){.kind = NOTE_VERDICT, .verdict.cause = BELAY_OK}, 4));

    note endless = {.kind = NOTE_VERDICT, .verdict.cause = BELAY_ERR_ABORTED};
    expect(note_is_valid(&endless, 4));
    memset(endless.verdict.message, 'x', sizeof endless.verdict.message);
    expect(!note_is_valid(&endless, 4));
}
