/* Whatever else connects to a job's listeners is dropped and counted, and the job goes on. */
#include <unistd.h>

#include "fault_inject/listeners.h"
#include "harness/trial.h"

static void pester_own_listeners(const job_rank *self)
{
    static const char http[] = "GET /metrics HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";
    listeners found = find_listeners();
    uint64_t before = strangers(self);
    expect(found.count >= 2);
    for (int which = 0; which < found.count; which++) {
        for (size_t length = 0; length < 8; length++)
            close(call(&found, which, "\1\2\3\4\5\6\7", length));
        expect_hung_up_on(call(&found, which, http, sizeof http - 1));
    }
    expect_eventually(strangers(self) >= before + 9 * (uint64_t)found.count);
    expect_equal(strangers(self), before + 9 * (uint64_t)found.count);
}

static void be_pestered_during_and_after_create(job_rank *self)
{
    if (self->rank != 0)
        job_get(self->job, 0, "pestered");
    belay_token create = rank_begin_create(self);
    if (self->rank == 0) {
        /* The root's port, and the rank's own port and local socket. */
        expect_eventually(find_listeners().count >= 3);
        pester_own_listeners(self);
        job_put(self->job, "pestered", true);
    }
    expect_ok(create);

    trial t = trial_sum(self, 1000000, 1);
    rank_meet(self);
    expect_posted(trial_post(&t, self->comm, NULL));
    pester_own_listeners(self);
    trial_finish(&t);
    expect_healthy(self);
}

TEST(short_and_http_callers_are_dropped_and_counted)
{
    job_run(&(job_plan){
        .hosts = "aab", .creates_itself = true, .run = be_pestered_during_and_after_create});
}

static void be_called_by_the_silent(job_rank *self)
{
    enum {
        EACH = 20
    };
    int silent[LISTENERS_MAX * EACH];
    int count = 0;
    if (self->rank != 0)
        job_get(self->job, 0, "called");
    belay_token create = rank_begin_create(self);
    if (self->rank == 0) {
        expect_eventually(find_listeners().count >= 3);
        listeners found = find_listeners();
        for (; count < found.count * EACH; count++)
            silent[count] = call(&found, count % found.count, "", 0);
        job_put(self->job, "called", true);
    }

    int64_t start = now_ms();
    expect_ok(create);
    expect_allreduce(self, 100000, 1);
    expect_took(start, 0);
    for (int i = 0; i < count; i++)
        expect_hung_up_on(silent[i]);
    /* Those at the root's port were cut off when the rendezvous ended, before their time was up. */
    if (self->rank == 0)
        expect_eventually(strangers(self) >= (uint64_t)count - EACH);
    expect_allreduce(self, 100000, 2);
}

TEST(silent_callers_hold_nobody_up_and_are_dropped_in_time)
{
    job_run(&(job_plan){.hosts = "aab", .creates_itself = true, .run = be_called_by_the_silent});
}

/* The third process has the same root, but claims rank 1 with another secret. */
static void meet_a_rank_of_another_job(job_rank *self)
{
    self->size = 2;
    rank_set(self, "size", "2");
    if (self->rank == 2) {
        rank_set(self, "rank", "1");
        rank_set(self, "secret", "the secret of another job");
        rank_set(self, "init_timeout", "1s");
        job_get(self->job, 0, "creating");
        expect(belay_wait(rank_begin_create(self), PATIENCE_MS) <= BELAY_ERR_TIMEOUT);
        expect_contains(belay_comm_failure(self->comm)->message, "secret");
        job_put(self->job, "turned away", true);
        return;
    }

    if (self->rank == 1)
        job_get(self->job, 2, "turned away");
    belay_token create = rank_begin_create(self);
    job_put(self->job, "creating", true);
    expect_ok(create);
    expect_allreduce(self, 1000, 1);
    if (self->rank == 0)
        expect_eventually(strangers(self) > 0);
}

TEST(a_rank_of_another_job_is_turned_away_and_told_why)
{
    job_run(&(job_plan){.ranks = 3, .creates_itself = true, .run = meet_a_rank_of_another_job});
}
