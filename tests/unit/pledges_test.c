/* What counts as proof of a rank's end, over TCP on loopback. Rank 0 is the witness. */
#include "watchdog/pledges.h"

#include "harness/check.h"
#include "unit/on_loop.h"

typedef struct party {
    roster group;
    switchboard *board;
    pledges *pledges;
    atomic_int proofs;
    atomic_int disownings;
} party;

static rank_card cards[2];
static party parties[2];
static atomic_bool are_pledged;

static void do_nothing(void *arg)
{
    (void)arg;
}

static void count_proof(void *arg, int peer)
{
    party *self = arg;
    expect_equal(peer, 1 - self->group.rank);
    self->proofs++;
}

static void count_disowning(void *arg)
{
    ((party *)arg)->disownings++;
}

static void open_both(void *arg)
{
    static int machines[] = {0, 1};
    (void)arg;
    for (int rank = 0; rank < 2; rank++) {
        party *self = &parties[rank];
        self->group = (roster){.rank = rank, .size = 2, .cards = cards, .machine = machines};
        expect_equal(switchboard_open(&(secret_key){{1}}, 0, 0, &self->board), BELAY_OK);
        self->pledges = pledges_open(&(pledges_plan){.roster = &self->group,
                                                     .board = self->board,
                                                     .wake = do_nothing,
                                                     .settle = do_nothing,
                                                     .proved = count_proof,
                                                     .disowned = count_disowning,
                                                     .arg = self});
    }
}

static void dial(void *arg)
{
    (void)arg;
    call_route route = {.board = *switchboard_address(parties[1].board), .to = address_loopback(4)};
    pledges_note_route(parties[0].pledges, 1, 0, &route);
}

static void look(void *arg)
{
    (void)arg;
    are_pledged = pledges_have(parties[0].pledges, 1) && pledges_have(parties[1].pledges, 0);
}

static void disown_the_other(void *arg)
{
    const party *self = arg;
    pledges_disown(self->pledges, 1 - self->group.rank);
}

static void leave(void *arg)
{
    pledges_leave(((party *)arg)->pledges);
}

static void start(void)
{
    expect_equal(loops_start(), BELAY_OK);
    loops_hold();
    on_loop(open_both, NULL);
}

static void pledge(void)
{
    start();
    on_loop(dial, NULL);
    wait_until((on_loop(look, NULL), are_pledged));
}

/* Loopback delivers at once, so a few turns of the loop read all that there is. */
static void let_the_loop_read(void)
{
    for (int turn = 0; turn < 8; turn++)
        on_loop(do_nothing, NULL);
}

TEST_WITHIN(leaving_is_proof, 20)
{
    pledge();
    on_loop(leave, &parties[1]);
    wait_until(parties[0].proofs == 1);
    expect_equal(parties[0].disownings, 0);
}

TEST_WITHIN(a_disowned_rank_gets_no_proof, 20)
{
    pledge();
    on_loop(disown_the_other, &parties[1]);
    on_loop(leave, &parties[1]);
    wait_until(parties[0].disownings == 1);
    let_the_loop_read();
    expect_equal(parties[0].proofs, 0);
}

TEST_WITHIN(nor_does_one_that_was_disowned_before_it_called, 20)
{
    start();
    on_loop(disown_the_other, &parties[1]);
    on_loop(dial, NULL);
    wait_until(parties[0].disownings == 1);
    let_the_loop_read();
    expect_equal(parties[0].proofs, 0);
}

TEST_WITHIN(a_disowned_rank_can_still_give_proof, 20)
{
    pledge();
    on_loop(disown_the_other, &parties[0]);
    wait_until(parties[1].disownings == 1);
    on_loop(leave, &parties[1]);
    wait_until(parties[0].proofs == 1);
}
