/* Whole start-ups, with every rank in this process: the root, the roster, neighbours, meetings. */
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/check.h"
#include "member/neighbours.h"
#include "member/rendezvous.h"
#include "transport/sockets.h"
#include "unit/on_loop.h"
#include "util/fd.h"

typedef struct member {
    rendezvous_plan plan;
    uint64_t word;
    bool is_elsewhere; /* its card names a board that is not on this machine */
    bool swaps_parcels;
    abort_scope scope;
    switchboard *board;
    rendezvous *meeting;
    neighbours *exchange;
    roster group;
    parcel own;
    uint64_t words[RANKS_MAX];
    loop_task gathered;
    loop_task swapped;
    latch met;
    latch closed;
} member;

static rendezvous_plan common = {.key = {{1}}, .timeout = 60 * SECOND};
static member members[RANKS_MAX];

static void use_root(const char *host)
{
    snprintf(common.point.root, sizeof common.point.root, "%s:%d", host, reserve_port());
}

static void use_id(void)
{
    root_location location;
    common.point.has_id = true;
    expect_equal(unique_id_make(NULL, "lo", 0, 0, &common.point.id), BELAY_OK);
    expect_equal(unique_id_parse(&common.point.id, &location, &common.key), BELAY_OK);
}

static void on_swapped(loop_task *task)
{
    member *self = container_of(task, member, swapped);
    rendezvous_meet(self->meeting, self->word, self->words, true, &self->met.task);
}

static void on_gathered(loop_task *task)
{
    member *self = container_of(task, member, gathered);
    if (self->swaps_parcels)
        expect_equal(neighbours_start(&self->scope, &self->group, self->board, &self->own,
                                      &self->swapped, &self->exchange),
                     BELAY_OK);
    else
        on_swapped(&self->swapped);
}

static void open_member(void *arg)
{
    member *self = arg;
    self->plan.deadline = clock_now() + self->plan.timeout;
    self->plan.turn = rendezvous_take_turn();
    expect_equal(switchboard_open(&self->plan.key, 0, 0, &self->board), BELAY_OK);
    self->meeting = rendezvous_open(&self->plan);
    expect(self->meeting);

    rank_card card = {.pid = self->plan.rank, .transports = 1};
    snprintf(card.host, sizeof card.host, "host%d", self->plan.rank % 2);
    card.board = *switchboard_address(self->board);
    card.board.nonce[0] ^= self->is_elsewhere;
    rendezvous_gather(self->meeting, &card, &self->group, &self->gathered);
}

static member *prepare(int slot, int rank, int size)
{
    member *self = &members[slot];
    *self = (member){.plan = common,
                     .word = (uint64_t)slot,
                     .gathered.run = on_gathered,
                     .swapped.run = on_swapped};
    self->plan.scope = &self->scope;
    self->plan.rank = rank;
    self->plan.size = size;
    abort_init(&self->scope);
    latch_init(&self->met);
    latch_init(&self->closed);
    return self;
}

static member *start(int slot, int rank, int size)
{
    on_loop(open_member, prepare(slot, rank, size));
    return &members[slot];
}

static void close_member(void *arg)
{
    member *self = arg;
    abort_close(&self->scope);
    neighbours_close(self->exchange);
    rendezvous_close(self->meeting, 0, &self->closed.task);
    switchboard_close(self->board);
    rendezvous_free_roster(&self->group);
}

static void close_first(int count)
{
    for (int slot = 0; slot < count; slot++) {
        on_loop(close_member, &members[slot]);
        wait_until(members[slot].closed.runs);
    }
}

static void expect_met(member *self)
{
    wait_until(self->met.runs || abort_failure(&self->scope));
    if (!self->met.runs)
        fail("rank %d: %s", self->plan.rank, abort_failure(&self->scope)->message);
}

static void expect_failed(member *self, belay_status cause, int rank, const char *words)
{
    wait_until(self->met.runs || abort_failure(&self->scope));
    const belay_failure *failure = abort_failure(&self->scope);
    expect(failure);
    expect_contains(failure->message, words);
    expect_equal(failure->cause, cause);
    expect_equal(failure->rank, rank);
}

