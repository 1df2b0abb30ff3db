/* A group posts all of its operations or none, and no way of misusing one does harm. */
#include <malloc.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/trial.h"

#define begin() expect_status(belay_group_begin(), BELAY_OK)

/* Counts the runs of an on_done, and keeps its status. */
typedef struct outcome {
    atomic_int status;
    atomic_int runs;
} outcome;

static void record(belay_status status, void *arg)
{
    outcome *seen = arg;
    seen->status = status;
    seen->runs++;
}

#define RECORD(seen) BELAY_OPTS(.on_done = record, .arg = (seen))

static void expect_ran(outcome *seen, belay_status status)
{
    expect_eventually(seen->runs > 0);
    expect_equal(seen->runs, 1);
    expect_status(seen->status, status);
}

static belay_token end(const belay_opts *opts)
{
    belay_token token = 0;
    expect_posted(belay_group_end(opts, &token));
    return token;
}

static void expect_end_refused(belay_status status, const char *words)
{
    belay_token token = 0;
    expect_refused(belay_group_end(NULL, &token), status, words);
    expect_status(belay_test(token), status);
    expect_refused(belay_group_end(NULL, NULL), BELAY_ERR_INVALID, "no group");
}

static belay_token barrier(belay_comm *comm, const belay_opts *opts)
{
    belay_token token = 0;
    expect_posted(belay_barrier(comm, opts, &token));
    return token;
}

static belay_token receive(belay_comm *comm, int32_t *value, int peer, const belay_opts *opts)
{
    belay_token token = 0;
    expect_posted(belay_recv(comm, value, 1, BELAY_I32, peer, opts, &token));
    return token;
}

static void send(belay_comm *comm, const int32_t *value, int peer)
{
    expect_posted(belay_send(comm, value, 1, BELAY_I32, peer, NULL, NULL));
}

static uint64_t posted(belay_comm *comm)
{
    belay_comm_stats stats = {.size = sizeof stats};
    expect_status(belay_comm_get_stats(comm, &stats), BELAY_OK);
    return stats.posted;
}

static belay_comm *another_comm(job_rank *self)
{
    belay_comm *made = NULL;
    belay_token token = 0;
    expect_posted(belay_comm_create(self->config, &made, NULL, &token));
    expect_ok(token);
    return made;
}

static void run_with(int ranks, const char *options, void (*run)(job_rank *self))
{
    job_run(&(job_plan){.ranks = ranks, .options = options, .run = run});
}

static void exchange_with_all(job_rank *self)
{
    int32_t out[3];
    int32_t in[3] = {-1, -1, -1};
    int32_t sum = self->rank + 1;
    outcome seen = {0};
    begin();
    for (int peer = 0; peer < 3; peer++) {
        out[peer] = 10 * self->rank + peer;
        receive(self->comm, &in[peer], peer, NULL);
        send(self->comm, &out[peer], peer);
    }
    expect_posted(belay_allreduce(self->comm, &sum, &sum, 1, BELAY_I32, BELAY_SUM, NULL, NULL));
    belay_token member = barrier(self->comm, NULL);
    expect_status(belay_test(member), BELAY_IN_PROGRESS);
    expect_status(belay_wait(member, 0), BELAY_IN_PROGRESS);
    expect_refused(belay_wait(member, BELAY_FOREVER), BELAY_ERR_INVALID, "belay_group_end");
    expect_equal(posted(self->comm), 0);

    expect_ok(end(RECORD(&seen)));
    expect_status(belay_test(member), BELAY_OK);
    expect_equal(sum, 6);
    for (int peer = 0; peer < 3; peer++)
        expect_equal(in[peer], 10 * peer + self->rank);
    expect_ran(&seen, BELAY_OK);
}

TEST(a_group_keeps_its_operations_until_the_end_and_ends_after_them)
{
    job_run(&(job_plan){.hosts = "aab", .run = exchange_with_all});
}

static void nest(job_rank *self)
{
    int32_t value = 7;
    int32_t got = 0;
    begin();
    receive(self->comm, &got, 0, NULL);
    begin();
    barrier(self->comm, NULL);
    belay_token inner = end(NULL);
    expect_equal(posted(self->comm), 0);
    expect_refused(belay_wait(inner, BELAY_FOREVER), BELAY_ERR_INVALID, "open group");
    belay_token outer = end(NULL);

    expect_ok(inner);
    expect_pending(outer, 10);
    send(self->comm, &value, 0);
    expect_ok(outer);
    expect_equal(got, 7);
}

TEST(an_inner_end_posts_nothing_and_its_token_stands_for_its_own_operations)
{
    run_with(1, NULL, nest);
}

