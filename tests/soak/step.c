#include "soak/step.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness/trial.h"

#define TRIALS 3
#define WINDOW_BYTES (384 * KiB)

typedef struct put {
    size_t bytes;
    size_t offset;
    uint64_t seed;
    buffer source;
    belay_token sent;
    belay_token arrived;
} put;

belay_status step_await(const workbench *bench, belay_token token, const char *what)
{
    bench->own->doing = what;
    belay_status status = belay_wait(token, PATIENCE_MS);
    if (status == BELAY_IN_PROGRESS)
        fail("%s hangs", what);
    return status;
}

/* False if it has failed, as it may only with its communicator. */
static bool ends_ok(const workbench *bench, belay_token token, const char *what)
{
    belay_status status = step_await(bench, token, what);
    if (status == BELAY_OK)
        return true;
    const belay_failure *failure = belay_comm_failure(bench->comm);
    if (!failure || failure->cause != status)
        fail("%s gave %s, unlike its communicator (%s)", what, belay_status_name(status),
             belay_last_error());
    bench->shared->failed_operations++;
    return false;
}

static belay_opts opts_for(const workbench *bench, bool on_gpu)
{
    return (belay_opts){.size = sizeof(belay_opts),
                        .flags = on_gpu ? BELAY_ON_STREAM : 0,
                        .stream = on_gpu ? bench->stream : NULL};
}

static bool draw_place(const workbench *bench, uint64_t *seed)
{
    return random_next(seed) % 4 && bench->stream;
}

/* ---- Collectives, sends and receives ---- */

static trial draw_trial(const workbench *bench, uint64_t *seed)
{
    static const size_t most[] = {0, 8, 8, 300, 300, 5000, 5000, 40000};
    int ranks = belay_comm_size(bench->comm);
    operation op = {.kind = (operation_kind)(random_next(seed) % DO_KINDS)};
    op.what.dtype = (belay_dtype)(random_next(seed) % REFERENCE_DTYPES);
    op.what.op = (belay_redop)(random_next(seed) % REFERENCE_OPS);
    size_t limit = most[random_next(seed) % (sizeof most / sizeof *most)];
    op.what.count = random_next(seed) % (limit + 1);
    op.what.seed = op.pattern = random_next(seed) >> 32;
    op.root = (int)(random_next(seed) % (uint64_t)ranks);
    /* The reference rounds floats slowly, and the faults should find operations under way. */
    if (op.what.count > 5000)
        op.what.dtype = BELAY_U64;

    placement where = {.on_gpu = draw_place(bench, seed)};
    where.in_place = random_next(seed) % 2;
    return trial_of(belay_comm_rank(bench->comm), ranks, op, where);
}

/* ---- Puts: each rank to the next ---- */

static bool open_window(workbench *bench, uint64_t seed)
{
    bench->is_window_on_gpu = draw_place(bench, &seed);
    belay_opts opts = opts_for(bench, bench->is_window_on_gpu);
    belay_token token;
    belay_window_create(bench->comm, WINDOW_BYTES, 1, &bench->window, &opts, &token);
    return ends_ok(bench, token, "the window's create");
}

static uint64_t *put_image(const put *p, int sender)
{
    uint64_t *words = malloc(p->bytes + sizeof *words);
    expect(words);
    uint64_t state = p->seed + (uint64_t)sender;
    for (size_t i = 0; i <= p->bytes / sizeof *words; i++)
        words[i] = random_next(&state);
    return words;
}

static int neighbour(const workbench *bench, int places_on)
{
    int ranks = belay_comm_size(bench->comm);
    return (belay_comm_rank(bench->comm) + ranks + places_on) % ranks;
}

static put draw_put(const workbench *bench, uint64_t *seed)
{
    put p = {.seed = random_next(seed)};
    p.bytes = random_next(seed) % (p.seed % 3 ? 2000 : WINDOW_BYTES);
    p.offset = random_next(seed) % (WINDOW_BYTES - p.bytes);
    p.source = buffer_new(bench->is_window_on_gpu, p.bytes, 0);
    uint64_t *image = put_image(&p, neighbour(bench, 0));
    buffer_write(&p.source, image);
    free(image);
    return p;
}

static void post_put(workbench *bench, put *p)
{
    belay_opts opts = opts_for(bench, bench->is_window_on_gpu);
    belay_put(bench->window, p->source.data, p->bytes, neighbour(bench, 1), p->offset, 0, &opts,
              &p->sent);
    belay_wait_signal(bench->window, neighbour(bench, -1), 0, ++bench->puts, &opts, &p->arrived);
}

static void check_put(const workbench *bench, const put *p)
{
    const char *landed = (const char *)belay_window_base(bench->window) + p->offset;
    uint64_t *expected = put_image(p, neighbour(bench, -1));
    char *copy = malloc(p->bytes + 1);
    expect(copy);
    if (bench->is_window_on_gpu)
        device_copy(copy, landed, p->bytes);
    else
        memcpy(copy, landed, p->bytes);
    if (memcmp(copy, expected, p->bytes) != 0)
        fail("signal %" PRIu64 " came without the %zu bytes at %zu", bench->puts, p->bytes,
             p->offset);
    free(copy);
    free(expected);
    bench->shared->checked_puts++;
}

/* ---- The step ---- */

bool step_run(workbench *bench, uint64_t number)
{
    uint64_t seed = bench->shared->plan.seed << 32 ^ number * 1000003;
    if (!bench->window && !open_window(bench, seed))
        return false;

    bench->own->doing = "posting";
    trial trials[TRIALS];
    for (int i = 0; i < TRIALS; i++)
        trials[i] = draw_trial(bench, &seed);
    put p = draw_put(bench, &seed);
    int put_before = (int)(random_next(&seed) % TRIALS);
    for (int i = 0; i < TRIALS; i++) {
        if (i == put_before)
            post_put(bench, &p);
        belay_opts opts = opts_for(bench, trials[i].where.on_gpu);
        trial_post(&trials[i], bench->comm, &opts);
    }

    /* First, so that a signal that overtakes its bytes is caught. */
    bool is_right = ends_ok(bench, p.arrived, "a wait for a signal");
    if (is_right)
        check_put(bench, &p);
    is_right &= ends_ok(bench, p.sent, "a put");
    for (int i = 0; i < TRIALS; i++) {
        bool is_ok = ends_ok(bench, trials[i].token, operation_name(trials[i].op.kind));
        if (is_ok)
            trial_check(&trials[i]);
        bench->shared->checked_operations += is_ok;
        is_right &= is_ok;
    }

    bench->own->doing = "draining the stream";
    expect_eventually(!bench->stream || device_stream_is_idle(bench->stream));
    for (int i = 0; i < TRIALS; i++)
        trial_abandon(&trials[i]);
    buffer_free(&p.source);
    return is_right;
}
