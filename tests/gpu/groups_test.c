/* Groups and splits, with device buffers. */
#include "gpu/app_kernels.h"
#include "gpu/engines.h"
#include "harness/cuda_check.h"
#include "harness/trial.h"

static void copy_on(void *stream, const buffer *to, const buffer *from)
{
    expect_cuda(cudaMemcpyAsync(to->data, from->data, from->bytes, cudaMemcpyDefault, stream));
}

/* Each input arrives, and each output leaves, by a copy on its operation's own stream. */
static void a_group_keeps_the_order_of_each_stream(job_rank *self, size_t count)
{
    enum {
        MEMBERS = 3
    };
    static const operation_kind kinds[MEMBERS] = {DO_ALLREDUCE, DO_SHIFT, DO_ALLGATHER};
    void *streams[MEMBERS] = {self->opts.stream, device_new_stream(), device_new_stream()};
    trial outer[MEMBERS];
    trial inner[MEMBERS];
    for (int i = 0; i < MEMBERS; i++) {
        outer[i] = trial_plain(self, kinds[i], count, 1);
        inner[i] = trial_plain(self, kinds[i], count, 1);
        trial_refill(&inner[i], 2);
    }
    /* So that the first use of a copy within the device does not come behind a busy kernel. */
    device_copy(inner[0].recv.data, inner[0].send.data, inner[0].send.bytes);
    rank_meet(self);

    app_launch_busy(streams[MEMBERS - 1], self->rank == 0 ? 50 : 0);
    belay_token group = 0;
    expect_status(belay_group_begin(), BELAY_OK);
    for (int i = 0; i < MEMBERS; i++) {
        copy_on(streams[i], &inner[i].send, &outer[i].send);
        expect_posted(trial_post(&inner[i], self->comm, BELAY_STREAM(streams[i])));
    }
    expect_posted(belay_group_end(NULL, &group));
    for (int i = 0; i < MEMBERS; i++)
        copy_on(streams[i], &outer[i].recv, &inner[i].recv);

    for (int i = 0; i < MEMBERS; i++)
        expect_eventually(device_stream_is_idle(streams[i]));
    expect_ok(group);
    for (int i = 0; i < MEMBERS; i++) {
        trial_check(&outer[i]);
        trial_free(&inner[i]);
        trial_free(&outer[i]);
    }
    for (int i = 1; i < MEMBERS; i++)
        expect_cuda(cudaStreamDestroy(streams[i]));
}

static belay_status post_with_barriers(job_rank *self, trial *t, int barriers)
{
    expect_status(belay_group_begin(), BELAY_OK);
    expect_posted(trial_post(t, self->comm, &self->opts));
    for (int i = 0; i < barriers; i++)
        expect_posted(belay_barrier(self->comm, &self->opts, NULL));
    return belay_group_end(NULL, NULL);
}

/* Only rank 0 tries it, so anything that was posted would be a mismatch. */
static void a_group_too_large_for_one_kernel_harms_nothing(job_rank *self)
{
    rank_set(self, "max_in_flight", "1024");
    rank_renew(self);
    trial t = trial_sum(self, 1000, 1);
    if (self->rank == 0) {
        buffer_fill(&t.recv, 0x22);
        expect_refused(post_with_barriers(self, &t, 800), BELAY_ERR_INVALID, "several groups");
        expect_status(belay_test(t.token), BELAY_ERR_INVALID);
        expect_stream_drains(self);
        expect(buffer_is_filled(&t.recv, 0x22));
    }
    trial_refill(&t, 2);
    rank_meet(self);
    expect_posted(post_with_barriers(self, &t, 20));
    trial_finish(&t);
    expect_allreduce(self, 300000, 3);
    expect_healthy(self);
}

static int kernels_in(cudaGraph_t graph)
{
    cudaGraphNode_t nodes[16];
    size_t count = sizeof nodes / sizeof(cudaGraphNode_t);
    int kernels = 0;
    expect_cuda(cudaGraphGetNodes(graph, nodes, &count));
    for (size_t i = 0; i < count; i++) {
        enum cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
        expect_cuda(cudaGraphNodeGetType(nodes[i], &type));
        kernels += type == cudaGraphNodeTypeKernel;
    }
    return kernels;
}

