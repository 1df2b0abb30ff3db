#include "contender.h"

#include "cli.h"

#include <inttypes.h>
#include <stdlib.h>

bool ends_well(belay_comm *comm, belay_status posted, const belay_token *token)
{
    return perf_explain(comm, posted < 0 ? posted : belay_wait(*token, BELAY_FOREVER)) == BELAY_OK;
}

/* Like its peers: one blocking call after another on the host; on a GPU, posts back to back and
 * one wait for the stream. */
static bool run_belay(void *comm, const perf_case *test, const perf_memory *memory, int times)
{
    return perf_post_all(comm, test, memory, times) == BELAY_OK &&
           perf_await(comm, memory) == BELAY_OK;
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
    return (contender){"belay", comm, run_belay, close_belay};
}

bool output_is_right(const char *name, const perf_case *test, const perf_memory *memory)
{
    uint64_t wrong = 0;
    if (!perf_check(test, memory, &wrong))
        return false;
    if (wrong)
        cli_say("%s got %" PRIu64 " elements wrong, in %s of %zu bytes of %s", name, wrong,
                test->operation->name, perf_size(test), test->data.type->name);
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
