/* Results and groups through NCCL's interface. */
#include <stdlib.h>
#include <string.h>

#include "nccl/program.h"

static void run_trial(job_rank *self, ncclComm_t comm, operation op, bool in_place)
{
    trial t = trial_of(self->rank, self->size, op, (placement){medium_is_gpu, in_place, 0, 0});
    expect_success(post(&t, comm, self->opts.stream));
    finish(self, comm, &t);
}

static void run_every_operation(job_rank *self)
{
    for (int blocking = 0; blocking <= 1; blocking++) {
        ncclComm_t comm = join(self, blocking);
        operation op = {.what = {BELAY_BF16, BELAY_SUM, 1009, 1}, .root = 1 + blocking};
        for (op.kind = DO_ALLREDUCE; op.kind <= DO_ALLTOALL; op.kind++) {
            run_trial(self, comm, op, false);
            run_trial(self, comm, op, true);
        }
        /* Counts of 0 to 2 for each pair, a rank and itself included. */
        op = (operation){DO_EXCHANGE, {BELAY_I64, BELAY_SUM, 2, 1}, .pattern = (uint64_t)blocking};
        run_trial(self, comm, op, false);
        leave(self, comm);
    }
}

TEST(every_operation_is_right_blocking_or_not)
{
    run_program(3, run_every_operation);
}

/* ---- Types and operators ---- */

static bool is_integer(int type)
{
    return type < ncclFloat16;
}

static void reduce_every_type(job_rank *self)
{
    ncclComm_t comm = join(self, 1);
    for (int type = 0; type < ncclNumTypes; type++) {
        trial trials[REFERENCE_OPS + 1];
        int count = 0;
        /* The operators are destroyed before the end. The scalars lie on the host and, on a GPU,
         * on the device, in turn. */
        expect_success(ncclGroupStart());
        for (int op = 0; op <= REFERENCE_OPS; op++) {
            reduction what = {type, op < REFERENCE_OPS ? op : BELAY_PREMUL_SUM, 257, (uint64_t)op};
            if (op == BELAY_AVG && is_integer(type))
                continue;
            trials[count] =
                trial_new(self->rank, self->size, what, (placement){.on_gpu = medium_is_gpu});
            expect_success(post(&trials[count++], comm, self->opts.stream));
        }
        expect_success(ncclGroupEnd());
        while (count)
            finish(self, comm, &trials[--count]);
    }
    leave(self, comm);
}

TEST(every_type_and_operator_is_right)
{
    run_program(3, reduce_every_type);
}

/* An allreduce of one element, given and returned as its bits. */
static uint64_t reduce_one(job_rank *self, ncclComm_t comm, int type, ncclRedOp_t op, uint64_t bits)
{
    buffer data = buffer_new(medium_is_gpu, reference_bytes(type), 0);
    buffer_write(&data, &bits);
    note("type %d, operator %d", type, (int)op);
    expect_success(ncclAllReduce(data.data, data.data, 1, type, op, comm, self->opts.stream));
    medium_drain(self, comm);
    void *output = buffer_read(&data);
    uint64_t result = 0;
    memcpy(&result, output, data.bytes);
    free(output);
    buffer_free(&data);
    return result;
}

static void average_integers(job_rank *self)
{
    ncclComm_t comm = join(self, 1);
    for (int type = 0; is_integer(type); type++) {
        uint64_t all_ones = UINT64_MAX >> (64 - 8 * reference_bytes(type));
        bool is_signed = type % 2 == 0;
        expect_equal(reduce_one(self, comm, type, ncclAvg, 3 + 4 * (uint64_t)self->rank), 5);
        /* The two largest values add up to -2, or to one less than the largest. */
        expect_equal(reduce_one(self, comm, type, ncclAvg, is_signed ? all_ones / 2 : all_ones),
                     is_signed ? all_ones : all_ones / 2);
    }
    leave(self, comm);
}

TEST(an_average_of_integers_wraps_before_it_is_divided)
{
    run_program(2, average_integers);
}

static void sum_halves(job_rank *self)
{
    /* 0.5, 2 and 3. An integer's scalar has its type too, so that its 0.5 is 0. */
    static const uint64_t bits[ncclNumTypes][3] = {
        [ncclFloat16] = {0x3800, 0x4000, 0x4200},
        [ncclFloat32] = {0x3f000000, 0x40000000, 0x40400000},
        [ncclFloat64] = {0x3fe0000000000000, 0x4000000000000000, 0x4008000000000000},
        [ncclBfloat16] = {0x3f00, 0x4000, 0x4040},
        [ncclFloat8e4m3] = {0x30, 0x40, 0x44},
        [ncclFloat8e5m2] = {0x38, 0x40, 0x42},
    };
    ncclComm_t comm = join(self, 1);
    for (int type = 0; type < ncclNumTypes; type++) {
        for (int on_device = 0; on_device <= medium_is_gpu; on_device++) {
            ncclRedOp_t op = ncclSum;
            buffer scalar = buffer_new(on_device, reference_bytes(type), 0);
            /* A host scalar is read by the create, and one on the device by the operation. */
            uint64_t other = 1;
            buffer_write(&scalar, on_device ? &other : &bits[type][0]);
            expect_success(ncclRedOpCreatePreMulSum(
                &op, scalar.data, type, on_device ? ncclScalarDevice : ncclScalarHostImmediate,
                comm));
            buffer_write(&scalar, on_device ? &bits[type][0] : &other);
            expect_equal(reduce_one(self, comm, type, op, is_integer(type) ? 2 : bits[type][1]),
                         bits[type][2]);
            expect_success(ncclRedOpDestroy(op, comm));
            buffer_free(&scalar);
        }
    }
    leave(self, comm);
}

