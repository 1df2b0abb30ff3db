/* Each allocation of create, or of shrink, fails in turn. The library is linked into this program,
 * and the linker sends its calls through the wrappers below. */
#include <errno.h>
#include <event2/event.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/trial.h"

/* The call that takes it from 1 to 0 fails. */
static atomic_int calls_until_failure;
static _Atomic(const char *) failed_call;

static bool is_the_one_to_fail(const char *name)
{
    if (calls_until_failure <= 0 || calls_until_failure-- != 1)
        return false;
    failed_call = name;
    errno = ENOMEM;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names */
#define WRAP(type, name, failure, parameters, arguments)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return is_the_one_to_fail(#name) ? failure : __real_##name arguments;                      \
    }

/* clang-format off */
WRAP(void *, malloc, NULL, (size_t bytes), (bytes))
WRAP(void *, calloc, NULL, (size_t count, size_t bytes), (count, bytes))
WRAP(void *, realloc, NULL, (void *old, size_t bytes), (old, bytes))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t bytes), (alignment, bytes))
WRAP(char *, strdup, NULL, (const char *text), (text))
WRAP(void *, mmap, MAP_FAILED, (void *at, size_t bytes, int access, int flags, int fd, off_t from),
     (at, bytes, access, flags, fd, from))
WRAP(int, ftruncate, -1, (int fd, off_t bytes), (fd, bytes))
WRAP(int, memfd_create, -1, (const char *name, unsigned flags), (name, flags))
WRAP(int, eventfd, -1, (unsigned value, int flags), (value, flags))
WRAP(int, socket, -1, (int family, int type, int protocol), (family, type, protocol))
WRAP(int, accept4, -1, (int fd, struct sockaddr *peer, socklen_t *length, int flags),
     (fd, peer, length, flags))
WRAP(int, pthread_create, ENOMEM,
     (pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *arg),
     (thread, attributes, run, arg))
/* clang-format on */
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */

typedef struct shortage {
    int rank;
    int call;
} shortage;

static belay_status create_in_a_shortage(job_rank *self, int call)
{
    belay_token create = 0;
    event_set_mem_functions(malloc, realloc, free);
    calls_until_failure = call;
    belay_status status = belay_comm_create(self->config, &self->comm, NULL, &create);
    if (status != BELAY_IN_PROGRESS) {
        /* A refusal has posted nothing, so the peers must be none the worse for another try. */
        note("call %d, %s, failed: %s", call, failed_call, belay_last_error());
        expect(failed_call && !self->comm);
        expect(status == BELAY_ERR_NO_MEMORY || status == BELAY_ERR_SYSTEM);
        expect_posted(belay_comm_create(self->config, &self->comm, NULL, &create));
    }
    status = belay_wait(create, 5000);
    calls_until_failure = 0;
    if (call) {
        note("call %d, %s, failed", call, failed_call ? failed_call : "none");
        job_put(self->job, "has failed a call", failed_call != NULL);
    }
    return status;
}

/* Belay may get by without what it asked for. If it does not, every rank must know why. */
static void create_while_one_rank_is_short(job_rank *self)
{
    const shortage *plan = self->arg;
    belay_status status = create_in_a_shortage(self, self->rank == plan->rank ? plan->call : 0);
    rank_meet(self);
    trial t = trial_sum(self, 100, 1);
    if (status == BELAY_OK) {
        trial_post(&t, self->comm, NULL);
        status = belay_wait(t.token, PATIENCE_MS);
    }
    if (status == BELAY_OK) {
        trial_check(&t);
    } else {
        expect_status(status, BELAY_ERR_SYSTEM);
        expect_equal(belay_comm_failure(self->comm)->rank, plan->rank);
        expect_contains(belay_comm_failure(self->comm)->message, "memory");
    }
    job_put(self->job, "has failed", status != BELAY_OK);
    rank_meet(self);
    trial_free(&t);
}

static void fail_each_call_of(int rank)
{
    int failed_creates = 0;
    for (shortage plan = {rank, 1};; plan.call++) {
        job *j = job_start(&(job_plan){.hosts = "aab",
                                       .options = "log=error",
                                       .creates_itself = true,
                                       .run = create_while_one_rank_is_short,
                                       .arg = &plan});
        bool has_failed_a_call = job_get(j, rank, "has failed a call");
        failed_creates += (int)job_get(j, rank, "has failed");
        job_finish(j);
        if (!has_failed_a_call)
            break;
    }
    expect(failed_creates >= 10);
}

TEST(each_allocation_of_the_root_fails_in_turn_and_all_learn_the_cause)
{
    fail_each_call_of(0);
}

TEST(each_allocation_of_another_rank_fails_in_turn_and_all_learn_the_cause)
{
    fail_each_call_of(1);
}