TEST(empty_groups_and_stray_ends_need_no_communicator)
{
    outcome seen = {0};
    expect_end_refused(BELAY_ERR_INVALID, "no group");
    begin();
    begin();
    expect_ok(end(NULL));
    expect_ok(end(RECORD(&seen)));
    expect_ran(&seen, BELAY_OK);
    expect_end_refused(BELAY_ERR_INVALID, "no group");
}

/* Only rank 0, so that anything posted would be a mismatch. */
static void spoil(job_rank *self)
{
    if (self->rank == 0) {
        outcome kept = {0};
        outcome refused = {0};
        begin();
        belay_token before = barrier(self->comm, RECORD(&kept));
        begin();
        belay_token inner = end(NULL);
        begin();
        expect_refused(belay_send(self->comm, NULL, 0, BELAY_U8, 9, RECORD(&refused), NULL),
                       BELAY_ERR_INVALID, "peer");
        expect_refused(belay_group_end(RECORD(&refused), NULL), BELAY_ERR_INVALID, "peer: 9");
        belay_token after = barrier(self->comm, NULL);
        expect_end_refused(BELAY_ERR_INVALID, "peer: 9");
        expect_status(belay_test(before), BELAY_ERR_INVALID);
        expect_status(belay_test(inner), BELAY_OK);
        expect_status(belay_test(after), BELAY_ERR_INVALID);
        expect_ran(&kept, BELAY_ERR_INVALID);

        begin();
        before = barrier(self->comm, NULL);
        expect_refused(belay_group_end(BELAY_STREAM(NULL), NULL), BELAY_ERR_INVALID, "flags");
        expect_status(belay_test(before), BELAY_ERR_INVALID);
        expect_equal(refused.runs, 0);
    }
    expect_allreduce(self, 100, 1);
    expect_healthy(self);
}

TEST(one_refused_call_makes_the_end_post_nothing)
{
    run_with(2, NULL, spoil);
}

static void run_out_of_room(job_rank *self)
{
    belay_comm *roomy = another_comm(self);
    int32_t value = 7;
    int32_t got[3] = {0};
    belay_token ahead = receive(self->comm, &got[0], 0, NULL);
    for (int receives = 2; receives <= 3; receives++) {
        belay_status refusal = receives == 2 ? BELAY_ERR_AGAIN : BELAY_ERR_INVALID;
        begin();
        belay_token member = barrier(roomy, NULL);
        for (int i = 0; i < receives; i++)
            receive(self->comm, &got[i], 0, NULL);
        expect_end_refused(refusal, "max_in_flight");
        expect_status(belay_test(member), refusal);
        expect_equal(posted(roomy), 0);
    }

    send(self->comm, &value, 0);
    expect_ok(ahead);
    expect_barrier(self->comm, NULL);
    begin();
    for (int i = 1; i <= 2; i++) {
        receive(self->comm, &got[i], 0, NULL);
        send(self->comm, &value, 0);
        barrier(self->comm, NULL);
    }
    expect_ok(end(NULL));
    expect(got[0] == 7 && got[1] == 7 && got[2] == 7);
    expect_destroy(roomy);
}

TEST(a_group_without_room_says_whether_to_try_again)
{
    run_with(1, "max_in_flight=2", run_out_of_room);
}

static size_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static belay_token be_refused(belay_comm *comm, int32_t *value)
{
    begin();
    send(comm, value, 0);
    begin();
    belay_token member = receive(comm, value + 1, 0, NULL);
    end(NULL);
    expect_status(belay_group_end(NULL, NULL), BELAY_ERR_AGAIN);
    expect_status(belay_recv(comm, value, 1, BELAY_I32, 0, NULL, &(belay_token){0}),
                  BELAY_ERR_AGAIN);
    return member;
}

static void spin_on_a_full_queue(job_rank *self)
{
    int32_t values[3] = {0};
    belay_token ahead = receive(self->comm, &values[2], 0, NULL);
    belay_token first = be_refused(self->comm, values);
    belay_token between = barrier(self->comm, NULL);
    belay_token last = 0;
    size_t before = heap_bytes();
    for (int i = 0; i < 20000; i++)
        last = be_refused(self->comm, values);
    expect(heap_bytes() < before + 64 * KiB);

    send(self->comm, values, 0);
    expect_ok(ahead);
    expect_ok(between);
    expect_status(belay_test(first), BELAY_ERR_AGAIN);
    expect_status(belay_test(last), BELAY_ERR_AGAIN);
}

TEST(trying_a_refused_group_again_and_again_takes_no_more_memory)
{
    run_with(1, "max_in_flight=1", spin_on_a_full_queue);
}

