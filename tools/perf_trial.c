#include "perf_trial.h"

#include "cli.h"

static void *place_in(const perf_case *test, const perf_memory *memory, int segments)
{
    bool is_own_segment = segments * perf_segment_bytes(test) < perf_size(test);
    return (char *)memory->recv + (is_own_segment ? test->rank * perf_segment_bytes(test) : 0);
}

void *perf_send_buffer(const perf_case *test, const perf_memory *memory)
{
    return test->in_place ? place_in(test, memory, perf_input_segments(test)) : memory->send;
}

void *perf_recv_buffer(const perf_case *test, const perf_memory *memory)
{
    return test->in_place ? place_in(test, memory, perf_output_segments(test)) : memory->recv;
}

bool perf_prepare(const perf_case *test, const perf_memory *memory)
{
    size_t each = perf_segment_bytes(test);
    int inputs = perf_input_segments(test);
    for (int i = 0; i < inputs; i++)
        perf_fill(&test->data, (perf_segment){test->rank, i}, (char *)memory->scratch + i * each);
    return perf_memory_clear(memory, perf_recv_buffer(test, memory),
                             perf_output_segments(test) * each) &&
           perf_memory_copy(memory, perf_send_buffer(test, memory), memory->scratch, inputs * each);
}

bool perf_check(const perf_case *test, const perf_memory *memory, uint64_t *wrong)
{
    if (test->operation->to_root && test->rank != test->root)
        return true;
    size_t each = perf_segment_bytes(test);
    int outputs = perf_output_segments(test);
    if (!perf_memory_copy(memory, memory->scratch, perf_recv_buffer(test, memory), outputs * each))
        return false;
    for (int i = 0; i < outputs; i++)
        *wrong +=
            perf_count_wrong(&test->data, perf_source(test, i), (char *)memory->scratch + i * each);
    return true;
}

belay_status perf_explain(belay_comm *comm, belay_status status)
{
    if (status >= 0)
        return status;
    const belay_failure *failure = comm ? belay_comm_failure(comm) : NULL;
    cli_say("%s: %s", belay_status_name(status), failure ? failure->message : belay_last_error());
    return status;
}

belay_status perf_post_all(belay_comm *comm, const perf_case *test, const perf_memory *memory,
                           int times)
{
    const void *send = perf_send_buffer(test, memory);
    void *recv = perf_recv_buffer(test, memory);
    uint64_t scalar = perf_scalar(&test->data, test->rank);
    belay_opts opts = memory->opts;
    opts.scalar = test->data.redop->redop == BELAY_PREMUL_SUM ? &scalar : NULL;

    belay_token last = 0;
    while (times) {
        belay_token token;
        belay_status status = perf_post(comm, test, send, recv, &opts, &token);
        bool must_wait = status == BELAY_ERR_AGAIN || memory->device == PERF_ON_HOST;
        if (status >= 0) {
            last = token;
            times--;
        } else if (status != BELAY_ERR_AGAIN) {
            return perf_explain(comm, status);
        }
        status = must_wait && last ? belay_wait(last, BELAY_FOREVER) : BELAY_OK;
        if (status != BELAY_OK)
            return perf_explain(comm, status);
    }
    return BELAY_OK;
}

belay_status perf_await(belay_comm *comm, const perf_memory *memory)
{
    if (memory->device == PERF_ON_HOST)
        return BELAY_OK;
    if (!perf_memory_wait(memory))
        return BELAY_ERR_DEVICE;
    const belay_failure *failure = belay_comm_failure(comm);
    return failure ? perf_explain(comm, failure->cause) : BELAY_OK;
}
