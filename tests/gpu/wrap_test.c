/* The numbers in packets wrap after some hours. These tests set them close to that. */
#include "gpu/kernel_set.h"
#include "harness/cuda_check.h"
#include "harness/trial.h"

/* Of the latest launch: it tells where the counters and the packets are. */
static launch_header latest;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(kernel_set_launch) __real_kernel_set_launch, __wrap_kernel_set_launch;

CUresult __wrap_kernel_set_launch(const kernel_set *kernels, const launch_header *header,
                                  grid shape, CUstream stream, bool overlaps)
{
    latest = *header;
    return __real_kernel_set_launch(kernels, header, shape, stream, overlaps);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void run_one(job_rank *self, operation_kind kind, size_t count)
{
    static uint64_t seed;
    seed += 2;
    trial t = trial_plain(self, kind, count, seed + 1);
    expect_posted(trial_post(&t, self->comm, &self->opts));
    trial_finish(&t);
}

static char *box_of_peer(const job_rank *self)
{
    const envelope_shape *shape = &latest.mailboxes.envelopes;
    return (char *)latest.context.state + shape->offset + (size_t)!self->rank * shape->bytes;
}

/* The next round, and the next send each way, get the number after it. */
static void skip_to(job_rank *self, uint32_t number)
{
    kernel_state *state = latest.context.state;
    void *words[] = {&state->packet_round, &state->envelopes[!self->rank].sent,
                     &state->envelopes[!self->rank].received, box_of_peer(self)};
    expect_stream_drains(self);
    rank_meet(self);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        expect_cuda(cudaMemcpy(words[i], &number, sizeof number, cudaMemcpyDefault));
    expect_cuda(cudaDeviceSynchronize());
    rank_meet(self);
}

static uint32_t number_in(const char *packets, size_t index)
{
    uint32_t number = 0;
    expect_cuda(cudaMemcpy(&number, packets + index * PACKET_BYTES + PAYLOAD_BYTES, sizeof number,
                           cudaMemcpyDefault));
    return number;
}

static void cross_the_wrap(job_rank *self)
{
    run_one(self, DO_ALLREDUCE, 1);
    skip_to(self, UINT32_MAX - 3);
    for (int i = 0; i < 8; i++) {
        run_one(self, DO_ALLREDUCE, 1000);
        run_one(self, DO_SHIFT, 1000);
    }
}

static void leave_packets_unused(job_rank *self)
{
    /* Each number restamps one packet of its half: a round once in 256, and a send every time. */
    const uint32_t index = 5;
    run_one(self, DO_ALLREDUCE, 1);
    skip_to(self, 256 * index - 1);
    const kernel_context *context = &latest.context;
    const char *area = (char *)context->state + context->packets_offset +
                       (size_t)!self->rank * context->packet_capacity * PACKET_BYTES;
    run_one(self, DO_ALLREDUCE, 3 * (size_t)index);
    expect_equal(number_in(area, TILE_PACKETS + index), 256 * index);
    /* This one needs the packet whose turn it is. */
    run_one(self, DO_ALLREDUCE, 3 * (size_t)index + 1);

    skip_to(self, RING_SLOTS * index - 1);
    run_one(self, DO_SHIFT, 3 * (size_t)index);
    expect_stream_drains(self);
    rank_meet(self);
    expect_equal(number_in(box_of_peer(self) + RECEIPT_BYTES, 1 + index), RING_SLOTS * index);
    run_one(self, DO_SHIFT, 3 * (size_t)index + 1);
}

static void run_on_two(void (*run)(job_rank *self))
{
    job_run(&(job_plan){
        .ranks = 2, .on_gpu = true, .options = "gpu_engine=kernel op_timeout=15s", .run = run});
}

TEST_WITHIN(results_are_right_across_the_wrap, 30)
{
    run_on_two(cross_the_wrap);
}

TEST_WITHIN(unused_packets_get_new_numbers_and_used_ones_keep_their_data, 30)
{
    run_on_two(leave_packets_unused);
}