/* The short rank may get by, or drop out. The others go on in any case. */
static void shrink_while_one_rank_is_short(job_rank *self)
{
    const shortage *plan = self->arg;
    bool is_short = self->rank == plan->rank;
    belay_comm *made = NULL;
    belay_token token = 0;
    event_set_mem_functions(malloc, realloc, free);
    calls_until_failure = is_short ? plan->call : 0;
    belay_status status = belay_comm_shrink(self->comm, NULL, 0, &made, NULL, &token);
    if (status != BELAY_IN_PROGRESS) {
        expect(failed_call && !made && status == BELAY_ERR_NO_MEMORY);
        expect_posted(belay_comm_shrink(self->comm, NULL, 0, &made, NULL, &token));
    }
    status = belay_wait(token, PATIENCE_MS);
    calls_until_failure = 0;
    note("call %d, %s, failed", plan->call, failed_call ? failed_call : "none");
    job_put(self->job, "has failed a call", failed_call != NULL);
    job_put(self->job, "has failed", status != BELAY_OK);
    expect_status(status, is_short && status != BELAY_OK ? BELAY_ERR_SYSTEM : BELAY_OK);
    /* One that drops out as the ranks commit is a member all the same. */
    job_put(self->job, "size", (uint64_t)belay_comm_size(made));
    if (status == BELAY_OK)
        expect_equal(belay_comm_size(made), job_get(self->job, plan->rank, "has failed")
                                                ? job_get(self->job, 2, "size")
                                                : 3);
    rank_meet(self);
    expect_destroy(made);
}

TEST(each_allocation_of_a_shrink_fails_in_turn_and_the_others_go_on)
{
    int dropped_out = 0;
    bool has_failed_a_call = true;
    for (shortage plan = {0, 1}; has_failed_a_call; plan.call++) {
        job *j = job_start(&(job_plan){.hosts = "aab",
                                       .options = "log=off",
                                       .run = shrink_while_one_rank_is_short,
                                       .arg = &plan});
        has_failed_a_call = job_get(j, 0, "has failed a call");
        dropped_out += (int)job_get(j, 0, "has failed");
        job_finish(j);
    }
    expect(dropped_out >= 10);
}

/* libevent ends the process if it finds no descriptor for a new loop. */
static void create_with_few_descriptors(job_rank *self)
{
    struct rlimit usual;
    expect(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    int lowest_free = dup(STDERR_FILENO);
    expect(lowest_free >= 0 && close(lowest_free) == 0);
    struct rlimit few = {(rlim_t)(lowest_free + *(const int *)self->arg), usual.rlim_max};
    expect(setrlimit(RLIMIT_NOFILE, &few) == 0);
    belay_token create = 0;
    belay_comm_create(self->config, &self->comm, NULL, &create);
    belay_status status = belay_wait(create, PATIENCE_MS);
    expect(setrlimit(RLIMIT_NOFILE, &usual) == 0);

    job_put(self->job, "created", status == BELAY_OK);
    if (status != BELAY_OK) {
        expect(status == BELAY_ERR_NO_MEMORY || status == BELAY_ERR_SYSTEM);
        expect_contains(self->comm ? belay_comm_failure(self->comm)->message : belay_last_error(),
                        "open files");
        rank_renew(self);
    }
    expect_allreduce(self, 100, 1);
}

TEST(a_want_of_descriptors_fails_create_and_not_the_process)
{
    int spare = 0;
    for (bool has_created = false; !has_created; spare++) {
        job *j = job_start(&(job_plan){.ranks = 1,
                                       .options = "log=error",
                                       .creates_itself = true,
                                       .run = create_with_few_descriptors,
                                       .arg = &spare});
        has_created = job_get(j, 0, "created");
        job_finish(j);
    }
    expect(spare > 1);
}

/* ---- TCP threads, which a job can do without ---- */

/* Just enough for eight threads. */
#define SPARE_DESCRIPTORS 16

static void expect_send(job_rank *self, int from, size_t count)
{
    trial t = trial_of(
        self->rank, self->size,
        (operation){.kind = DO_SEND, .what = {BELAY_F32, BELAY_SUM, count, 1}, .root = from},
        (placement){0});
    trial_post(&t, self->comm, NULL);
    trial_finish(&t);
    rank_meet(self);
}

static void limit_descriptors(void)
{
    int held[SPARE_DESCRIPTORS];
    for (int i = 0; i < SPARE_DESCRIPTORS; i++)
        expect((held[i] = dup(STDERR_FILENO)) >= 0);
    struct rlimit limit;
    expect(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = (rlim_t)held[SPARE_DESCRIPTORS - 1] + 1;
    expect(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    for (int i = 0; i < SPARE_DESCRIPTORS; i++)
        close(held[i]);
}

static void reach_a_new_peer_after_large_sends(job_rank *self)
{
    expect_send(self, 0, 1);
    if (self->rank == 0)
        limit_descriptors();
    for (int round = 0; round < 20; round++)
        expect_send(self, 0, MiB / 2);
    expect_send(self, 2, 1);
}

TEST(tcp_threads_leave_the_last_descriptors_to_the_links)
{
    job_run(&(job_plan){.hosts = "abc",
                        .options = "tcp_threads=8 rails=lo",
                        .run = reach_a_new_peer_after_large_sends});
}
