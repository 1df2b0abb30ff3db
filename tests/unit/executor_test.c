/* A group of real executors in one thread, polled in a seeded order. This file stands in for their
 * links and ledgers, with exactly the depth that links.h promises and no more. */

#include <stdlib.h>
#include <string.h>

#include "coll/executor.h"
#include "coll/plan.h"
#include "harness/check.h"

#define OPS_MAX 8

typedef struct fake_channel {
    link_chunk chunks[LINK_DEPTH];
    size_t committed;
    size_t released;
    void *reserved;
} fake_channel;

struct links {
    int rank;
};

struct ledger {
    posted_op ops[OPS_MAX];
    int posted;
    int finished;
    int waiting_for;
};

typedef struct member {
    abort_scope scope;
    struct links links;
    struct ledger ledger;
    engine_part *part;
} member;

static struct {
    int size;
    size_t chunk_bytes;
    member members[RANKS_MAX];
    fake_channel *channels; /* [sender][receiver] */
    void *buffers[RANKS_MAX * OPS_MAX * 2];
    int buffer_count;
} group;

/* ---- The stand-ins ---- */

static fake_channel *between(int sender, int receiver)
{
    expect(sender != receiver);
    return &group.channels[sender * group.size + receiver];
}

bool roster_are_neighbours(const roster *roster, int a, int b)
{
    return a < roster->size && b < roster->size;
}

size_t links_chunk_best(const links *self)
{
    (void)self;
    return group.chunk_bytes;
}

/* Each chunk is an allocation of just its size, so that a sanitizer sees a stray or late access. */
void *links_reserve(links *self, int peer, link_channel channel, size_t bytes)
{
    fake_channel *c = between(self->rank, peer);

    expect(channel == CHANNEL_HOST && bytes <= group.chunk_bytes);
    if (c->committed - c->released == LINK_DEPTH)
        return NULL;
    if (!c->reserved)
        c->reserved = malloc(bytes ? bytes : 1);
    expect(c->reserved);
    return c->reserved;
}

void links_commit(links *self, int peer, link_channel channel, size_t bytes,
                  const chunk_label *label)
{
    fake_channel *c = between(self->rank, peer);

    expect(channel == CHANNEL_HOST && c->reserved);
    c->chunks[c->committed++ % LINK_DEPTH] = (link_chunk){c->reserved, bytes, *label};
    c->reserved = NULL;
}

bool links_peek(links *self, int peer, link_channel channel, link_chunk *chunk)
{
    fake_channel *c = between(peer, self->rank);

    expect(channel == CHANNEL_HOST);
    *chunk = c->chunks[c->released % LINK_DEPTH];
    return c->released < c->committed;
}

static void drop_oldest(fake_channel *c)
{
    expect(c->released < c->committed);
    free((void *)c->chunks[c->released++ % LINK_DEPTH].data);
}

void links_release(links *self, int peer, link_channel channel)
{
    expect(channel == CHANNEL_HOST);
    drop_oldest(between(peer, self->rank));
}

const posted_op *ledger_head(const ledger *ledger, ledger_queue queue)
{
    expect(queue == QUEUE_HOST);
    return ledger->finished < ledger->posted ? &ledger->ops[ledger->finished] : NULL;
}

void ledger_finish(ledger *ledger, ledger_queue queue, nanos now)
{
    (void)now;
    expect(ledger_head(ledger, queue));
    ledger->finished++;
}

void ledger_note_waiting(ledger *ledger, ledger_queue queue, int peer)
{
    expect(queue == QUEUE_HOST);
    ledger->waiting_for = peer;
}

/* ---- Driving a group ---- */

