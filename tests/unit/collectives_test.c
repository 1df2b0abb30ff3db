/* Seeded queues of every collective through the host executor, over any layout of islands. */

#include "coll/reduce.h"
#include "executor_world.h"

/* One rank's share in an operation. */
typedef struct share {
    posted_op op;
    char *input; /* a copy, as posted */
    size_t input_bytes;
    size_t output_bytes;
} share;

/* Floats lie within two octaves and have few digits: their sums are exact in an accumulator, in any
 * order, but not in an element. */
static uint64_t random_element(belay_dtype dtype)
{
    if (dtype == BELAY_F8E4M3)
        return 0x20 + random_below(16);
    if (dtype == BELAY_BF16)
        return 0x3f80 + random_below(256);
    if (dtype == BELAY_F32)
        return (0x7f0 + random_below(32)) << 19;
    return random_below(UINT32_MAX) * 0x9e3779b97f4a7c15u;
}

static bool reduces(op_kind kind)
{
    return kind == OP_ALLREDUCE || kind == OP_REDUCE || kind == OP_REDUCE_SCATTER;
}

static op_signature random_signature(op_kind kind, size_t most_bytes)
{
    static const belay_dtype types[] = {BELAY_U8,   BELAY_I32, BELAY_I64,
                                        BELAY_BF16, BELAY_F32, BELAY_F8E4M3};
    op_signature s = {.kind = kind};

    if (kind == OP_BARRIER)
        return s;
    s.dtype = types[random_below(count_of(types))];
    if (kind != OP_ALLTOALLV)
        s.count = random_below(most_bytes / dtype_bytes(s.dtype) + 1);
    if (signature_has_root(&s))
        s.root = random_below(group.size);
    if (reduces(kind))
        s.redop = random_below(REDOP_COUNT);
    if (s.redop == BELAY_PROD && dtype_is_float(s.dtype))
        s.redop = BELAY_SUM;
    return s;
}

static size_t segment_bytes(const op_signature *s)
{
    return s->count * dtype_bytes(s->dtype);
}

/* Symmetric, so that any rank may work in place. */
static size_t pair_bytes(const op_signature *s, int a, int b, size_t most_bytes)
{
    size_t dice = ((size_t)(a + 1) * (b + 1) + s->number) * 2654435761u >> 7;

    return dice % 4 == 0 ? 0 : dice / 4 % (most_bytes / 8 + 1) * 8;
}

static void size_buffers(share *own, int rank, size_t most_bytes)
{
    const op_signature *s = &own->op.signature;
    op_kind kind = s->kind;
    size_t all = segment_bytes(s) * group.size;

    bool has_many_inputs = kind == OP_REDUCE_SCATTER || kind == OP_SCATTER || kind == OP_ALLTOALL;
    bool has_many_outputs = kind == OP_ALLGATHER || kind == OP_GATHER || kind == OP_ALLTOALL;
    if (rank == s->root || (kind != OP_SCATTER && kind != OP_BROADCAST))
        own->input_bytes = has_many_inputs ? all : segment_bytes(s);
    if (rank == s->root || (kind != OP_GATHER && kind != OP_REDUCE))
        own->output_bytes = has_many_outputs ? all : segment_bytes(s);
    if (kind != OP_ALLTOALLV)
        return;

    own->op.extents = new_buffer(2 * sizeof(op_extent) * group.size);
    for (int peer = group.size - 1; peer >= 0; peer--) {
        op_extent extent = {own->input_bytes, pair_bytes(s, rank, peer, most_bytes)};
        own->op.extents[peer] = own->op.extents[group.size + peer] = extent;
        own->output_bytes = own->input_bytes += extent.bytes;
    }
}

static share post_share(op_signature s, int rank, size_t most_bytes)
{
    share own = {.op = {.signature = s, .scalar = random_element(s.dtype)}};
    size_t element = dtype_bytes(s.dtype);

    size_buffers(&own, rank, most_bytes);
    own.input = new_buffer(own.input_bytes);
    for (size_t at = 0; at < own.input_bytes; at += element) {
        uint64_t bits = random_element(s.dtype);
        memcpy(own.input + at, &bits, element);
    }

    char *send = new_buffer(own.input_bytes);
    char *recv = new_buffer(own.output_bytes);
    size_t own_segment = own.input_bytes == own.output_bytes ? 0 : rank * segment_bytes(&s);
    if (send && recv && random_below(2)) {
        if (own.input_bytes < own.output_bytes)
            send = recv + own_segment;
        else
            recv = send + own_segment;
    }
    if (send)
        memcpy(send, own.input, own.input_bytes);
    own.op.send = send;
    own.op.recv = recv;
    post_op(rank, own.op);
    return own;
}

