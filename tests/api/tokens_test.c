/* Tokens, limits, callbacks and the communicator's descriptor. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "scenarios/results.h"

static void run_on_shm_and_tcp(const char *options, void (*run)(job_rank *self))
{
    job_run(&(job_plan){.hosts = "aa", .options = options, .run = run});
    job_run(&(job_plan){.hosts = "ab", .options = options, .run = run});
}

TEST(numbers_that_were_never_issued_are_no_tokens)
{
    static const belay_token numbers[] = {0, 1, 42, UINT32_MAX, UINT64_MAX};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        expect_refused(belay_test(numbers[i]), BELAY_ERR_STALE, "token");
        expect_refused(belay_wait(numbers[i], BELAY_FOREVER), BELAY_ERR_STALE, "token");
    }
}

#define expect_own_name(status) expect(strcmp(belay_status_name(status), #status) == 0)

TEST(every_status_has_its_own_name)
{
    expect_own_name(BELAY_OK);
    expect_own_name(BELAY_IN_PROGRESS);
    expect_own_name(BELAY_ERR_AGAIN);
    expect_own_name(BELAY_ERR_INVALID);
    expect_own_name(BELAY_ERR_UNSUPPORTED);
    expect_own_name(BELAY_ERR_NO_MEMORY);
    expect_own_name(BELAY_ERR_STALE);
    expect_own_name(BELAY_ERR_TIMEOUT);
    expect_own_name(BELAY_ERR_PEER_DEAD);
    expect_own_name(BELAY_ERR_PEER_SILENT);
    expect_own_name(BELAY_ERR_LINK);
    expect_own_name(BELAY_ERR_MISMATCH);
    expect_own_name(BELAY_ERR_DEVICE);
    expect_own_name(BELAY_ERR_SYSTEM);
    expect_own_name(BELAY_ERR_ABORTED);
    expect_own_name(BELAY_ERR_INTERNAL);
    expect(belay_status_name((belay_status)-1000) && belay_status_name(BELAY_STATUS_MAX_ENUM));
}

static void wait_for_less_than_it_takes(job_rank *self)
{
    trial t = trial_sum(self, 1000, 1);
    if (self->rank == 0) {
        expect_posted(trial_post(&t, self->comm, NULL));
        expect_status(belay_test(t.token), BELAY_IN_PROGRESS);
        expect_pending(t.token, 0);
        int64_t start = now_ms();
        expect_pending(t.token, 100);
        expect_took(start, 100);
    }
    rank_meet(self);
    if (self->rank == 1)
        expect_posted(trial_post(&t, self->comm, NULL));
    expect_eventually(belay_test(t.token) == BELAY_OK);
    trial_finish(&t);
}

TEST(a_wait_that_runs_out_harms_nothing)
{
    run_on_shm_and_tcp(NULL, wait_for_less_than_it_takes);
}

static void keep_old_tokens(job_rank *self)
{
    belay_token good = 0;
    belay_token bad = 0;
    expect_posted(belay_barrier(self->comm, NULL, &good));
    expect_ok(good);
    rank_meet(self);
    if (self->rank == 0) {
        expect_posted(belay_barrier(self->comm, NULL, &bad));
        expect_abort(self->comm);
    }
    const belay_failure *failure = expect_failure(self, BELAY_ERR_ABORTED, 0);
    const belay_comm *gone = self->comm;

    rank_renew(self);
    for (int i = 0; i < 1000; i++)
        expect_barrier(self->comm, NULL);
    expect_status(belay_test(good), BELAY_OK);
    if (self->rank == 0)
        expect_status(belay_test(bad), BELAY_ERR_ABORTED);
    expect(belay_comm_failure(gone) == failure);
    expect_contains(failure->message, "the test says so");
}

TEST(results_and_failure_records_outlive_destroy)
{
    job_run(&(job_plan){.ranks = 2, .run = keep_old_tokens});
}

static void expect_counts(belay_comm *comm, uint64_t posted, uint64_t finished)
{
    belay_comm_stats stats = {.size = sizeof stats};
    expect_status(belay_comm_get_stats(comm, &stats), BELAY_OK);
    expect_equal(stats.posted, posted);
    expect_equal(stats.finished, finished);
}

static void post_up_to_the_limit(job_rank *self)
{
    belay_token tokens[4];
    if (self->rank == 1)
        job_get(self->job, 0, "full");
    for (int i = 0; i < 3; i++)
        expect_posted(belay_barrier(self->comm, NULL, &tokens[i]));
    if (self->rank == 0) {
        expect_refused(belay_barrier(self->comm, NULL, &tokens[3]), BELAY_ERR_AGAIN,
                       "max_in_flight");
        expect_status(belay_test(tokens[3]), BELAY_ERR_AGAIN);
        expect_counts(self->comm, 3, 0);
        job_put(self->job, "full", true);
    }

    /* A token that has ended has made room, every time. */
    for (int i = 0; i < 500; i++) {
        expect_ok(tokens[i % 3]);
        expect_posted(belay_barrier(self->comm, NULL, &tokens[i % 3]));
    }
    for (int i = 0; i < 3; i++)
        expect_ok(tokens[i]);
    expect_counts(self->comm, 503, 503);
    expect_healthy(self);
}

