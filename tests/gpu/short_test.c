/* Short collectives and short transfers, and the lengths at which they give way to other paths. */
#include "gpu/engines.h"
#include "harness/cuda_check.h"
#include "scenarios/transfers.h"

#define count_of(array) (sizeof(array) / sizeof *(array))

/* With two blocks, 2,048 threads take a packet of 12 bytes each. */
#define FEW_BLOCKS "gpu_blocks=2 gpu_engine=kernel op_timeout=20s"
#define SHORT_ITEMS_BYTES (2048 * 12)
#define SHORT_SEND_MAX (24 * KiB)

/* Queued together, so that each meets what the one before has left. Only one rank makes groups of
 * them, and so runs other kernels than its peers. */
static void run_queued(job_rank *self, trial *all, size_t count, int grouping_rank)
{
    const size_t group = 3;
    for (size_t i = 0; i < count; i++) {
        if (self->rank == grouping_rank && i % group == 0)
            expect_status(belay_group_begin(), BELAY_OK);
        expect_posted(trial_post(&all[i], self->comm, &self->opts));
        if (self->rank == grouping_rank && (i % group == group - 1 || i == count - 1))
            expect_posted(belay_group_end(NULL, NULL));
    }
    for (size_t i = 0; i < count; i++)
        trial_finish(&all[i]);
}

/* Some are in place, and in some one rank's buffers are only aligned to their elements. */
static trial varied(const job_rank *self, operation_kind kind, reduction what, size_t bytes)
{
    size_t element = reference_bytes(what.dtype);
    size_t skew = what.seed / 2 % 4 == (uint64_t)self->rank ? element : 0;
    what.count = bytes / element;
    operation op = {.kind = kind,
                    .what = what,
                    .root = (int)(what.seed % (uint64_t)self->size),
                    .pattern = what.seed,
                    .shows_order = true};
    return trial_of(self->rank, self->size, op,
                    (placement){true, what.seed % 3 == 0, skew, 3 * skew});
}

static void check_collectives(job_rank *self)
{
    static const belay_dtype floats[] = {BELAY_F32, BELAY_BF16, BELAY_F16};
    size_t most = SHORT_ITEMS_BYTES / (self->size <= 2 ? 2 : self->size <= 4 ? 4 : 8);
    const size_t lengths[] = {most, 4, 14, most + 4, 0, most / 2 - 1, 20};
    uint64_t seed = 0;
    for (operation_kind kind = DO_ALLREDUCE; kind <= DO_ALLTOALL; kind++) {
        trial all[count_of(lengths)];
        for (size_t i = 0; i < count_of(all); i++) {
            reduction what = {BELAY_U8, BELAY_SUM, 0, ++seed};
            if (operation_reduces(kind))
                what = (reduction){floats[(i + kind) % 3], i % 2 ? BELAY_AVG : BELAY_SUM, 0, seed};
            all[i] = varied(self, kind, what, lengths[i]);
        }
        run_queued(self, all, count_of(all), (int)kind % self->size);
    }
}

static void check_transfers(job_rank *self, operation_kind kind)
{
    static const size_t lengths[] = {SHORT_SEND_MAX, 1,  0,   SHORT_SEND_MAX + 1, 12, 13, 5000,
                                     300 * KiB,      11, 384, SHORT_SEND_MAX - 1};
    for (int grouping_rank = -1; grouping_rank < 2; grouping_rank++) {
        trial all[count_of(lengths)];
        for (size_t i = 0; i < count_of(all); i++) {
            /* All plain sends go one way, so that the sender can run ahead. */
            uint64_t seed = (i + 1) * (kind == DO_SEND ? (uint64_t)self->size : 1);
            all[i] = varied(self, kind, (reduction){BELAY_U8, BELAY_SUM, 0, seed}, lengths[i]);
        }
        run_queued(self, all, count_of(all), grouping_rank);
    }
}

static void check_all(job_rank *self)
{
    check_collectives(self);
    for (operation_kind kind = DO_SEND; kind <= DO_EXCHANGE; kind++)
        check_transfers(self, kind);
}

static void run_with_few_blocks(int ranks)
{
    job_run(&(job_plan){.ranks = ranks, .on_gpu = true, .options = FEW_BLOCKS, .run = check_all});
}

TEST_WITHIN(two_ranks_are_exact, 60)
{
    run_with_few_blocks(2);
}

TEST_WITHIN(three_ranks_are_exact, 60)
{
    run_with_few_blocks(3);
}