/* In one pass over all ranks, which reduce_test.c holds to the rule. */
static const char *reduction_of(const share *shares)
{
    const op_signature *s = &shares[0].op.signature;
    void *terms[RANKS_MAX];
    reduction job = {.dtype = s->dtype,
                     .redop = s->redop,
                     .bytes = shares[0].input_bytes,
                     .source_count = 1,
                     .destination_count = 1,
                     .ranks = (unsigned)group.size};

    for (int rank = 0; rank < group.size; rank++) {
        const void *input = shares[rank].input;
        reduction scaling = job;
        terms[rank] = shares[rank].input;
        scaling.sources = &input;
        scaling.destinations = &terms[rank];
        scaling.scalar = s->redop == BELAY_PREMUL_SUM ? &shares[rank].op.scalar : NULL;
        reduce(reduce_best_isa(), &scaling);
    }
    job.sources = (const void *const *)terms;
    job.source_count = (unsigned)group.size;
    job.destinations = terms;
    reduce(reduce_best_isa(), &job);
    return shares[0].input;
}

static void expect_segment(const share *to, op_extent place, const char *source, size_t offset)
{
    if (place.bytes &&
        memcmp((char *)to->op.recv + place.offset, source + offset, place.bytes) != 0)
        fail("%s is wrong among %d ranks", signature_describe(&to->op.signature).text, group.size);
}

static void expect_outputs(const share *shares)
{
    const op_signature *s = &shares[0].op.signature;
    const char *whole = reduces(s->kind) ? reduction_of(shares) : shares[s->root].input;
    size_t bytes = segment_bytes(s);
    bool picks_own =
        s->kind == OP_REDUCE_SCATTER || s->kind == OP_SCATTER || s->kind == OP_ALLTOALL;

    for (int rank = 0; rank < group.size; rank++) {
        const share *own = &shares[rank];
        size_t offset = picks_own ? rank * bytes : 0;

        if (s->kind == OP_ALLTOALLV)
            for (int peer = 0; peer < group.size; peer++)
                expect_segment(own, own->op.extents[group.size + peer], shares[peer].input,
                               shares[peer].op.extents[rank].offset);
        else if (own->output_bytes > bytes)
            for (int peer = 0; peer < group.size; peer++)
                expect_segment(own, (op_extent){peer * bytes, bytes}, shares[peer].input, offset);
        else
            expect_segment(own, (op_extent){0, own->output_bytes}, whole, offset);
    }
}

static void expect_links_empty(void)
{
    for (int i = 0; i < group.size * group.size * CHANNEL_COUNT; i++)
        expect(group.channels[i].released == group.channels[i].committed &&
               !group.channels[i].reserved);
}

/* Every kind once, all posted before any runs. */
static void check_queue(int size, int islands, size_t chunk_bytes, size_t most_bytes)
{
    static share shares[OP_ALLTOALLV][RANKS_MAX];
    uint64_t first = random_below(OP_ALLTOALLV);

    start_group(size, islands, chunk_bytes);
    for (unsigned i = 0; i < OP_ALLTOALLV; i++) {
        op_kind kind = OP_ALLREDUCE + (first + i) % OP_ALLTOALLV;
        bool has_one_segment = kind == OP_ALLREDUCE || kind == OP_REDUCE || kind == OP_BROADCAST;
        size_t most = has_one_segment ? most_bytes : most_bytes / size;
        op_signature s = random_signature(kind, most);
        s.number = i;
        for (int rank = 0; rank < size; rank++)
            shares[i][rank] = post_share(s, rank, most);
    }
    run_group();
    for (int rank = 0; rank < size; rank++)
        expect_equal(finished_at(rank), OP_ALLTOALLV);
    for (unsigned i = 0; i < OP_ALLTOALLV; i++)
        expect_outputs(shares[i]);
    expect_links_empty();
    end_group();
}

TEST(small_buffers_are_right_in_few_rounds_or_many)
{
    for (int round = 0; round < 150; round++) {
        int size = 1 + (int)random_below(round % 10 ? 12 : RANKS_MAX);
        check_queue(size, 1 + (int)random_below(round % 2 ? 3 : size), 64 << random_below(4),
                    (size_t)size << random_below(10));
    }
}

TEST(large_buffers_are_right_on_any_layout)
{
    for (int round = 0; round < 24; round++)
        check_queue(2 + (int)random_below(11), 1 + round % 4, 64 << random_below(8), 200 << 10);
}

TEST(the_largest_group_is_right)
{
    check_queue(RANKS_MAX, 1, 256, 64 << 10);
    check_queue(RANKS_MAX, 20, 4096, 600 << 10);
}

TEST(more_schedules_than_are_kept_can_be_used_in_turn)
{
    static const op_kind kinds[] = {OP_BROADCAST, OP_GATHER, OP_SCATTER, OP_REDUCE};
    share shares[RANKS_MAX];
    const int size = 40;

    start_group(size, 2, 64);
    for (int i = 0; i < 5 * size; i++) {
        op_signature s = {.count = 1, .kind = kinds[i / size % 4], .root = i % size};
        for (int rank = 0; rank < size; rank++) {
            group.members[rank].ledger = (struct ledger){0};
            shares[rank] = post_share(s, rank, 0);
        }
        run_group();
        expect_outputs(shares);
        while (group.buffer_count > 0)
            free(group.buffers[--group.buffer_count]);
    }
    end_group();
}