static uint64_t random_below(uint64_t limit)
{
    static uint64_t state = 1;

    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static void start_group(int size, size_t chunk_bytes)
{
    memset(&group, 0, sizeof group);
    group.size = size;
    group.chunk_bytes = chunk_bytes;
    group.channels = calloc((size_t)size * size, sizeof(fake_channel));
    expect(group.channels);

    for (int rank = 0; rank < size; rank++) {
        member *m = &group.members[rank];
        roster ranks = {.rank = rank, .size = size};
        executor *made;
        m->links.rank = rank;
        abort_init(&m->scope);
        expect(executor_new(&m->scope, &ranks, &m->ledger, &m->links, &made) == BELAY_OK);
        m->part = executor_part(made);
    }
}

static void end_group(void)
{
    for (int rank = 0; rank < group.size; rank++) {
        abort_close(&group.members[rank].scope);
        abort_reclaim(&group.members[rank].scope);
    }
    for (int i = 0; i < group.size * group.size; i++) {
        while (group.channels[i].released < group.channels[i].committed)
            drop_oldest(&group.channels[i]);
        free(group.channels[i].reserved);
    }
    free(group.channels);
    for (int i = 0; i < group.buffer_count; i++)
        free(group.buffers[i]);
}

/* Of very different sizes, so that a sum in any other order has other bits. */
static float input_of(int rank, size_t index)
{
    uint32_t mixed = ((uint32_t)index * 64 + (uint32_t)rank + 1) * 2654435761u;

    return (float)(int32_t)mixed / (float)(1u << (mixed >> 8) % 24);
}

static float *new_buffer(size_t count)
{
    if (count == 0)
        return NULL;
    float *buffer = calloc(count, sizeof(float));
    expect(buffer);
    group.buffers[group.buffer_count++] = buffer;
    return buffer;
}

static op_signature sum_of(size_t count)
{
    return (op_signature){.count = count, .kind = OP_ALLREDUCE, .dtype = BELAY_F32};
}

static posted_op *post(int rank, size_t count, bool in_place)
{
    struct ledger *own = &group.members[rank].ledger;
    float *send = new_buffer(count);

    for (size_t i = 0; i < count; i++)
        send[i] = input_of(rank, i);
    expect(own->posted < OPS_MAX);
    posted_op *op = &own->ops[own->posted];
    *op = (posted_op){.signature = sum_of(count), .send = send};
    op->recv = in_place ? send : new_buffer(count);
    op->signature.number = (uint32_t)own->posted++;
    return op;
}

static bool poll_rank(int rank)
{
    return group.members[rank].part->poll(group.members[rank].part, 0);
}

static bool wants_a_poll(int rank)
{
    return group.members[rank].part->rest(group.members[rank].part, 0) == 0;
}

/* Until no rank can move. Some are passed over, so that others get as far ahead as they can. */
static void run_group(void)
{
    for (bool is_settled = false; !is_settled;) {
        bool is_fair = random_below(8) == 0;
        is_settled = is_fair;
        for (int i = 0; i < group.size; i++)
            if (poll_rank(is_fair ? i : (int)random_below(group.size)))
                is_settled = false;
    }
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

TEST(queues_of_any_counts_finish_with_the_sum_in_rank_order)
{
    static const int sizes[] = {1, 2, 3, 4, 5, 8, 13, RANKS_MAX};

    for (size_t i = 0; i < count_of(sizes); i++)
        for (int repeat = 0; repeat < (sizes[i] < 8 ? 12 : 1); repeat++) {
            start_group(sizes[i], (size_t)64 << random_below(5));
            for (int op = 0; op < OPS_MAX; op++) {
                size_t count = op == 3 ? 0 : random_below(op % 2 ? 6000 : 100);
                for (int rank = 0; rank < group.size; rank++)
                    post(rank, count, random_below(2));
            }
            run_group();
            for (int op = 0; op < OPS_MAX; op++)
                expect_sums(op);
            end_group();
        }
}

TEST(any_number_of_rounds_finishes_within_the_depth_of_the_links)
{
    const size_t chunk_bytes = 8192;

    for (int size = 2; size <= 3; size++)
        for (size_t chunks = 1; chunks <= (size_t)size * (3 * PLAN_LANES + 1); chunks++) {
            start_group(size, chunk_bytes);
            for (int rank = 0; rank < size; rank++)
                post(rank, chunks * chunk_bytes / sizeof(float), true);
            run_group();
            expect_sums(0);
            end_group();
        }
}

TEST(an_output_too_large_for_the_cache_is_exact)
{
    start_group(3, 64 << 10);
    for (int rank = 0; rank < 3; rank++)
        post(rank, PLAN_STREAMING_BYTES / sizeof(float) + 37, rank == 1);
    run_group();
    expect_sums(0);
    end_group();
}

TEST(small_buffers_take_one_exchange_and_large_ones_the_least_work)
{
    for (int size = 2; size <= RANKS_MAX; size++)
        for (int crosses_network = 0; crosses_network < 2; crosses_network++) {
            expect_equal(plan_algorithm(0, size, crosses_network), ALLREDUCE_ONE_SHOT);
            expect_equal(plan_algorithm(1024, size, crosses_network), ALLREDUCE_ONE_SHOT);
            expect_equal(plan_algorithm(1 << 20, size, crosses_network),
                         size == 2 && crosses_network ? ALLREDUCE_ONE_SHOT : ALLREDUCE_TWO_SHOT);
        }
}

TEST(several_rounds_are_sent_before_the_first_answer)
{
    start_group(3, 64);
    post(0, 10000, false);
    run_group();
    expect_equal(between(0, 1)->committed, PLAN_LANES);
    expect_equal(between(0, 2)->committed, PLAN_LANES);
    end_group();
}

TEST(a_barrier_waits_for_the_last_rank_and_names_it)
{
    start_group(4, 64);
    for (int rank = 0; rank < 4; rank++)
        if (rank != 2)
            post(rank, 0, false)->signature.kind = OP_BARRIER;
    expect(wants_a_poll(0));
    run_group();
    expect_equal(group.members[0].ledger.finished, 0);
    expect_equal(group.members[0].ledger.waiting_for, 2);
    expect(!wants_a_poll(0));

    post(2, 0, false)->signature.kind = OP_BARRIER;
    run_group();
    for (int rank = 0; rank < 4; rank++)
        expect_equal(group.members[rank].ledger.finished, 1);
    end_group();
}

TEST(a_poll_does_a_bounded_share_and_asks_for_the_next)
{
    start_group(1, 64 << 10);
    post(0, 1 << 20, false);
    expect(poll_rank(0));
    expect_equal(group.members[0].ledger.finished, 0);
    expect(wants_a_poll(0));
    run_group();
    expect_equal(group.members[0].ledger.finished, 1);
    expect(!wants_a_poll(0));
    end_group();
}

static void expect_failure(int rank, belay_status cause)
{
    const belay_failure *failure = abort_failure(&group.members[rank].scope);

    expect(failure);
    expect_equal(failure->cause, cause);
    expect_equal(group.members[rank].ledger.finished, 0);
}

static void check_mismatch(size_t usual_count, op_signature odd)
{
    start_group(3, 256);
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

TEST(a_chunk_of_the_wrong_length_or_place_is_never_read)
{
    for (int is_short = 0; is_short < 2; is_short++) {
        start_group(2, 256);
        const float *output = post(0, 16, false)->recv;
        post(1, 16, false);
        expect(poll_rank(1));
        if (is_short)
            between(1, 0)->chunks[0].bytes -= sizeof(float);
        else
            between(1, 0)->chunks[0].label.tag++;
        run_group();
        expect_failure(0, BELAY_ERR_INTERNAL);
        expect(output[0] == 0);
        end_group();
    }
}

TEST(a_halt_stops_the_work_with_its_data_at_hand)
{
    start_group(2, 256);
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
