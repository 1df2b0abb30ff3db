/* Allreduce, reduce_scatter and allgather from 4 MiB on, through slots and within windows. */
#include "gpu/engines.h"
#include "harness/cuda_check.h"
#include "harness/trial.h"
#include "harness/window.h"

/* With two blocks, every lane has many rounds. */
#define FEW_BLOCKS "gpu_blocks=2 gpu_engine=kernel op_timeout=20s"
#define WINDOW_BYTES (12 * MiB)

/* The last round is short, and `extra` elements make its last vector so too. */
static trial large(const job_rank *self, operation_kind kind, reduction what, size_t extra,
                   placement where)
{
    size_t bytes = (4 * MiB + 44 * KiB) / (kind == DO_ALLREDUCE ? 1 : (size_t)self->size);
    what.count = bytes / 16 * 16 / reference_bytes(what.dtype) + extra;
    where.on_gpu = true;
    return trial_of(self->rank, self->size,
                    (operation){.kind = kind, .what = what, .shows_order = true}, where);
}

/* Queued together, so that each meets what the one before has left in the slots. Rank 0 makes a
 * group of some, and has some buffers misaligned: neither is anyone else's business. */
static void check_slots(job_rank *self)
{
    size_t skew = self->rank == 0 ? 4 : 0;
    trial all[] = {
        large(self, DO_ALLREDUCE, (reduction){BELAY_F32, BELAY_SUM, 0, 1}, 3, (placement){0}),
        large(self, DO_REDUCE_SCATTER, (reduction){BELAY_BF16, BELAY_AVG, 0, 2}, 0, (placement){0}),
        large(self, DO_ALLGATHER, (reduction){BELAY_I64, BELAY_SUM, 0, 3}, 0,
              (placement){.in_place = true}),
        large(self, DO_ALLREDUCE, (reduction){BELAY_BF16, BELAY_SUM, 0, 4}, 0,
              (placement){.in_place = true}),
        large(self, DO_ALLREDUCE, (reduction){BELAY_F16, BELAY_SUM, 0, 5}, 1,
              (placement){.recv_offset = skew}),
        large(self, DO_ALLGATHER, (reduction){BELAY_F32, BELAY_SUM, 0, 6}, 1, (placement){0}),
        large(self, DO_REDUCE_SCATTER, (reduction){BELAY_F32, BELAY_AVG, 0, 7}, 0,
              (placement){.in_place = true}),
        large(self, DO_ALLGATHER, (reduction){BELAY_F64, BELAY_SUM, 0, 8}, 0, (placement){0}),
        large(self, DO_ALLREDUCE, (reduction){BELAY_F16, BELAY_AVG, 0, 9}, 0, (placement){0}),
    };
    const size_t count = sizeof all / sizeof all[0];
    for (size_t i = 0; i < count; i++) {
        if (self->rank == 0 && i == count - 3)
            expect_status(belay_group_begin(), BELAY_OK);
        expect_posted(trial_post(&all[i], self->comm, &self->opts));
    }
    if (self->rank == 0)
        expect_posted(belay_group_end(NULL, NULL));
    for (size_t i = 0; i < count; i++)
        trial_finish(&all[i]);
}

static void copy_on_stream(const job_rank *self, void *to, const void *from, size_t bytes)
{
    expect_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, self->opts.stream));
}

/* Runs the trial on copies of its buffers, at those places; where NULL, on its own. */
static void enqueue_at(job_rank *self, trial *t, char *send, char *recv)
{
    const buffer *input = t->where.in_place ? &t->recv : &t->send;
    if (send)
        copy_on_stream(self, send, input->data, input->bytes);
    const reduction *what = &t->op.what;
    expect_posted(belay_allreduce(self->comm, send ? send : input->data, recv ? recv : t->recv.data,
                                  what->count, what->dtype, what->op, &self->opts, &t->token));
    if (recv)
        copy_on_stream(self, t->recv.data, recv, t->recv.bytes);
}

static void check_at(job_rank *self, reduction what, char *send, char *recv)
{
    trial t = large(self, DO_ALLREDUCE, what, what.seed % 2, (placement){.in_place = send == recv});
    enqueue_at(self, &t, send, recv);
    expect_stream_drains(self);
    trial_finish(&t);
}

