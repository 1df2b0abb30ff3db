/* Windows, puts and signals through NCCL's interface. */
#include <stdlib.h>

#include "nccl/program.h"

#define WINDOW_BYTES (1 * MiB)
#define PIECE 4096

typedef struct inbox {
    void *memory;
    ncclWindow_t window;
    char *arrivals;
} inbox;

static inbox register_inbox(ncclComm_t comm, int blocking)
{
    inbox made = {.memory = medium_allocate(WINDOW_BYTES)};
    expect_result(ncclCommWindowRegister(comm, made.memory, WINDOW_BYTES, &made.window, 1),
                  blocking ? ncclSuccess : ncclInProgress);
    expect_success(settle(comm));
    made.arrivals = medium_last_window(made.memory);
    return made;
}

static void deregister(ncclComm_t comm, const inbox *old)
{
    expect_success(ncclCommWindowDeregister(comm, old->window));
    medium_free(old->memory);
}

static void expect_piece(const inbox *box, size_t offset, int byte)
{
    char piece[PIECE];
    medium_read(piece, box->arrivals + offset, PIECE);
    for (size_t i = 0; i < PIECE; i++)
        expect_equal(piece[i], byte);
}

/* Two puts, into different windows, raise one signal. */
static void put_round_the_ring(job_rank *self, ncclComm_t comm, const inbox *boxes, int round)
{
    void *stream = self->opts.stream;
    int next = (self->rank + 1) % self->size;
    int before = (self->rank + self->size - 1) % self->size;
    size_t offset = (size_t)round * PIECE;
    buffer source = buffer_new(medium_is_gpu, PIECE, 0);
    buffer_fill(&source, 10 * round + self->rank + 1);

    if (round % 2)
        expect_success(ncclGroupStart());
    for (int i = 0; i < 2; i++)
        expect_success(ncclPutSignal(source.data, PIECE / 4, ncclInt32, next, boxes[i].window,
                                     offset, 0, 0, 0, comm, stream));
    expect_success(ncclSignal(before, 63, 3, 0, comm, stream));
    ncclWaitSignalDesc_t waits[] = {{.opCnt = 2, .peer = before},
                                    {.opCnt = 1, .peer = next, .sigIdx = 63, .ctx = 3}};
    expect_success(ncclWaitSignal(2, waits, comm, stream));
    if (round % 2)
        expect_success(ncclGroupEnd());

    medium_drain(self, comm);
    for (int i = 0; i < 2; i++)
        expect_piece(&boxes[i], offset, 10 * round + before + 1);
    buffer_free(&source);
}

static void put_and_wait(job_rank *self)
{
    for (int blocking = 0; blocking <= 1; blocking++) {
        ncclComm_t comm = join(self, blocking);
        inbox boxes[2];
        for (int i = 0; i < 2; i++)
            boxes[i] = register_inbox(comm, blocking);
        for (int round = 0; round < 4; round++) {
            /* A wait that counted an earlier round's signals would end before this rank's put. */
            sleep_ms(self->rank == round % self->size ? 20 : 0);
            put_round_the_ring(self, comm, boxes, round);
        }
        rank_meet(self);
        for (int i = 0; i < 2; i++)
            deregister(comm, &boxes[i]);
        leave(self, comm);
    }
}

TEST(a_wait_ends_with_the_next_signals_and_after_their_data)
{
    run_program(3, put_and_wait);
}

static void misuse_windows(job_rank *self)
{
    void *stream = self->opts.stream;
    ncclComm_t comm = join(self, 1);
    expect_error(ncclSignal(0, 0, 0, 0, comm, stream), ncclInvalidUsage, "register one");
    inbox box = register_inbox(comm, 1);
    const void *send = box.memory;
    expect_result(
        ncclPutSignal(send, 2, ncclInt8, 0, box.window, WINDOW_BYTES - 1, 0, 0, 0, comm, stream),
        ncclInvalidArgument);
    expect_error(ncclPutSignal(send, SIZE_MAX, ncclInt32, 0, box.window, 0, 0, 0, 0, comm, stream),
                 ncclInvalidArgument, "overflows");
    expect_error(ncclPutSignal(send, 1, ncclInt8, 0, box.window, PIECE, 64, 0, 0, comm, stream),
                 ncclInvalidArgument, "no signal 64");
    expect_result(ncclSignal(1, 0, 0, 0, comm, stream), ncclInvalidArgument);
    expect_error(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){0}, comm, stream), ncclInvalidArgument,
                 "opCnt");

    expect_sum(self, comm, 1);
    deregister(comm, &box);
    expect_error(ncclPutSignal(send, 1, ncclInt8, 0, box.window, 0, 0, 0, 0, comm, stream),
                 ncclInvalidArgument, "not registered");
    leave(self, comm);
}

TEST(a_bad_put_or_signal_is_refused)
{
    run_program(1, misuse_windows);
}