static void lose_a_communicator(job_rank *self)
{
    for (int is_destroyed = 0; is_destroyed < 2; is_destroyed++) {
        belay_status cause = is_destroyed ? BELAY_ERR_STALE : BELAY_ERR_ABORTED;
        belay_comm *lost = another_comm(self);
        begin();
        belay_token members[] = {barrier(self->comm, NULL), barrier(lost, NULL)};
        if (is_destroyed)
            expect_destroy(lost);
        else
            expect_abort(lost);
        expect_end_refused(cause, is_destroyed ? "destroyed" : "abort");
        expect_status(belay_test(members[0]), cause);
        expect_status(belay_test(members[1]), cause);
        if (!is_destroyed)
            expect_destroy(lost);
    }
    expect_equal(posted(self->comm), 0);
    expect_allreduce(self, 100, 1);
}

TEST(a_communicator_may_fail_or_be_destroyed_while_a_group_is_open)
{
    run_with(1, NULL, lose_a_communicator);
}

static void time_out_one_member(job_rank *self)
{
    belay_comm *patient = another_comm(self);
    int32_t value = 7;
    int32_t got[3];
    begin();
    receive(patient, &got[0], 0, BELAY_OPTS(.timeout_ms = BELAY_FOREVER));
    begin();
    receive(patient, &got[1], 0, NULL);
    end(BELAY_OPTS(.timeout_ms = BELAY_FOREVER));
    belay_token hasty = receive(self->comm, &got[2], 0, NULL);
    belay_token all = end(BELAY_OPTS(.timeout_ms = 50));

    expect_ends(hasty, BELAY_ERR_TIMEOUT);
    expect_contains(expect_failure(self, BELAY_ERR_TIMEOUT, ANY_RANK)->message, "50ms");
    for (int i = 0; i < 2; i++) {
        expect_pending(all, 150);
        send(patient, &value, 0);
    }
    expect_ends(all, BELAY_ERR_TIMEOUT);
    expect(!belay_comm_failure(patient) && got[0] == 7 && got[1] == 7);
    expect_destroy(patient);
}

TEST(an_ends_timeout_goes_to_members_without_one_and_its_token_waits_for_all)
{
    run_with(1, NULL, time_out_one_member);
}

typedef struct errand {
    belay_comm *comms[2];
    int peer;
    belay_token token;
} errand;

static void *leave_a_group_open(void *arg)
{
    errand *task = arg;
    expect_barrier(task->comms[0], NULL);
    begin();
    begin();
    task->token = barrier(task->comms[0], NULL);
    return NULL;
}

static void exit_and_fork_in_a_group(job_rank *self)
{
    begin();
    belay_token own = barrier(self->comm, NULL);
    errand task = {.comms = {self->comm}};
    pthread_t thread;
    expect(pthread_create(&thread, NULL, leave_a_group_open, &task) == 0);
    expect(pthread_join(thread, NULL) == 0);
    expect_status(belay_test(task.token), BELAY_ERR_INVALID);

    pid_t child = fork_at_rest();
    if (child == 0)
        _exit(belay_group_end(NULL, NULL) == BELAY_ERR_INVALID ? 0 : 1);
    int status = -1;
    expect(child > 0 && waitpid(child, &status, 0) == child && status == 0);

    expect_status(belay_test(own), BELAY_IN_PROGRESS);
    expect_ok(end(NULL));
    expect_equal(posted(self->comm), 2);
}

TEST(a_group_is_its_threads_alone_and_goes_with_it)
{
    run_with(1, NULL, exit_and_fork_in_a_group);
}

static void *exchange_on_both(void *arg)
{
    const errand *task = arg;
    for (int32_t round = 0; round < 200; round++) {
        int32_t out[2] = {round, round};
        int32_t in[2] = {-1, -1};
        begin();
        for (int i = 0; i < 2; i++) {
            send(task->comms[i], &out[i], task->peer);
            receive(task->comms[i], &in[i], task->peer, NULL);
        }
        expect_ok(end(NULL));
        expect(in[0] == round && in[1] == round);
    }
    return NULL;
}

static void cross_two_communicators(job_rank *self)
{
    belay_comm *second = another_comm(self);
    errand forwards = {.comms = {self->comm, second}, .peer = self->rank};
    errand backwards = {.comms = {second, self->comm}, .peer = 1 - self->rank};
    pthread_t thread;
    expect(pthread_create(&thread, NULL, exchange_on_both, &backwards) == 0);
    exchange_on_both(&forwards);
    expect(pthread_join(thread, NULL) == 0);
    expect_destroy(second);
}

TEST(threads_may_name_the_same_communicators_in_opposite_orders)
{
    run_with(2, NULL, cross_two_communicators);
}