static void check_windows(job_rank *self)
{
    rank_window first = window_open(self, WINDOW_BYTES + (size_t)self->rank * KiB, 0);
    rank_window second = window_open(self, WINDOW_BYTES, 0);
    char *low = first.base + 256 * (size_t)self->rank;
    char *high = first.base + WINDOW_BYTES / 2;
    bool is_odd_one = self->rank == self->size - 1;
    check_at(self, (reduction){BELAY_F32, BELAY_SUM, 0, 1}, low, high);
    check_at(self, (reduction){BELAY_BF16, BELAY_AVG, 0, 2}, low, low);
    check_at(self, (reduction){BELAY_F16, BELAY_SUM, 0, 3}, second.base, high);
    /* One rank is in no window, in another, or misaligned: all go through slots. */
    check_at(self, (reduction){BELAY_F32, BELAY_SUM, 0, 4}, is_odd_one ? NULL : low, high);
    check_at(self, (reduction){BELAY_F32, BELAY_AVG, 0, 5}, low, is_odd_one ? second.base : high);
    check_at(self, (reduction){BELAY_F32, BELAY_SUM, 0, 6}, low + (is_odd_one ? 4 : 0), high);
    window_close(&first);
    window_close(&second);
}

static void check_both(job_rank *self)
{
    check_slots(self);
    check_windows(self);
}

TEST_WITHIN(two_ranks_are_exact, 60)
{
    job_run(&(job_plan){.ranks = 2, .on_gpu = true, .options = FEW_BLOCKS, .run = check_both});
}

TEST_WITHIN(three_ranks_are_exact, 60)
{
    run_on_gpu("aaa", check_both);
}

TEST_WITHIN(five_ranks_are_exact, 60)
{
    run_on_gpu("aaaaa", check_both);
}

/* Attached memory outlasts its window, and so does a graph that has found the window. */
static void replay_across_a_destroy(job_rank *self)
{
    void *memory = NULL;
    belay_window *window = NULL;
    belay_token token = 0;
    expect_status(belay_memory_alloc(0, WINDOW_BYTES, &memory), BELAY_OK);
    expect_posted(belay_window_attach(self->comm, memory, WINDOW_BYTES, 0, &window, NULL, &token));
    expect_ok(token);

    trial t = large(self, DO_ALLREDUCE, (reduction){BELAY_F32, BELAY_SUM, 0, 1}, 0,
                    (placement){.in_place = true});
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    expect_cuda(cudaStreamBeginCapture(self->opts.stream, cudaStreamCaptureModeGlobal));
    enqueue_at(self, &t, memory, memory);
    expect_cuda(cudaStreamEndCapture(self->opts.stream, &graph));
    expect_cuda(cudaGraphInstantiate(&executable, graph, 0));
    for (uint64_t round = 0; round < 3; round++) {
        if (round == 2 && self->rank == 0) {
            expect_posted(belay_window_destroy(window, NULL, &token));
            expect_ok(token);
        }
        trial_refill(&t, 10 + round);
        expect_cuda(cudaGraphLaunch(executable, self->opts.stream));
        expect_stream_drains(self);
        trial_check(&t);
    }
    expect_healthy(self);
    expect_cuda(cudaGraphExecDestroy(executable));
    expect_cuda(cudaGraphDestroy(graph));
    trial_free(&t);
    expect_status(belay_memory_free(memory), BELAY_OK);
}

TEST_WITHIN(a_replay_is_right_before_and_after_one_rank_destroys_the_window, 30)
{
    run_on_gpu("aa", replay_across_a_destroy);
}

static belay_token post_in_window(job_rank *self, const rank_window *w, size_t count)
{
    belay_token token = 0;
    expect_posted(belay_allreduce(self->comm, w->base, w->base, count, BELAY_F32, BELAY_SUM,
                                  &self->opts, &token));
    return token;
}

static void differ_in_count(job_rank *self)
{
    rank_window w = window_open(self, WINDOW_BYTES, 0);
    expect_ends(post_in_window(self, &w, 2 * MiB + (size_t)self->rank * 64), BELAY_ERR_MISMATCH);
    expect_stream_drains(self);
}

TEST_WITHIN(counts_that_differ_are_a_mismatch, 30)
{
    run_on_gpu("aa", differ_in_count);
}

static void lose_a_peer(job_rank *self)
{
    rank_window w = window_open(self, WINDOW_BYTES, 0);
    belay_token last = 0;
    for (int i = 0; i < (self->rank == 0 ? 50 : 40); i++) {
        last = post_in_window(self, &w, WINDOW_BYTES / sizeof(float));
        if (i == 5)
            expect_ok(last);
    }
    rank_meet(self);
    if (self->rank == 1)
        job_kill(self->job, 1);
    expect_ends(last, BELAY_ERR_PEER_DEAD);
    expect_stream_drains(self);
    window_close(&w);
}

TEST_WITHIN(a_death_within_windows_frees_the_stream_and_the_window, 30)
{
    run_on_gpu("aa", lose_a_peer);
}
