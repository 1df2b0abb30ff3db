#include "scenarios/transfers.h"

#include <sys/resource.h>

/* More than any staging or socket holds. */
#define LARGE (6 * MiB)

trial transfer_from(const job_rank *self, int from, size_t count, uint64_t seed)
{
    return trial_plain(self, DO_SEND, count, 2 * seed + (uint64_t)from);
}

static size_t peak_resident_bytes(void)
{
    struct rusage usage;
    expect(getrusage(RUSAGE_SELF, &usage) == 0);
    return (size_t)usage.ru_maxrss * KiB;
}

static belay_opts on_own_stream(const job_rank *self)
{
    belay_opts opts = self->opts;
    opts.stream = self->on_gpu ? device_new_stream() : NULL;
    return opts;
}

/* Rank 1 has no receive for it, so it must not take the bytes in. */
static void leave_a_huge_send_waiting(job_rank *self)
{
    size_t bytes = 128 * MiB;
    buffer data = buffer_new(self->on_gpu, self->rank == 0 ? bytes : 0, 0);
    belay_opts opts = on_own_stream(self);
    belay_token token = 0;
    size_t resident_before = peak_resident_bytes();
    if (self->rank == 0)
        expect_posted(belay_send(self->comm, data.data, bytes, BELAY_U8, 1, &opts, &token));
    rank_meet(self);
    sleep_ms(200);
    expect_allreduce(self, 1000, 1);
    if (self->rank == 0)
        expect_pending(token, 0);
    else
        expect(peak_resident_bytes() - resident_before < bytes / 2);

    rank_meet(self);
    if (self->rank == 1) {
        buffer_free(&data);
        data = buffer_new(self->on_gpu, bytes, 0);
        expect_posted(belay_recv(self->comm, data.data, bytes, BELAY_U8, 0, &opts, &token));
    }
    expect_ok(token);
    buffer_free(&data);
}

void waiting_transfers_block_nothing_else(job_rank *self)
{
    enum {
        AHEAD = 256
    };
    static trial ahead[AHEAD];
    for (int i = 0; i < AHEAD; i++)
        ahead[i] = transfer_from(self, 1, 100 + (size_t)i, (uint64_t)i);
    trial other_way = transfer_from(self, 0, 300000, 1);
    belay_opts opts = on_own_stream(self);
    rank_meet(self);
    for (int i = 0; i < AHEAD && self->rank == 0; i++)
        expect_posted(trial_post(&ahead[i], self->comm, &opts));

    expect_posted(trial_post(&other_way, self->comm, &self->opts));
    trial_finish(&other_way);
    expect_allreduce(self, 300000, 1);
    if (self->rank == 0)
        expect_pending(ahead[0].token, 0);
    rank_meet(self);
    for (int i = 0; i < AHEAD && self->rank == 1; i++)
        expect_posted(trial_post(&ahead[i], self->comm, &opts));
    expect_ok(ahead[AHEAD - 1].token);
    rank_meet(self);
    for (int i = 0; i < AHEAD; i++)
        trial_finish(&ahead[i]);

    leave_a_huge_send_waiting(self);
}

void both_ranks_send_first(job_rank *self, bool is_grouped)
{
    trial out = transfer_from(self, self->rank, LARGE, 1);
    trial in = transfer_from(self, !self->rank, LARGE, 1);
    rank_meet(self);
    if (is_grouped)
        expect_status(belay_group_begin(), BELAY_OK);
    expect_posted(trial_post(&out, self->comm, &self->opts));
    expect_posted(trial_post(&in, self->comm, &self->opts));
    if (is_grouped)
        expect_posted(belay_group_end(NULL, NULL));
    trial_finish(&in);
    trial_finish(&out);
}

void a_cycle_on_a_stream_ends_at_its_deadline(job_rank *self)
{
    trial out = transfer_from(self, self->rank, LARGE, 1);
    trial in = transfer_from(self, !self->rank, LARGE, 1);
    belay_opts opts = rank_opts_within(self, 400);
    rank_meet(self);
    expect_posted(trial_post(&out, self->comm, &opts));
    expect_posted(trial_post(&in, self->comm, &opts));
    expect_ends(out.token, BELAY_ERR_TIMEOUT);
    expect_ends(in.token, BELAY_ERR_TIMEOUT);
    expect_stream_drains(self);
    trial_abandon(&in);
    trial_abandon(&out);
}

void transfers_of_different_sizes_are_a_mismatch(job_rank *self, size_t sent, size_t expected)
{
    trial t = transfer_from(self, 0, self->rank == 0 ? sent : expected, 1);
    rank_meet(self);
    trial_post(&t, self->comm, &self->opts);
    if (self->rank == 1)
        expect_ends(t.token, BELAY_ERR_MISMATCH);
    expect_failure(self, BELAY_ERR_MISMATCH, ANY_RANK);
    expect(belay_wait(t.token, PATIENCE_MS) != BELAY_IN_PROGRESS);
    expect_stream_drains(self);
    trial_abandon(&t);
}
