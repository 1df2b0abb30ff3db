/* The faults of other libraries' puts: a starved proxy, a stale put, a signal before its data. */
#include <pthread.h>
#include <stdlib.h>

#include "gpu/app_kernels.h"
#include "gpu/window_paths.h"

/* ---- Starved proxy ---- */

static void *scratch;
static void *other_stream;

static void launch_on_the_default_stream(void *stream)
{
    (void)stream;
    app_launch_nothing(NULL);
}

static void launch_on_another_stream(void *stream)
{
    (void)stream;
    app_launch_nothing(other_stream);
}

static void *free_scratch(void *unused)
{
    expect_cuda(cudaFree(scratch));
    scratch = NULL;
    return unused;
}

static void free_in_another_thread(void *stream)
{
    pthread_t thread;
    expect(pthread_create(&thread, NULL, free_scratch, NULL) == 0);
    app_launch_nothing(stream);
    expect(pthread_join(thread, NULL) == 0);
}

static const struct hazard {
    const char *name;
    void (*run)(void *stream);
} hazards[] = {
    {"a launch behind it", app_launch_nothing},
    {"a launch on the default stream", launch_on_the_default_stream},
    {"a launch on another stream", launch_on_another_stream},
    {"a first launch", app_launch_new_kernel},
    {"cudaFree in another thread", free_in_another_thread},
};

/* Rank 1 starts late and speaks first, so rank 0 has to receive, send and receive again after its
 * hazard has begun. Each put is of the source's next third. */
static void converse(job_rank *self, const struct hazard *hazard, bool is_in_a_kernel)
{
    const size_t third = 40000;
    int peer = !self->rank;
    rank_window w = window_open(self, 3 * third, 1);
    buffer source = pattern_buffer(self, third, 1);
    script s = script_new();
    if (!scratch)
        expect_cuda(cudaMalloc(&scratch, 4 * MiB));
    note("%s, %s", is_in_a_kernel ? "a kernel" : "a stream", hazard->name);
    rank_meet(self);
    sleep_ms(self->rank ? 30 : 0);

    for (size_t turn = 0; turn < 3; turn++) {
        bool speaks = turn % 2 != (size_t)self->rank;
        step next = {.call = speaks ? CALL_PUT_SIGNAL : CALL_WAIT,
                     .peer = peer,
                     .bytes = third,
                     .source = source.data,
                     .offset = turn * third,
                     .at_least = turn / 2 + 1};
        if (is_in_a_kernel)
            script_add(&s, next);
        else if (speaks)
            window_put(&w, next.source, next.bytes, peer, next.offset, 0);
        else
            window_wait(&w, peer, 0, next.at_least);
    }
    if (is_in_a_kernel)
        script_launch(&s, self, TEAM_BLOCK, handle_of(&w, 0));
    hazard->run(self->opts.stream);
    expect_cuda(cudaDeviceSynchronize());

    expect_script_ok(&s, self);
    expect_healthy(self);
    expect_window_pattern(&w, self->rank ? third : 2 * third, third, 1);
    window_close(&w);
    buffer_free(&source);
}

static void face_every_hazard(job_rank *self)
{
    if (!other_stream) {
        app_kernels_load();
        other_stream = device_new_stream();
    }
    for (size_t i = 0; i < sizeof hazards / sizeof *hazards; i++) {
        converse(self, &hazards[i], true);
        converse(self, &hazards[i], false);
    }
}

TEST_WITHIN(nothing_that_the_application_does_starves_a_wait, 40)
{
    run_on_paths(2, PATHS_ALL, face_every_hazard);
}

TEST_WITHIN(nor_with_one_connection, 40)
{
    expect(setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1) == 0);
    run_on_paths(2, PATHS_ALL, face_every_hazard);
}

/* ---- Stale put ---- */