/* Its members alternate between two communicators. */
static void post_one_of_each(job_rank *self, belay_comm *other, trial *trials)
{
    expect_status(belay_group_begin(), BELAY_OK);
    for (int i = 0; i < DO_KINDS; i++)
        expect_posted(trial_post(&trials[i], i % 2 ? other : self->comm, &self->opts));
    expect_posted(belay_group_end(NULL, NULL));
}

static void a_group_is_one_kernel_for_each_communicator(job_rank *self)
{
    belay_comm *other = NULL;
    belay_token create = 0;
    expect_posted(belay_comm_create(self->config, &other, NULL, &create));
    expect_ok(create);
    trial trials[DO_KINDS];
    for (int i = 0; i < DO_KINDS; i++)
        trials[i] = trial_plain(self, i, 1000, (uint64_t)i);

    /* A capture shows what is launched. This graph never runs. */
    cudaGraph_t graph = NULL;
    expect_cuda(cudaStreamBeginCapture(self->opts.stream, cudaStreamCaptureModeGlobal));
    post_one_of_each(self, other, trials);
    expect_cuda(cudaStreamEndCapture(self->opts.stream, &graph));
    expect_equal(kernels_in(graph), 2);
    expect_cuda(cudaGraphDestroy(graph));

    rank_meet(self);
    post_one_of_each(self, other, trials);
    for (int i = 0; i < DO_KINDS; i++)
        trial_finish(&trials[i]);
    expect_destroy(other);
}

static void post_groups(job_rank *self)
{
    app_kernels_load();
    a_group_keeps_the_order_of_each_stream(self, 1000);
    a_group_keeps_the_order_of_each_stream(self, 600000);
    a_group_too_large_for_one_kernel_harms_nothing(self);
}

TEST_WITHIN(groups_on_one_host, 25)
{
    run_on_each_engine("aa", post_groups);
}

TEST_WITHIN(groups_between_hosts, 15)
{
    run_on_gpu("aba", post_groups);
}

TEST_WITHIN(groups_that_span_communicators, 25)
{
    run_on_each_engine("aa", a_group_is_one_kernel_for_each_communicator);
}

/* ---- Split ---- */

static trial trial_in(belay_comm *child, operation_kind kind, uint64_t seed)
{
    operation op = {.kind = kind, .what = {BELAY_F32, BELAY_SUM, 100003, seed}, .root = 1};
    return trial_of(belay_comm_rank(child), belay_comm_size(child), op,
                    (placement){.on_gpu = true});
}

/* Ranks 2 and 0 make a child on one host, and ranks 3 and 1 one between hosts. */
static void split_and_reduce(job_rank *self)
{
    int color = self->rank % 2;
    belay_comm *child = NULL;
    belay_token split = 0;
    expect_posted(belay_comm_split(self->comm, color, -self->rank, NULL, &child, NULL, &split));
    expect_ok(split);
    expect_equal(belay_comm_rank(child), self->rank < 2);

    for (operation_kind kind = 0; kind < DO_KINDS; kind++) {
        trial of_child = trial_in(child, kind, 2 * kind + (uint64_t)color);
        trial of_parent = trial_sum(self, 1000, kind);
        expect_posted(trial_post(&of_child, child, &self->opts));
        expect_posted(trial_post(&of_parent, self->comm, &self->opts));
        trial_finish(&of_parent);
        trial_finish(&of_child);
    }

    rank_meet(self);
    rank_destroy(self);
    if (color == 1)
        expect_abort(child);
    rank_meet(self);
    if (color == 0) {
        trial last = trial_in(child, DO_ALLREDUCE, 100);
        expect_posted(trial_post(&last, child, &self->opts));
        trial_finish(&last);
    }
    expect_destroy(child);
}

TEST_WITHIN(children_have_the_device_and_outlive_their_parent_and_siblings, 25)
{
    job_run(&(job_plan){
        .hosts = "aaab", .on_gpu = true, .options = "op_timeout=15s", .run = split_and_reduce});
}