TEST_WITHIN(five_ranks_are_exact, 60)
{
    run_with_few_blocks(5);
}

TEST_WITHIN(short_transfers_go_beside_those_of_the_proxy, 60)
{
    run_on_gpu("aab", check_all);
}

/* The host does not order a replay, so the group finds its second channel taken. */
static void receive_behind_a_replay(job_rank *self)
{
    trial first = transfer_from(self, 1, 10, 1);
    trial back = transfer_from(self, 0, 20, 2);
    trial second = transfer_from(self, 1, 10, 3);
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    belay_opts aside = self->opts;
    aside.stream = device_new_stream();
    expect_cuda(cudaStreamBeginCapture(aside.stream, cudaStreamCaptureModeGlobal));
    expect_posted(trial_post(&first, self->comm, &aside));
    expect_cuda(cudaStreamEndCapture(aside.stream, &graph));
    expect_cuda(cudaGraphInstantiate(&executable, graph, 0));

    if (self->rank == 1)
        rank_meet(self);
    expect_cuda(cudaGraphLaunch(executable, aside.stream));
    sleep_ms(300);
    expect_status(belay_group_begin(), BELAY_OK);
    expect_posted(trial_post(&back, self->comm, &self->opts));
    expect_posted(trial_post(&second, self->comm, &self->opts));
    expect_posted(belay_group_end(NULL, NULL));
    if (self->rank == 0) {
        expect_pending(second.token, 100);
        rank_meet(self);
    }
    expect_cuda(cudaStreamSynchronize(aside.stream));
    trial_finish(&first);
    trial_finish(&back);
    trial_finish(&second);
    expect_cuda(cudaGraphExecDestroy(executable));
    expect_cuda(cudaGraphDestroy(graph));
}

TEST_WITHIN(a_short_receive_waits_for_a_replay_on_its_channel, 30)
{
    run_on_gpu("aa", receive_behind_a_replay);
}

/* Both would fit the buffers between the ranks, and each has a receive of its length. */
static void swap_a_short_and_a_long_receive(job_rank *self)
{
    trial both[] = {transfer_from(self, 0, 10, 1), transfer_from(self, 0, SHORT_SEND_MAX, 2)};
    for (int i = 0; i < 2; i++)
        trial_post(&both[i ^ self->rank], self->comm, &self->opts);
    if (self->rank == 1)
        expect_ends(both[1].token, BELAY_ERR_MISMATCH);
    expect_failure(self, BELAY_ERR_MISMATCH, ANY_RANK);
    expect_stream_drains(self);
    for (int i = 0; i < 2; i++)
        trial_abandon(&both[i]);
}

static void disagree(job_rank *self)
{
    const size_t most = SHORT_SEND_MAX / sizeof(float);
    const size_t counts[][2] = {{most, most + 1}, {most + 1, most}, {0, 1}, {most + 2, most + 1}};
    for (size_t i = 0; i < count_of(counts); i++) {
        transfers_of_different_sizes_are_a_mismatch(self, counts[i][0], counts[i][1]);
        rank_renew(self);
    }
    swap_a_short_and_a_long_receive(self);
    rank_renew(self);

    trial t = trial_sum(self, self->rank ? 10 : 100000, 1);
    trial_post(&t, self->comm, &self->opts);
    expect_failure(self, BELAY_ERR_MISMATCH, ANY_RANK);
    expect_stream_drains(self);
    trial_abandon(&t);
}

TEST_WITHIN(ends_on_different_paths_find_their_mismatch, 60)
{
    run_on_gpu("aa", disagree);
}

/* The third has no slot until the first is received. */
static void send_ahead_and_abort(job_rank *self)
{
    trial all[3];
    for (size_t i = 0; i < count_of(all) && self->rank == 0; i++) {
        all[i] = transfer_from(self, 0, 10, i);
        expect_posted(trial_post(&all[i], self->comm, &self->opts));
    }
    if (self->rank == 0) {
        trial_finish(&all[0]);
        trial_finish(&all[1]);
        expect_pending(all[2].token, 100);
        expect_abort(self->comm);
        expect_ends(all[2].token, BELAY_ERR_ABORTED);
        expect_stream_drains(self);
        trial_abandon(&all[2]);
    }
    rank_meet(self);
}

TEST_WITHIN(a_short_send_waits_for_room_and_leaves_on_abort, 30)
{
    run_on_gpu("aa", send_ahead_and_abort);
}
