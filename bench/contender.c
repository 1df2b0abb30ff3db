#include "contender.h"

#include "cli.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool is_good(belay_comm *comm, belay_status status)
{
    if (status >= 0)
        return true;
    const belay_failure *failure = comm ? belay_comm_failure(comm) : NULL;
    cli_say("%s: %s", belay_status_name(status), failure ? failure->message : belay_last_error());
    return false;
}

bool ends_well(belay_comm *comm, belay_status posted, const belay_token *token)
{
    return is_good(comm, posted) && is_good(comm, belay_wait(*token, BELAY_FOREVER));
}

/* Like its peers: one blocking call after another on the host; on a GPU, posts back to back and
 * one wait for the stream. */
static bool reduce_with_belay(void *comm, const perf_case *test, const perf_memory *memory,
                              int times)
{
    belay_token last = 0;
    while (times) {
        belay_token token;
        belay_status status =
            belay_allreduce(comm, memory->send, memory->recv, test->count, test->type->dtype,
                            test->redop->redop, &memory->opts, &token);
        if (status != BELAY_ERR_AGAIN) {
            if (!is_good(comm, status))
                return false;
            last = token;
            times--;
        }
        bool must_wait = status == BELAY_ERR_AGAIN || memory->device == PERF_ON_HOST;
        if (must_wait && last && !ends_well(comm, BELAY_IN_PROGRESS, &last))
            return false;
    }
    if (!perf_memory_wait(memory))
        return false;
    const belay_failure *failure = belay_comm_failure(comm);
    return !failure || is_good(comm, failure->cause);
}

static void close_belay(void *comm, bool healthy)
{
    belay_token token;
    if (!healthy)
        ends_well(comm, belay_comm_abort(comm, "the benchmark cannot go on", NULL, &token), &token);
    ends_well(comm, belay_comm_destroy(comm, NULL, &token), &token);
}

contender contender_from_belay(belay_comm *comm)
{
    return (contender){"belay", comm, reduce_with_belay, close_belay};
}

static size_t bytes_of(const perf_case *test)
{
    return test->count * test->type->bytes;
}

bool load_input(const perf_case *test, int rank, const perf_memory *memory)
{
    perf_fill_input(test, rank, memory->scratch);
    return perf_memory_copy(memory, memory->send, memory->scratch, bytes_of(test));
}

bool clear_output(const perf_case *test, const perf_memory *memory)
{
    memset(memory->scratch, 0, bytes_of(test));
    return perf_memory_copy(memory, memory->recv, memory->scratch, bytes_of(test));
}

bool output_is_right(const char *name, const perf_case *test, const perf_memory *memory)
{
    if (!perf_memory_copy(memory, memory->scratch, memory->recv, bytes_of(test)))
        return false;
    uint64_t wrong = perf_count_wrong_reductions(test, memory->scratch);
    if (wrong)
        cli_say("%s got %" PRIu64 " of %zu %s elements wrong", name, wrong, test->count,
                test->type->name);
    return !wrong;
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
