#include "perf_operation.h"

#include "cli.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>

const perf_operation perf_operations[PERF_KIND_COUNT] = {
    {PERF_ALLREDUCE, "allreduce", "all_reduce", FROM_ALL, .has_in_place_form = true},
    {PERF_REDUCE, "reduce", "reduce", FROM_ALL, .to_root = true, .has_in_place_form = true},
    {PERF_REDUCE_SCATTER, "reduce_scatter", "reducescatter", FROM_ALL, .sends_segments = true,
     .has_in_place_form = true},
    {PERF_ALLGATHER, "allgather", "all_gather", FROM_EACH, .has_in_place_form = true},
    {PERF_GATHER, "gather", "gather", FROM_EACH, .to_root = true, .has_in_place_form = true},
    {PERF_SCATTER, "scatter", "scatter", FROM_ROOT, .sends_segments = true,
     .has_in_place_form = true},
    {PERF_BROADCAST, "broadcast", "bcast", FROM_ROOT, .has_in_place_form = true},
    {PERF_ALLTOALL, "alltoall", "all_to_all", FROM_EACH, .sends_segments = true,
     .has_in_place_form = true},
    {PERF_ALLTOALLV, "alltoallv", "all_to_allv", FROM_EACH, .sends_segments = true,
     .has_in_place_form = true},
    {PERF_SENDRECV, "sendrecv", "send_recv", FROM_PREVIOUS, .has_in_place_form = false},
    {PERF_BARRIER, "barrier", "barrier", FROM_NOWHERE, .has_in_place_form = false},
};

const perf_operation *perf_find_operation(const char *name)
{
    for (int i = 0; i < PERF_KIND_COUNT; i++) {
        const perf_operation *operation = &perf_operations[i];
        if (!strcasecmp(name, operation->name) || !strcasecmp(name, operation->other_name))
            return operation;
    }
    cli_say("no operation \"%s\"; there are such as allreduce, allgather and sendrecv", name);
    return NULL;
}

bool perf_has_root(const perf_operation *operation)
{
    return operation->to_root || operation->origin == FROM_ROOT;
}

int perf_input_segments(const perf_case *test)
{
    return test->operation->sends_segments ? test->data.ranks : 1;
}

int perf_output_segments(const perf_case *test)
{
    return test->operation->origin == FROM_EACH ? test->data.ranks : 1;
}

static size_t most_segments(const perf_case *test)
{
    return (size_t)MAX(perf_input_segments(test), perf_output_segments(test));
}

size_t perf_segment_bytes(const perf_case *test)
{
    return test->data.count * test->data.type->bytes;
}

size_t perf_size(const perf_case *test)
{
    return most_segments(test) * perf_segment_bytes(test);
}

void perf_set_size(perf_case *test, size_t bytes)
{
    bool has_data = test->operation->origin != FROM_NOWHERE;
    test->data.count = has_data ? bytes / test->data.type->bytes / most_segments(test) : 0;
}

double perf_bus_factor(const perf_case *test)
{
    double others = (test->data.ranks - 1.0) / test->data.ranks;
    if (test->operation->kind == PERF_ALLREDUCE)
        return 2 * others;
    return test->operation->sends_segments || test->operation->origin == FROM_EACH ? others : 1;
}

static int previous_rank(const perf_case *test)
{
    return (test->rank + test->data.ranks - 1) % test->data.ranks;
}

perf_segment perf_source(const perf_case *test, int segment)
{
    int index = test->operation->sends_segments ? test->rank : 0;
    switch (test->operation->origin) {
    case FROM_EACH:
        return (perf_segment){segment, index};
    case FROM_ROOT:
        return (perf_segment){test->root, index};
    case FROM_PREVIOUS:
        return (perf_segment){previous_rank(test), index};
    default:
        return (perf_segment){PERF_ALL_RANKS, index};
    }
}

static belay_status post_alltoallv(belay_comm *comm, const perf_case *test, const void *send,
                                   void *recv, const belay_opts *opts, belay_token *token)
{
    size_t ranks = (size_t)test->data.ranks;
    size_t *counts = calloc(2 * ranks, sizeof *counts);
    if (!counts)
        return BELAY_ERR_NO_MEMORY;
    size_t *offsets = counts + ranks;
    for (size_t rank = 0; rank < ranks; rank++) {
        counts[rank] = test->data.count;
        offsets[rank] = rank * test->data.count;
    }
    belay_status status = belay_alltoallv(comm, send, counts, offsets, recv, counts, offsets,
                                          test->data.type->dtype, opts, token);
    free(counts);
    return status;
}

static belay_status post_ring(belay_comm *comm, const perf_case *test, const void *send, void *recv,
                              const belay_opts *opts, belay_token *token)
{
    size_t count = test->data.count;
    belay_dtype dtype = test->data.type->dtype;
    belay_status status = belay_group_begin();
    if (status < 0)
        return status;
    status = belay_send(comm, send, count, dtype, (test->rank + 1) % test->data.ranks, opts, NULL);
    if (status >= 0)
        status = belay_recv(comm, recv, count, dtype, previous_rank(test), opts, NULL);
    belay_status ended = belay_group_end(NULL, token);
    return status < 0 ? status : ended;
}

belay_status perf_post(belay_comm *comm, const perf_case *test, const void *send, void *recv,
                       const belay_opts *opts, belay_token *token)
{
    size_t count = test->data.count;
    belay_dtype dtype = test->data.type->dtype;
    belay_redop redop = test->data.redop->redop;
    switch (test->operation->kind) {
    case PERF_ALLREDUCE:
        return belay_allreduce(comm, send, recv, count, dtype, redop, opts, token);
    case PERF_REDUCE:
        return belay_reduce(comm, send, recv, count, dtype, redop, test->root, opts, token);
    case PERF_REDUCE_SCATTER:
        return belay_reduce_scatter(comm, send, recv, count, dtype, redop, opts, token);
    case PERF_ALLGATHER:
        return belay_allgather(comm, send, recv, count, dtype, opts, token);
    case PERF_GATHER:
        return belay_gather(comm, send, recv, count, dtype, test->root, opts, token);
    case PERF_SCATTER:
        return belay_scatter(comm, send, recv, count, dtype, test->root, opts, token);
    case PERF_BROADCAST:
        return belay_broadcast(comm, send, recv, count, dtype, test->root, opts, token);
    case PERF_ALLTOALL:
        return belay_alltoall(comm, send, recv, count, dtype, opts, token);
    case PERF_ALLTOALLV:
        return post_alltoallv(comm, test, send, recv, opts, token);
    case PERF_SENDRECV:
        return post_ring(comm, test, send, recv, opts, token);
    default:
        return belay_barrier(comm, opts, token);
    }
}