TEST(max_in_flight_gives_again_until_a_token_has_ended)
{
    run_on_shm_and_tcp("max_in_flight=3", post_up_to_the_limit);
}

TEST(the_clock_of_an_operation_starts_when_it_is_next_in_line)
{
    job_run(&(job_plan){.hosts = "aab", .run = a_deep_healthy_queue_does_not_expire});
}

/* ---- Callbacks ---- */

typedef struct ending {
    atomic_int count;
    atomic_int status;
    pthread_t poster;
} ending;

static void record_end(belay_status status, void *arg)
{
    ending *end = arg;
    expect(!pthread_equal(pthread_self(), end->poster));
    end->status = status;
    end->count++;
}

static belay_opts recording(ending *end)
{
    end->poster = pthread_self();
    return *BELAY_OPTS(.on_done = record_end, .arg = end);
}

/* It never tests or waits, so the library makes all the progress itself. */
static void live_on_callbacks_alone(job_rank *self)
{
    enum {
        CREATE,
        ALLREDUCE,
        STUCK,
        ABORT,
        DESTROY,
        CALLS
    };
    static ending ends[CALLS];
    belay_opts opts[CALLS];
    for (int i = 0; i < CALLS; i++)
        opts[i] = recording(&ends[i]);
    belay_comm *comm = NULL;
    trial t = trial_sum(self, 1000000, 1);

    expect_posted(belay_comm_create(self->config, &comm, &opts[CREATE], NULL));
    expect_eventually(ends[CREATE].count);
    expect_posted(trial_post(&t, comm, &opts[ALLREDUCE]));
    expect_eventually(ends[ALLREDUCE].count);
    trial_check(&t);
    rank_meet(self);
    if (self->rank == 0)
        expect_posted(belay_barrier(comm, &opts[STUCK], NULL));
    rank_meet(self);
    expect_posted(belay_comm_abort(comm, NULL, &opts[ABORT], NULL));
    expect_posted(belay_comm_destroy(comm, &opts[DESTROY], NULL));
    expect_eventually(ends[DESTROY].count && ends[ABORT].count);

    for (int i = 0; i < CALLS; i++) {
        bool was_posted = i != STUCK || self->rank == 0;
        note("call %d", i);
        expect_equal(ends[i].count, was_posted);
        expect_status(ends[i].status, i == STUCK && was_posted ? BELAY_ERR_ABORTED : BELAY_OK);
    }
    trial_free(&t);
}

TEST(on_done_runs_once_for_every_kind_of_call)
{
    job_run(&(job_plan){.hosts = "aab", .creates_itself = true, .run = live_on_callbacks_alone});
}

typedef struct chain {
    belay_comm *comm;
    atomic_int links;
} chain;

static void post_the_next(belay_status status, void *arg)
{
    chain *c = arg;
    expect_status(status, BELAY_OK);
    expect_barrier(c->comm, NULL);
    if (c->links < 50)
        expect_posted(belay_barrier(c->comm, BELAY_OPTS(.on_done = post_the_next, .arg = c), NULL));
    else
        expect_destroy(c->comm);
    c->links++;
}

static void work_from_inside_on_done(job_rank *self)
{
    static chain c;
    c.comm = self->comm;
    self->comm = NULL;
    expect_posted(belay_barrier(c.comm, BELAY_OPTS(.on_done = post_the_next, .arg = &c), NULL));
    expect_eventually(c.links == 51);
}

TEST(on_done_may_post_wait_and_destroy)
{
    run_on_shm_and_tcp(NULL, work_from_inside_on_done);
}

static void start_afresh(belay_comm *comm, const belay_failure *failure, void *arg)
{
    job_rank *self = arg;
    expect_status(failure->cause, BELAY_ERR_ABORTED);
    expect_abort(comm);
    expect_destroy(comm);

    belay_comm *fresh = NULL;
    belay_token create = 0;
    expect_posted(belay_comm_create(self->config, &fresh, NULL, &create));
    expect_ok(create);
    expect_barrier(fresh, NULL);
    expect_destroy(fresh);
    job_put(self->job, "afresh", true);
}

static void recover_inside_the_failure_callback(job_rank *self)
{
    belay_comm *comm = self->comm;
    self->comm = NULL;
    expect_status(belay_comm_on_failure(comm, start_afresh, self), BELAY_OK);
    rank_meet(self);
    if (self->rank == 0)
        expect_abort(comm);
    job_get(self->job, self->rank, "afresh");
}

TEST(a_failure_callback_may_abort_destroy_and_create)
{
    run_on_shm_and_tcp(NULL, recover_inside_the_failure_callback);
}