static void add_put_and_compare(job_rank *self, int rounds_of_each_team)
{
    int *sums = NULL;
    rank_window w = window_open(self, SUMS_COUNT * sizeof *sums, 1);
    belay_device_window handle = handle_of(&w, 0);
    expect_cuda(cudaMalloc((void **)&sums, w.bytes));
    expect_cuda(cudaMemsetAsync(sums, 0, w.bytes, self->opts.stream));
    verdict *result = verdict_new(self);

    for (int round = 1; round <= TEAM_KINDS * rounds_of_each_team; round++) {
        team_kind team = (team_kind)(round % TEAM_KINDS);
        void *stream = self->opts.stream;
        note("sums, round %d, team %d", round, team);
        if (self->rank == 1)
            expect_cuda(launch_wait_and_compare(team, handle, 0, round, result, stream));
        expect_barrier(self->comm, NULL);
        if (self->rank == 0)
            expect_cuda(launch_add_and_put(team, handle, sums, 1, result, stream));
        expect_clean(self, result);
        expect_barrier(self->comm, NULL);
    }
    window_close(&w);
    expect_cuda(cudaFree(sums));
    expect_cuda(cudaFree(result));
}

static void add_and_put_briefly(job_rank *self)
{
    add_put_and_compare(self, 1);
}

static void add_and_put_often(job_rank *self)
{
    add_put_and_compare(self, 6);
}

TEST_WITHIN(the_receiver_sees_every_sum, 30)
{
    run_on_paths(2, PATHS_ALL, add_and_put_briefly);
}

/* Between processes, the switch from one to the other is a fence of its own. */
TEST_WITHIN(the_receiver_sees_every_sum_while_the_sender_runs, 30)
{
    run_side_by_side(PATHS_ALL & ~PATH_AUTO, add_and_put_often);
}

/* ---- Signal before data ---- */

/* Two ranks in one process share a launch queue, which neither may fill. */
#define ROUNDS_QUEUED 8

typedef struct all_to_all {
    rank_window window;
    char *source;
    size_t share;
    verdict *result;
} all_to_all;

/* Rounds take the window's halves in turn; a peer cannot be two rounds ahead. */
static size_t place_of(const all_to_all *a, uint32_t round, int sender)
{
    return (round % 2 * 2 + (size_t)sender) * a->share;
}

static void put_new_words(const all_to_all *a, uint32_t round, int to)
{
    const job_rank *self = a->window.self;
    char *words = a->source + (size_t)to * a->share;
    uint32_t seed = 4 * round + (uint32_t)(2 * self->rank + to);
    expect_cuda(launch_fill(words, a->share, seed, self->opts.stream));
    window_put(&a->window, words, a->share, to, place_of(a, round, self->rank), 0);
}

static belay_token wait_and_compare(const all_to_all *a, uint32_t round, int from)
{
    const job_rank *self = a->window.self;
    belay_token wait = window_wait(&a->window, from, 0, round + 1);
    expect_cuda(launch_compare(a->window.base + place_of(a, round, from), a->share,
                               4 * round + (uint32_t)(2 * from + self->rank), a->result,
                               self->opts.stream));
    return wait;
}

/* All on the stream, with a comparison right behind each wait. The ranks take turns to put only
 * after their wait, so that the other stands ready when the signal comes. */
static void exchange_from(job_rank *self, char *source, size_t bytes, uint32_t rounds)
{
    all_to_all a = {window_open(self, rounds > 1 ? 2 * bytes : bytes, 1), NULL, bytes / 2,
                    verdict_new(self)};
    belay_token last_waits[ROUNDS_QUEUED] = {0};
    int peer = !self->rank;
    a.source = source;
    note("an all-to-all of %zu bytes", bytes);
    expect_barrier(self->comm, NULL);

    for (uint32_t round = 0; round < rounds; round++) {
        bool puts_first = (int)(round % 2) == self->rank;
        belay_token *last_wait = &last_waits[round % ROUNDS_QUEUED];
        if (*last_wait)
            expect_ok(*last_wait);
        if (puts_first)
            put_new_words(&a, round, peer);
        wait_and_compare(&a, round, peer);
        if (!puts_first)
            put_new_words(&a, round, peer);
        put_new_words(&a, round, self->rank);
        *last_wait = wait_and_compare(&a, round, self->rank);
    }
    expect_clean(self, a.result);
    expect_barrier(self->comm, NULL);
    window_close(&a.window);
    expect_cuda(cudaFree(a.result));
}

static void exchange(job_rank *self, size_t bytes, uint32_t rounds)
{
    char *source = NULL;
    expect_cuda(cudaMalloc((void **)&source, bytes));
    exchange_from(self, source, bytes, rounds);
    expect_cuda(cudaFree(source));
}