/* Rank 0 comes last. */
static void meet_and_close(int size)
{
    for (int rank = size - 1; rank >= 0; rank--)
        start(rank, rank, size);
    for (int rank = 0; rank < size; rank++) {
        expect_met(&members[rank]);
        for (int other = 0; other < size; other++) {
            expect_equal(members[rank].words[other], other);
            expect_equal(members[rank].group.cards[other].pid, other);
        }
    }
    close_first(size);
}

TEST(groups_of_any_size_meet_on_one_root_and_leave_nothing_open)
{
    use_root("127.0.0.1");
    meet_and_close(1);
    int before = count_descriptors();
    meet_and_close(RANKS_MAX);
    for (int round = 0; round < 30; round++)
        meet_and_close(2 + round % 3);
    wait_until(count_descriptors() == before);
}

TEST(a_root_is_found_by_name)
{
    use_root("localhost");
    meet_and_close(3);
    expect_equal(switchboard_strangers(), 0);
}

TEST(overlapping_creates_match_in_calling_order)
{
    enum {
        CREATES = 8,
        SIZE = 3
    };
    use_root("127.0.0.1");
    for (int rank = SIZE - 1; rank >= 0; rank--)
        for (int create = 0; create < CREATES; create++)
            start(create * SIZE + rank, rank, SIZE);
    for (int slot = 0; slot < CREATES * SIZE; slot++) {
        expect_met(&members[slot]);
        for (int rank = 0; rank < SIZE; rank++)
            expect_equal(members[slot].words[rank], slot - slot % SIZE + rank);
    }
    close_first(CREATES * SIZE);
}

TEST(a_create_that_one_rank_skipped_names_it_and_spoils_no_later_one)
{
    use_root("127.0.0.1");
    start(0, 0, 3);
    common.timeout = SECOND;
    start(1, 1, 3);
    for (int rank = 0; rank < 2; rank++)
        expect_failed(&members[rank], BELAY_ERR_TIMEOUT, 2, "after 1s: rank 2 never arrived");

    common.timeout = 60 * SECOND;
    for (int rank = 0; rank < 3; rank++)
        start(2 + rank, rank, 3);
    for (int slot = 2; slot < 5; slot++)
        expect_met(&members[slot]);
    close_first(5);
}

TEST(a_failure_from_before_the_root_was_up_reaches_later_ranks)
{
    use_root("127.0.0.1");
    member *unlucky = prepare(1, 1, 3);
    abort_fail(&unlucky->scope, BELAY_ERR_SYSTEM, 1, "no memory");
    on_loop(open_member, unlucky);
    expect_failed(start(0, 0, 3), BELAY_ERR_SYSTEM, 1, "no memory");
    expect_failed(start(2, 2, 3), BELAY_ERR_SYSTEM, 1, "no memory");
    close_first(3);
    meet_and_close(3);
}

TEST(a_missing_root_is_blamed)
{
    use_root("127.0.0.1");
    common.timeout = 300 * MILLISECOND;
    expect_failed(start(0, 1, 2), BELAY_ERR_TIMEOUT, 0, "cannot reach rank 0 at 127.0.0.1");
    close_first(1);
}

TEST(a_root_that_hangs_is_blamed_on_time)
{
    use_root("127.0.0.1");
    int ready[2];
    char byte = 0;
    expect(pipe(ready) == 0);
    pid_t host = fork();
    if (host == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        expect_met(start(0, 0, 2));
        /* The first create has shown that both are up. The second waits for a rank 2. */
        start(1, 0, 3);
        expect(write(ready[1], "", 1) == 1);
        for (;;)
            pause();
    }
    expect_met(start(0, 1, 2));
    expect(host > 0 && read(ready[0], &byte, 1) == 1);
    expect(kill(host, SIGSTOP) == 0 && waitpid(host, NULL, WUNTRACED) == host);

    common.timeout = 300 * MILLISECOND;
    expect_failed(start(1, 1, 3), BELAY_ERR_TIMEOUT, 0, "rank 0");
    close_first(2);
    expect(kill(host, SIGKILL) == 0 && waitpid(host, NULL, 0) == host);
}

