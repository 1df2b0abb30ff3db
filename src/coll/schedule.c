/* Which algorithm serves which collective, and at what size. */

#include "coll/schedule.h"

#include "coll/algorithms.h"
#include "util/dtype.h"
#include "util/refusal.h"

#define KIB ((size_t)1 << 10)

/* One more message costs about as much as this many more bytes in a message. */
#define SHARED_MESSAGE_COST (2 * KIB)
#define NETWORK_MESSAGE_COST (24 * KIB)

/* A pair sends the same bytes either way. Splitting halves the arithmetic, which shows only where
 * the sending is cheap. */
#define SHARED_PAIR_LIMIT (256 * KIB)
#define PARALLEL_PAIR_LIMIT (4096 * KIB)
/* Of the bytes that one rank sends to all others together. */
#define PARALLEL_DIRECT_LIMIT (768 * KIB)

/* A port has 15 bits for a rank or a cell. */
#define SIZE_LIMIT 8192

static const struct collective {
    algorithm *by_levels; /* direct, if it is given one level */
    algorithm *split;
    bool reduces;
    bool has_root;
} collectives[OP_KIND_END] = {
    [OP_ALLREDUCE] = {tree_allreduce, split_allreduce, .reduces = true},
    [OP_BARRIER] = {tree_allreduce},
    [OP_REDUCE] = {tree_reduce, split_reduce, .reduces = true, .has_root = true},
    [OP_REDUCE_SCATTER] = {shift_reduce_scatter, split_reduce_scatter, .reduces = true},
    [OP_ALLGATHER] = {shift_allgather, split_allgather},
    [OP_GATHER] = {tree_gather, .has_root = true},
    [OP_SCATTER] = {tree_scatter, .has_root = true},
    [OP_BROADCAST] = {tree_broadcast, split_broadcast, .has_root = true},
    [OP_ALLTOALL] = {shift_alltoall},
    [OP_ALLTOALLV] = {shift_alltoall},
};

typedef struct shape {
    size_t ranks;
    size_t islands;
    size_t message_cost;
    bool is_parallel;  /* all of it */
    bool is_clustered; /* there are several islands, and not all are single ranks */
    bool is_few;       /* enough for everyone to talk to everyone */
} shape;

static shape shape_of(const topology *group)
{
    shape s = {.ranks = (size_t)group->size};

    for (int rank = 0; rank < group->size; rank++)
        s.islands += group->island[rank] == rank;
    s.message_cost = s.islands > 1 ? NETWORK_MESSAGE_COST : SHARED_MESSAGE_COST;
    s.is_parallel = group->is_parallel && s.islands == 1;
    s.is_clustered = s.islands > 1 && s.islands < s.ranks;
    s.is_few = s.is_parallel || s.ranks <= ALGORITHM_RADIX;
    return s;
}

/* For a collective with one segment: is it not worth cutting up? */
static bool is_small(const shape *s, op_kind kind, size_t bytes)
{
    if (s->ranks <= 2)
        return kind != OP_ALLREDUCE || s->islands > 1 ||
               bytes <= (s->is_parallel ? PARALLEL_PAIR_LIMIT : SHARED_PAIR_LIMIT);
    if (s->is_parallel)
        return bytes <= PARALLEL_DIRECT_LIMIT / (s->ranks - 1);

    /* Unlike an allreduce, the others send far fewer messages if they are not split. */
    size_t cost = kind == OP_ALLREDUCE ? s->message_cost : s->message_cost + 8 * KIB;
    if (!s->is_few)
        return bytes <= cost * s->ranks / ALGORITHM_RADIX;
    if (s->is_clustered)
        return bytes <= cost * s->islands / s->ranks;
    /* To each peer, splitting sends one message more and (n - 2) / n of the buffer less. */
    return bytes <= cost || bytes <= cost * s->ranks / (s->ranks - 2);
}

static algorithm_id pick(const shape *s, op_kind kind, size_t bytes)
{
    algorithm_id for_small = s->is_few ? ALGORITHM_DIRECT : ALGORITHM_LOGARITHMIC;
    algorithm_id for_large = s->is_clustered ? ALGORITHM_BY_ISLAND : ALGORITHM_SPLIT;
    /* Passing on other ranks' segments pays while several cost less than a message. */
    bool is_worth_relaying = bytes <= s->message_cost / 4;

    switch (kind) {
    case OP_ALLREDUCE:
    case OP_REDUCE:
    case OP_BROADCAST:
        return is_small(s, kind, bytes) ? for_small : for_large;
    case OP_REDUCE_SCATTER:
    case OP_ALLGATHER:
        if (s->is_few)
            return is_worth_relaying ? ALGORITHM_SPLIT : for_large;
        return is_worth_relaying ? for_small : for_large;
    case OP_ALLTOALLV:
        return ALGORITHM_DIRECT;
    default:
        return is_worth_relaying ? for_small : ALGORITHM_DIRECT;
    }
}

schedule_choice schedule_choose(const topology *group, const op_signature *signature)
{
    const struct collective *collective = &collectives[signature->kind];
    shape s = shape_of(group);
    size_t bytes = signature->count * dtype_bytes(signature->dtype);

    return (schedule_choice){
        .kind = signature->kind,
        .algorithm = pick(&s, signature->kind, bytes),
        .widening = collective->reduces ? dtype_widening(signature->dtype, signature->redop) : 1,
        .root = collective->has_root ? signature->root : 0,
    };
}

/* NULL if there is none. */
static algorithm *algorithm_for(schedule_choice choice)
{
    if (choice.kind >= OP_KIND_END || choice.algorithm >= ALGORITHM_COUNT)
        return NULL;
    /* Only the two ends know the length of a segment, so no third rank can pass it on. */
    if (choice.kind == OP_ALLTOALLV && choice.algorithm != ALGORITHM_DIRECT)
        return NULL;
    if (choice.algorithm == ALGORITHM_SPLIT || choice.algorithm == ALGORITHM_BY_ISLAND)
        return collectives[choice.kind].split;
    return collectives[choice.kind].by_levels;
}

static bool is_member(const topology *group, int rank)
{
    return rank >= 0 && rank < group->size;
}

belay_status schedule_make(const topology *group, schedule_choice choice, schedule *made)
{
    algorithm *write = algorithm_for(choice);
    if (!write || group->size > SIZE_LIMIT || !is_member(group, group->rank) ||
        !is_member(group, choice.root))
        return refuse(BELAY_ERR_INVALID, "no schedule %d of kind %d with root %d for rank %d of %d",
                      choice.algorithm, choice.kind, choice.root, group->rank, group->size);

    islands map;
    bool as_one = choice.algorithm == ALGORITHM_DIRECT || choice.algorithm == ALGORITHM_SPLIT;
    if (!islands_make(group, as_one, &map))
        return refuse(BELAY_ERR_NO_MEMORY, "out of memory for a schedule");

    draft d;
    draft_start(&d, group, choice);
    if (group->size == 1) {
        d.made.step_count = 1;
        draft_copy(&d, 0, 0, port_input(0), port_output(0));
    } else {
        write(&d, &map, as_one ? group->size : ALGORITHM_RADIX);
    }
    islands_free(&map);
    return draft_finish(&d, made);
}