/* A copy within one GPU is over before a signal could get anywhere, and holds the SMs that the
 * receiver needs to look. One from the host's memory is slow and holds none, as between two GPUs.
 */
static void exchange_slowly(job_rank *self, uint32_t rounds)
{
    const size_t bytes = 64 * MiB;
    char *source = NULL;
    expect_cuda(cudaHostAlloc((void **)&source, bytes, 0));
    exchange_from(self, source, bytes, rounds);
    expect_cuda(cudaFreeHost(source));
}

static void exchange_ten_thousand_times(job_rank *self)
{
    exchange(self, 128, 10000);
}

static void exchange_at_each_size(job_rank *self)
{
    exchange(self, 128, 30);
    exchange(self, 32 * KiB, 30);
    exchange(self, 2 * MiB, 10);
    exchange_slowly(self, 3);
}

static void exchange_two_gibibytes(job_rank *self)
{
    exchange(self, 2048 * MiB, 2);
}

static void exchange_two_gibibytes_once(job_rank *self)
{
    exchange(self, 2048 * MiB, 1);
}

TEST_WITHIN(no_signal_is_early_in_ten_thousand_rounds_on_the_copy_engine, 60)
{
    run_on_paths(2, PATH_COPY, exchange_ten_thousand_times);
}

TEST_WITHIN(no_signal_is_early_at_any_size_on_any_path, 40)
{
    run_on_paths(2, PATHS_ALL, exchange_at_each_size);
}

TEST_WITHIN(no_signal_is_early_at_two_gibibytes, 60)
{
    run_on_paths(2, PATHS_MAPPED, exchange_two_gibibytes);
    run_on_paths(2, PATHS_PROXY, exchange_two_gibibytes_once);
}

static void exchange_without_turns(job_rank *self)
{
    exchange(self, 128, 2000);
    exchange(self, 64 * KiB, 1000);
    exchange(self, 8 * MiB, 20);
    exchange_slowly(self, 6);
}

TEST_WITHIN(no_signal_is_early_while_the_sender_runs, 40)
{
    run_side_by_side(PATHS_ALL & ~PATH_AUTO, exchange_without_turns);
}

/* ---- Signal before data, in a put that is slow ---- */

/* It lasts several times as long as an idle proxy may take to pass a signal on. The source is the
 * host's memory, and the receiver stands ready. */
static void put_slowly(job_rank *self, size_t bytes, bool is_in_a_kernel)
{
    void *stream = self->opts.stream;
    void *source = NULL;
    rank_window w = window_open(self, bytes, 1);
    belay_device_window handle = handle_of(&w, 0);
    verdict *result = verdict_new(self);
    if (self->rank == 0)
        expect_cuda(cudaHostAlloc(&source, bytes, 0));
    expect_barrier(self->comm, NULL);

    for (uint32_t round = 1; round <= 3; round++) {
        note("a slow put of %zu bytes, round %u", bytes, round);
        if (self->rank == 1)
            expect_cuda(launch_wait_for_words(handle, 0, round, result, stream));
        else
            expect_cuda(launch_fill(source, bytes, round, stream));
        expect_barrier(self->comm, NULL);
        if (self->rank == 0 && is_in_a_kernel)
            expect_cuda(launch_put_words(handle, source, 1, result, stream));
        else if (self->rank == 0)
            window_put(&w, source, bytes, 1, 0, 0);
        expect_clean(self, result);
    }
    expect_barrier(self->comm, NULL);
    window_close(&w);
    expect_cuda(cudaFreeHost(source));
    expect_cuda(cudaFree(result));
}

static void put_slowly_from_a_kernel(job_rank *self)
{
    put_slowly(self, 32 * KiB, true);
}

static void put_slowly_on_a_stream(job_rank *self)
{
    put_slowly(self, 256 * MiB, false);
}

TEST_WITHIN(a_signal_waits_for_the_slowest_warp, 30)
{
    run_side_by_side(PATHS_ALL & ~PATH_AUTO, put_slowly_from_a_kernel);
}

TEST_WITHIN(a_signal_waits_for_a_slow_copy, 30)
{
    run_side_by_side(PATH_KERNEL | PATH_COPY, put_slowly_on_a_stream);
}