TEST(a_wrong_secret_is_explained_on_both_sides)
{
    use_root("127.0.0.1");
    common.timeout = SECOND;
    start(0, 0, 2);
    common.key.bytes[0]++;
    expect_failed(start(1, 1, 2), BELAY_ERR_MISMATCH, 1, "BELAY_SECRET");
    expect_failed(&members[0], BELAY_ERR_TIMEOUT, 1, "BELAY_SECRET");
    close_first(2);
}

TEST(a_root_port_that_another_program_holds_is_named)
{
    uint16_t port = 0;
    expect(socket_listen_tcp(0, 0, &port) >= 0);
    snprintf(common.point.root, sizeof common.point.root, "127.0.0.1:%d", port);
    expect_failed(start(0, 0, 2), BELAY_ERR_SYSTEM, 0, "cannot serve the root on port");
    close_first(1);
}

TEST(a_unique_id_serves_one_create_and_then_closes)
{
    meet_and_close(1);
    int before = count_descriptors();
    for (int size = 1; size < 4; size++) {
        use_id();
        meet_and_close(size);
    }
    expect_failed(start(0, 1, 3), BELAY_ERR_PEER_DEAD, -1, "it has been used");
    close_first(1);
    wait_until(count_descriptors() == before);

    root_location location;
    common.point.id.bytes[40] ^= 1;
    expect_equal(unique_id_parse(&common.point.id, &location, &common.key), BELAY_ERR_INVALID);
}

TEST(an_id_made_before_fork_is_served_by_a_parent_that_is_no_rank)
{
#ifdef __SANITIZE_THREAD__
    skip("TSan allows no threads in the child of a process that has some");
#endif
    use_id();
    int gate[2]; /* so that no child wakes the root while another is being forked */
    expect(pipe(gate) == 0);
    for (int rank = 0; rank < 3; rank++) {
        if (fork_at_rest() != 0)
            continue;
        alarm(60);
        expect(read(gate[0], &(char){0}, 1) == 1);
        expect_met(start(0, rank, 3));
        _exit(0);
    }
    expect(write(gate[1], "abc", 3) == 3);
    for (int i = 0, status = 0; i < 3; i++)
        expect(wait(&status) > 0 && status == 0);
}

TEST(a_machine_is_proved_by_its_sockets_and_not_by_names)
{
    use_root("127.0.0.1");
    for (int rank = 0; rank < 3; rank++) {
        prepare(rank, rank, 3)->is_elsewhere = rank == 0;
        on_loop(open_member, &members[rank]);
    }
    for (int rank = 0; rank < 3; rank++) {
        expect_met(&members[rank]);
        const int *machine = members[rank].group.machine;
        expect(machine[0] == 0 && machine[1] == 1 && machine[2] == 1);
    }
    close_first(3);
}

TEST(neighbours_get_each_others_descriptors_and_nobody_elses)
{
    enum {
        SIZE = 11
    };
    use_root("127.0.0.1");
    for (int rank = 0; rank < SIZE; rank++) {
        member *self = prepare(rank, rank, SIZE);
        self->swaps_parcels = true;
        self->own = (parcel){{-1, fd_new_bell(), -1, rank ? fd_new_bell() : -1, -1}};
        on_loop(open_member, self);
    }
    for (int rank = 0; rank < SIZE; rank++) {
        expect_met(&members[rank]);
        const parcel *parcels = neighbours_parcels(members[rank].exchange);
        for (int other = 0; other < SIZE; other++) {
            for (int i = 0; i < PARCEL_FDS; i++) {
                int theirs = members[other].own.fds[i];
                bool is_due = other != rank && other % 2 == rank % 2 && theirs >= 0;
                eventfd_t rings = 0;
                expect_equal(parcels[other].fds[i] >= 0, is_due);
                expect(!is_due || (eventfd_write(parcels[other].fds[i], 1) == 0 &&
                                   eventfd_read(theirs, &rings) == 0));
            }
        }
    }
    close_first(SIZE);
}
