#include "contender.h"

#include "cli.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

bool ends_well(belay_comm *comm, belay_status posted, const belay_token *token)
{
    return perf_explain(comm, posted < 0 ? posted : belay_wait(*token, BELAY_FOREVER)) == BELAY_OK;
}

static bool post_belay(void *comm, const perf_case *test, const perf_memory *memory, int times)
{
    return perf_post_all(comm, test, memory, times) == BELAY_OK;
}

static bool await_belay(void *comm, const perf_memory *memory)
{
    return perf_await(comm, memory) == BELAY_OK;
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
    return (contender){.name = "belay",
                       .handle = comm,
                       .post = post_belay,
                       .await = await_belay,
                       .close = close_belay};
}

bool contender_in_window(belay_comm *comm, const perf_memory *memory, size_t bytes,
                         contender *opened)
{
    size_t half = roundup(bytes, 4096);
    belay_window *window;
    belay_token token;
    if (!ends_well(comm, belay_window_create(comm, 2 * half, 0, &window, &memory->opts, &token),
                   &token))
        return false;
    char *base = belay_window_base(window);
    *opened = (contender){.name = "in-windows",
                          .handle = comm,
                          .post = post_belay,
                          .await = await_belay,
                          .send = base,
                          .recv = base + half};
    return true;
}

static bool post_copies(void *handle, const perf_case *test, const perf_memory *memory, int times)
{
    (void)handle;
    size_t segments = (size_t)perf_input_segments(test) + (size_t)perf_output_segments(test);
    size_t bytes = segments * perf_segment_bytes(test) / 2;
    for (int i = 0; i < times; i++)
        if (!perf_memory_post_copy(memory, memory->recv, memory->send, bytes))
            return false;
    return true;
}

bool await_stream(void *handle, const perf_memory *memory)
{
    (void)handle;
    return perf_memory_wait(memory);
}

contender contender_floor(void)
{
    return (contender){
        .name = "floor", .post = post_copies, .await = await_stream, .is_floor = true};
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