TEST(a_sum_premultiplied_by_a_half_is_right_in_every_type)
{
    run_program(3, sum_halves);
}

static void misuse_operators(job_rank *self)
{
    ncclComm_t comm = join(self, 1);
    ncclComm_t other = join(self, 1);
    ncclRedOp_t op = ncclSum;
    float half = 0.5F;
    expect_error(ncclRedOpCreatePreMulSum(&op, &half, ncclNumTypes, ncclScalarHostImmediate, comm),
                 ncclInvalidArgument, "data type");
    /* For a program that has ignored that. */
    expect_error(ncclAllReduce(NULL, NULL, 0, ncclFloat32, op, comm, NULL), ncclInvalidArgument,
                 "no operator");

    expect_success(
        ncclRedOpCreatePreMulSum(&op, &half, ncclFloat32, ncclScalarHostImmediate, comm));
    expect_error(ncclAllReduce(NULL, NULL, 0, ncclInt32, op, comm, NULL), ncclInvalidArgument,
                 "for data type 7");
    expect_error(ncclAllReduce(NULL, NULL, 0, ncclFloat32, op, other, NULL), ncclInvalidArgument,
                 "no operator");
    expect_success(ncclRedOpDestroy(op, comm));
    expect_result(ncclRedOpDestroy(op, comm), ncclInvalidArgument);
    expect_result(ncclRedOpDestroy(ncclSum, comm), ncclInvalidArgument);
    expect_error(ncclBcast(NULL, 0, ncclInt8, 1, comm, NULL), ncclInvalidArgument, "root");
    expect_sum(self, comm, 1);
    leave(self, other);
    leave(self, comm);
}

TEST(a_wrong_operator_is_refused_and_never_taken_for_a_sum)
{
    run_program(1, misuse_operators);
}

/* ---- Groups ---- */

static void post_a_large_group(job_rank *self)
{
    enum {
        SUMS = 700
    };
    ncclComm_t comms[] = {join(self, 1), join(self, 0)};
    buffer sums = buffer_new(medium_is_gpu, SUMS, 0);
    buffer_fill(&sums, 1 + self->rank);
    trial shuffle = trial_of(self->rank, self->size,
                             (operation){.kind = DO_EXCHANGE, .what = {BELAY_U8, BELAY_SUM, 99, 1}},
                             (placement){.on_gpu = medium_is_gpu});

    expect_success(ncclGroupStart());
    expect_success(post(&shuffle, comms[0], self->opts.stream));
    for (int i = 0; i < SUMS; i++) {
        char *byte = (char *)sums.data + i;
        expect_success(ncclGroupStart());
        expect_success(
            ncclAllReduce(byte, byte, 1, ncclUint8, ncclSum, comms[i % 3 == 2], self->opts.stream));
        expect_success(ncclGroupEnd());
    }
    expect(buffer_is_filled(&sums, 1 + self->rank));
    expect_success(ncclGroupEnd());

    finish(self, comms[0], &shuffle);
    medium_drain(self, comms[1]);
    expect(buffer_is_filled(&sums, 3));
    buffer_free(&sums);
    leave(self, comms[0]);
    leave(self, comms[1]);
}

TEST(groups_nest_span_communicators_and_take_hundreds_of_collectives)
{
    run_program(2, post_a_large_group);
}

static void spoil_groups(job_rank *self)
{
    ncclComm_t comm = join(self, 1);
    trial unmatched = sum_for(comm, 5, 1);
    for (int way = 0; way < 3 && self->rank == 0; way++) {
        expect_success(ncclGroupStart());
        expect_success(post(&unmatched, comm, self->opts.stream));
        if (way == 0) {
            expect_result(ncclSend(NULL, 0, ncclNumTypes, 1, comm, NULL), ncclInvalidArgument);
            expect_error(ncclGroupEnd(), ncclInvalidArgument, "data type");
        } else if (way == 1) {
            expect_success(ncclSend(NULL, 0, ncclInt8, 2, comm, self->opts.stream));
            expect_error(ncclGroupEnd(), ncclInvalidArgument, "peer");
        } else {
            expect_result(ncclGroupSimulateEnd(NULL), ncclInvalidUsage);
        }
        expect_error(ncclGroupEnd(), ncclInvalidUsage, "no group");
    }
    expect_sum(self, comm, 2);
    trial_abandon(&unmatched);
    leave(self, comm);
}

TEST(a_refused_group_is_closed_and_posts_nothing)
{
    run_program(2, spoil_groups);
}
