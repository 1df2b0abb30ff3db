/* The launch flood, with the only NIC pulled. */
#include <pthread.h>

#include "harness/buffer.h"
#include "harness/device.h"
#include "strike.h"

#define FLOOD 2000
#define FLOOD_BYTES (16 * MiB)

/* Only rank 0 has one. The other is left to find out. */
static void *monitor(void *arg)
{
    job_rank *self = arg;
    job_get(self->job, JOB_PARENT, "pulled");
    job_get(self->job, self->rank, "flooded");
    expect_abort(self->comm);
    return NULL;
}

/* Posts until the communicator fails, and tests no token. Returns how many were accepted. */
static int post_until_failure(job_rank *self, const buffer *data, belay_token tokens[FLOOD])
{
    int accepted = 0;
    for (int attempt = 1; !belay_comm_failure(self->comm) && accepted < FLOOD; attempt++) {
        int64_t start = now_ms();
        belay_status status = belay_allreduce(self->comm, data->data, data->data, FLOOD_BYTES / 4,
                                              BELAY_I32, BELAY_SUM, &self->opts, &tokens[accepted]);
        expect_took(start, 0);
        expect(status == BELAY_IN_PROGRESS || status == BELAY_ERR_AGAIN ||
               belay_comm_failure(self->comm));
        accepted += status == BELAY_IN_PROGRESS;
        if (attempt == FLOOD)
            job_put(self->job, "flooded", 1);
        if (attempt > FLOOD)
            sleep_ms(1);
    }
    return accepted;
}

static void flood(job_rank *self)
{
    static belay_token tokens[FLOOD];
    buffer data = buffer_new(self->on_gpu, FLOOD_BYTES, 0);
    bool has_monitor = self->rank == 0;
    pthread_t thread;
    expect(!has_monitor || pthread_create(&thread, NULL, monitor, self) == 0);

    int accepted = post_until_failure(self, &data, tokens);
    expect(accepted >= 100);
    belay_status cause =
        has_monitor || this_medium.is_rdma ? BELAY_ERR_ABORTED : BELAY_ERR_PEER_SILENT;
    expect_failure(self, cause, ANY_RANK);

    for (int i = 0; i < accepted; i++) {
        belay_status status = belay_wait(tokens[i], PATIENCE_MS);
        expect(status == cause || (status == BELAY_OK && i < accepted - 1));
    }
    /* The halt frees the stream, with no abort on this rank. */
    if (self->on_gpu)
        expect_eventually(device_stream_is_idle(self->opts.stream));
    expect(!has_monitor || pthread_join(thread, NULL) == 0);
    expect_abort(self->comm);
    expect_equal(self->failures, 1);
    buffer_free(&data);
}

TEST(a_launch_flood_ends_when_its_only_nic_is_pulled)
{
    drill *d = drill_start(&(drill_plan){.rails = 1,
                                         .peer_timeout_ms = this_medium.is_rdma ? 8000 : 2000,
                                         .options = "max_in_flight=2000",
                                         .run = flood});
    cable only = {.host = 0, .rail = 0};
    expect_carrying(d, only);
    job_await_all(d->job, "flooded");
    strike(d, only, FAULT_NIC_DOWN);
    job_put(d->job, "pulled", 1);
    drill_finish(d);
}