static void count_failure(belay_comm *comm, const belay_failure *failure, void *count)
{
    (void)comm, (void)failure;
    ++*(atomic_int *)count;
}

static void register_early_and_late(job_rank *self)
{
    static atomic_int counts[3];
    expect_status(belay_comm_on_failure(self->comm, count_failure, &counts[0]), BELAY_OK);
    expect_status(belay_comm_on_failure(self->comm, count_failure, &counts[1]), BELAY_OK);
    expect_abort(self->comm);
    expect_abort(self->comm);
    expect_eventually(counts[0] && counts[1]);
    expect_status(belay_comm_on_failure(self->comm, count_failure, &counts[2]), BELAY_OK);
    expect_eventually(counts[2]);
    rank_destroy(self);
    for (int i = 0; i < 3; i++)
        expect_equal(counts[i], 1);
}

TEST(each_failure_callback_runs_once_even_if_registered_late)
{
    job_run(&(job_plan){.ranks = 1, .run = register_early_and_late});
}

static void linger(belay_comm *comm, const belay_failure *failure, void *arg)
{
    (void)comm, (void)failure;
    job_rank *self = arg;
    sleep_ms(100);
    job_put(self->job, "lingered", true);
}

static void abort_destroy_and_return(belay_status status, void *arg)
{
    (void)status;
    job_rank *self = arg;
    belay_token destroy = 0;
    expect_abort(self->comm);
    expect_posted(belay_comm_destroy(self->comm, NULL, &destroy));
    job_put(self->job, "destroy", destroy);
    /* Long enough for destroy to get to its end, if it did not wait. */
    sleep_ms(100);
}

static void destroy_ahead_of_a_failure_callback(job_rank *self)
{
    expect_status(belay_comm_on_failure(self->comm, linger, self), BELAY_OK);
    expect_barrier(self->comm, BELAY_OPTS(.on_done = abort_destroy_and_return, .arg = self));
    expect_ok(job_get(self->job, 0, "destroy"));
    expect(job_peek(self->job, 0, "lingered", &(uint64_t){0}));
    self->comm = NULL;
}

TEST(a_destroy_from_one_callback_waits_for_the_next)
{
    job_run(&(job_plan){.ranks = 1, .run = destroy_ahead_of_a_failure_callback});
}

static void block_until_released(belay_status status, void *arg)
{
    job_rank *self = arg;
    (void)status;
    job_put(self->job, "blocked", true);
    job_get(self->job, self->rank, "released");
}

static void record_failures_so_far(belay_status status, void *arg)
{
    job_rank *self = arg;
    (void)status;
    job_put(self->job, "failures before", (uint64_t)self->failures);
}

static void work_behind_a_blocked_callback(job_rank *self)
{
    expect_barrier(self->comm, BELAY_OPTS(.on_done = block_until_released, .arg = self));
    job_get(self->job, self->rank, "blocked");
    expect_barrier(self->comm, BELAY_OPTS(.on_done = record_failures_so_far, .arg = self));
    expect_allreduce(self, 100000, 1);
    rank_meet(self);
    expect_abort(self->comm);
    job_put(self->job, "released", true);
    expect_equal(job_get(self->job, self->rank, "failures before"), 1);
}

TEST(a_blocked_callback_holds_up_no_token_and_failures_go_first)
{
    job_run(&(job_plan){.ranks = 2, .run = work_behind_a_blocked_callback});
}

/* ---- belay_comm_fd ---- */

static bool rings_within(int fd, int ms)
{
    uint64_t rings = 0;
    if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, ms) != 1)
        return false;
    expect_equal(read(fd, &rings, sizeof rings), sizeof rings);
    return true;
}

static void wait_by_polling_the_descriptor(job_rank *self)
{
    int fd = belay_comm_fd(self->comm);
    expect(fd >= 0 && (fcntl(fd, F_GETFD) & FD_CLOEXEC));
    expect_equal(belay_comm_fd(self->comm), fd);
    expect(rings_within(fd, 0)); /* for create's token */

    trial t = trial_sum(self, 300000, 1);
    if (self->rank == 1)
        job_get(self->job, 0, "quiet");
    expect_posted(trial_post(&t, self->comm, NULL));
    if (self->rank == 0) {
        expect(!rings_within(fd, 50));
        job_put(self->job, "quiet", true);
    }
    expect(rings_within(fd, PATIENCE_MS));
    expect_status(belay_test(t.token), BELAY_OK);
    trial_finish(&t);

    expect(!rings_within(fd, 0));
    rank_meet(self);
    if (self->rank == 1)
        expect_abort(self->comm);
    expect(rings_within(fd, PATIENCE_MS));
    expect(belay_comm_failure(self->comm));
    rank_destroy(self);
    expect_equal(fcntl(fd, F_GETFD), -1);
}

TEST(the_descriptor_rings_for_an_ended_token_and_for_a_failure)
{
    run_on_shm_and_tcp(NULL, wait_by_polling_the_descriptor);
}
