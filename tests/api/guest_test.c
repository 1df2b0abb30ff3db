/* Belay is a guest in the process: forks, exits, signals, cancelled threads, output and CPU. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/process.h"
#include "harness/trial.h"

#ifdef __SANITIZE_THREAD__
#define CAN_START_THREADS_AFTER_FORK false
#else
#define CAN_START_THREADS_AFTER_FORK true
#endif

static void run_on_shm_and_tcp(void (*run)(job_rank *self))
{
    job_run(&(job_plan){.hosts = "aa", .run = run});
    job_run(&(job_plan){.hosts = "ab", .run = run});
}

/* ---- Fork and exit ---- */

static void expect_child_succeeds(pid_t child)
{
    int status = 0;
    expect(child > 0 && waitpid(child, &status, 0) == child);
    expect_equal(status, 0);
}

/* libevent does not say which descriptors are its own, so a child keeps them until it execs: an
 * epoll set, a timer and a pipe for each loop. None of them leads to a peer. */
static void count_unless_libevents(int fd, void *count)
{
    char path[32];
    char target[64] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    expect(readlink(path, target, sizeof target - 1) > 0);
    *(int *)count +=
        !strstr(target, "[eventpoll]") && !strstr(target, "[timerfd]") && !strstr(target, "pipe:");
}

static int descriptors_that_matter(void)
{
    int count = 0;
    process_each_descriptor(count_unless_libevents, &count);
    return count;
}

static void be_a_forked_child(job_rank *self, belay_token pending, int descriptors_before)
{
    expect_equal(descriptors_that_matter(), descriptors_before);
    expect_status(belay_test(pending), BELAY_ERR_STALE);
    expect_status(belay_barrier(self->comm, NULL, NULL), BELAY_ERR_STALE);
    expect_status(belay_comm_abort(self->comm, NULL, NULL, NULL), BELAY_ERR_STALE);
    expect_status(belay_comm_destroy(self->comm, NULL, NULL), BELAY_ERR_STALE);
    expect_status(belay_comm_fd(self->comm), BELAY_ERR_STALE);
    if (CAN_START_THREADS_AFTER_FORK) {
        self->rank = 0;
        self->size = 1;
        rank_set(self, "rank", "0");
        rank_set(self, "size", "1");
        rank_create(self);
        expect_allreduce(self, 100, 1);
    }
    /* Not _exit: the library's destructor must not say goodbye in the parent's name. */
    exit(0);
}

static void fork_with_work_pending(job_rank *self)
{
    int descriptors_before = descriptors_that_matter();
    rank_renew(self);
    expect_allreduce(self, 100000, 1);
    expect(belay_comm_fd(self->comm) >= 0);

    trial t = trial_sum(self, 100000, 2);
    if (self->rank == 1)
        job_get(self->job, 0, "forked");
    expect_posted(trial_post(&t, self->comm, NULL));
    if (self->rank == 0) {
        pid_t child = fork_at_rest();
        if (child == 0)
            be_a_forked_child(self, t.token, descriptors_before);
        expect_child_succeeds(child);
        job_put(self->job, "forked", true);
    }
    trial_finish(&t);
    expect_allreduce(self, 100, 3);
    expect_healthy(self);
}

TEST(a_forked_child_holds_no_connection_and_harms_nothing)
{
    job_run(&(job_plan){.hosts = "aa", .creates_itself = true, .run = fork_with_work_pending});
    job_run(&(job_plan){.hosts = "ab", .creates_itself = true, .run = fork_with_work_pending});
}

static void count_inheritable(int fd, void *count)
{
    *(int *)count += fcntl(fd, F_GETFD) == 0;
}

static void look_for_inheritable_descriptors(job_rank *self)
{
    int before = 0;
    int after = 0;
    process_each_descriptor(count_inheritable, &before);
    rank_renew(self);
    expect_allreduce(self, 100000, 1);
    process_each_descriptor(count_inheritable, &after);
    expect_equal(after, before);
}

TEST(no_descriptor_survives_an_exec)
{
    job_run(&(job_plan){
        .hosts = "aab", .creates_itself = true, .run = look_for_inheritable_descriptors});
}

static void exit_after_the_last_collective(job_rank *self)
{
    expect_allreduce(self, 300000, 1);
    if (self->rank == 1)
        exit(0);

    job_await_exit(self->job, 1);
    sleep_ms(100);
    expect_healthy(self);
    belay_token token = 0;
    belay_barrier(self->comm, NULL, &token);
    expect_ends(token, BELAY_ERR_PEER_DEAD);
    expect_contains(expect_failure(self, BELAY_ERR_PEER_DEAD, 1)->message, "left");
}

TEST(an_exit_without_destroy_is_a_goodbye)
{
    run_on_shm_and_tcp(exit_after_the_last_collective);
}

static void must_not_run(belay_status status, void *arg)
{
    (void)arg;
    fail("on_done ran with %s after the exit handlers", belay_status_name(status));
}

static void exit_with_work_posted(job_rank *self)
{
    if (self->rank == 1) {
        expect_posted(belay_barrier(
            self->comm, BELAY_OPTS(.timeout_ms = BELAY_FOREVER, .on_done = must_not_run), NULL));
        job_put(self->job, "exits at", (uint64_t)now_ms());
        exit(0);
    }
    job_await_exit(self->job, 1);
    expect_took((int64_t)job_get(self->job, 1, "exits at"), 0);
}

TEST(an_exit_neither_waits_for_posted_work_nor_calls_back)
{
    run_on_shm_and_tcp(exit_with_work_posted);
}

/* TSan refuses what an exit does inside a handler. */
#ifndef __SANITIZE_THREAD__
static void exit_at_once(int number)
{
    (void)number;
    exit(0); /* NOLINT(bugprone-signal-handler,cert-sig30-c): many applications do */
}

/* The copy from this buffer faults while the caller holds the engine lock. */
static void exit_in_the_middle_of_a_pass(job_rank *self)
{
    char received[64];
    void *unreadable = mmap(NULL, sizeof received, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(unreadable != MAP_FAILED && signal(SIGSEGV, exit_at_once) != SIG_ERR);
    belay_allgather(self->comm, unreadable, received, sizeof received, BELAY_U8, NULL, NULL);
    fail("the post did not read its buffer");
}

TEST_WITHIN(an_exit_from_a_signal_handler_does_not_hang, 20)
{
    job_run(&(job_plan){.ranks = 1, .run = exit_in_the_middle_of_a_pass});
}
#endif

/* ---- Threads and signals ---- */

#ifdef __SANITIZE_ADDRESS__
/* A cancelled thread's frames stay poisoned, and ASan trips over them itself as it takes down the
 * thread's signal stack. */
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "use_sigaltstack=0";
}
#endif

static void *wait_for_ever(void *token)
{
    belay_wait(*(belay_token *)token, BELAY_FOREVER);
    return NULL;
}

static void *post_and_test_with_a_cancel_pending(void *arg)
{
    job_rank *self = arg;
    belay_token token = 0;
    expect(pthread_cancel(pthread_self()) == 0);
    belay_barrier(self->comm, NULL, &token);
    belay_test(token);
    belay_comm_fd(self->comm);
    belay_comm_get_stats(self->comm, &(belay_comm_stats){.size = sizeof(belay_comm_stats)});
    pthread_testcancel();
    return NULL;
}

static void *abort_with_a_cancel_pending(void *arg)
{
    job_rank *self = arg;
    expect(pthread_cancel(pthread_self()) == 0);
    belay_comm_abort(self->comm, NULL, NULL, NULL);
    pthread_testcancel();
    return NULL;
}

static void expect_cancelled(void *(*run)(void *), void *arg, int64_t cancel_after_ms)
{
    pthread_t thread;
    void *result = NULL;
    expect(pthread_create(&thread, NULL, run, arg) == 0);
    if (cancel_after_ms >= 0) {
        sleep_ms(cancel_after_ms);
        expect(pthread_cancel(thread) == 0);
    }
    expect(pthread_join(thread, &result) == 0);
    expect(result == PTHREAD_CANCELED);
}

static void cancel_threads_inside_the_library(job_rank *self)
{
    belay_token token = 0;
    if (self->rank == 0) {
        expect_posted(belay_barrier(self->comm, NULL, &token));
        for (int ms = 0; ms < 10; ms++)
            expect_cancelled(wait_for_ever, &token, ms);
    }
    rank_meet(self);
    if (self->rank == 1)
        expect_posted(belay_barrier(self->comm, NULL, &token));
    expect_ok(token);

    for (int i = 0; i < 10; i++)
        expect_cancelled(post_and_test_with_a_cancel_pending, self, -1);
    expect_allreduce(self, 100000, 1);
    rank_meet(self);
    expect_cancelled(abort_with_a_cancel_pending, self, -1);
    expect_failure(self, BELAY_ERR_ABORTED, ANY_RANK);
}

TEST(a_cancelled_thread_leaves_no_lock_held)
{
    run_on_shm_and_tcp(cancel_threads_inside_the_library);
}

static void leave_signals_to_the_application(job_rank *self)
{
    struct sigaction before[SIGSYS + 1] = {0};
    for (int number = 1; number <= SIGSYS; number++)
        expect(sigaction(number, NULL, &before[number]) == 0);
    rank_renew(self);
    expect_allreduce(self, 1000, 1);
    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction now;
        expect(sigaction(number, NULL, &now) == 0);
        expect(now.sa_handler == before[number].sa_handler);
    }

    /* It would end the process, if any other thread took it. */
    sigset_t terminate;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    expect(pthread_sigmask(SIG_BLOCK, &terminate, NULL) == 0);
    expect(kill(getpid(), SIGTERM) == 0);
    expect_allreduce(self, 1000, 2);
    expect_equal(sigtimedwait(&terminate, NULL, &(struct timespec){1, 0}), SIGTERM);
}

TEST(no_signal_is_handled_or_taken)
{
    job_run(&(job_plan){
        .hosts = "aab", .creates_itself = true, .run = leave_signals_to_the_application});
}

/* Rank 0 logs to a pipe that nobody reads, and both write to a peer that is dead. */
static void be_talkative_while_a_peer_dies(job_rank *self)
{
    int output = memfd_create("stdout", MFD_CLOEXEC);
    int errors = dup(STDERR_FILENO);
    int log[2];
    expect(output >= 0 && errors >= 0 && dup2(output, STDOUT_FILENO) >= 0 && pipe(log) == 0);
    expect(signal(SIGPIPE, SIG_DFL) != SIG_ERR && close(log[0]) == 0);
    expect(dup2(self->rank ? memfd_create("log", 0) : log[1], STDERR_FILENO) >= 0);

    rank_renew(self);
    expect_allreduce(self, 1000, 1);
    trial t = trial_sum(self, 2 * MiB, 2);
    rank_meet(self);
    if (self->rank == 2)
        job_kill(self->job, 2);
    trial_post(&t, self->comm, NULL);
    while (belay_test(t.token) == BELAY_IN_PROGRESS)
        sched_yield();
    expect_abort(self->comm);
    rank_destroy(self);

    expect(dup2(errors, STDERR_FILENO) >= 0 && fflush(stdout) == 0);
    expect_equal(lseek(output, 0, SEEK_END), 0);
    trial_free(&t);
}

TEST(nothing_goes_to_stdout_and_no_sigpipe_is_raised)
{
    job_run(&(job_plan){.hosts = "abc",
                        .options = "log=debug",
                        .creates_itself = true,
                        .run = be_talkative_while_a_peer_dies});
}

static void *flush_every_stream(void *arg)
{
    (void)arg;
    fflush(NULL);
    return NULL;
}

static void fail_while_stdio_is_stuck(job_rank *self)
{
    pthread_t flusher;
    belay_token token = 0;
    flockfile(stdout);
    expect(pthread_create(&flusher, NULL, flush_every_stream, NULL) == 0);
    belay_recv(self->comm, NULL, 0, BELAY_U8, 0, BELAY_OPTS(.timeout_ms = 100), &token);
    belay_wait(token, PATIENCE_MS);
    belay_comm_abort(self->comm, NULL, NULL, &token);
    belay_status aborted = belay_wait(token, PATIENCE_MS);
    funlockfile(stdout);
    expect(pthread_join(flusher, NULL) == 0);
    expect_status(aborted, BELAY_OK);
    expect_failure(self, BELAY_ERR_TIMEOUT, ANY_RANK);
}

TEST(the_log_does_not_wait_for_the_applications_streams)
{
    job_run(&(job_plan){.ranks = 1, .run = fail_while_stdio_is_stuck});
}

/* ---- CPU ---- */

static void pin_to_one_core(void)
{
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    expect(sched_setaffinity(0, sizeof cores, &cores) == 0);
}

static void idle_with_sixteen_communicators(job_rank *self)
{
    enum {
        COMMS = 16,
        IDLE_MS = 1500
    };
    belay_comm *comms[COMMS];
    belay_token tokens[COMMS];
    for (int i = 0; i < COMMS; i++) {
        expect_posted(belay_comm_create(self->config, &comms[i], NULL, &tokens[i]));
        expect_ok(tokens[i]);
        expect_barrier(comms[i], NULL);
    }
    bool is_late = self->rank == 1;
    for (int i = 0; i < COMMS / 2 && !is_late; i++)
        expect_posted(belay_barrier(comms[i], NULL, &tokens[i]));
    rank_meet(self);

    int64_t cpu_before = process_cpu_ms();
    if (is_late)
        sleep_ms(IDLE_MS);
    else
        expect_pending(tokens[0], IDLE_MS);
    int64_t used = process_cpu_ms() - cpu_before;
    note("used %d ms of CPU in %d ms", (int)used, IDLE_MS);
    expect(used < IDLE_MS / 10);

    rank_meet(self);
    for (int i = 0; i < COMMS / 2 && is_late; i++)
        expect_posted(belay_barrier(comms[i], NULL, &tokens[i]));
    for (int i = 0; i < COMMS; i++) {
        expect_ok(tokens[i]);
        expect_barrier(comms[i], NULL);
        expect_destroy(comms[i]);
    }
}

TEST(sixteen_idle_or_waiting_communicators_on_one_core_cost_little_and_blame_nobody)
{
    pin_to_one_core();
    job_run(&(job_plan){.hosts = "aab",
                        .options = "peer_timeout=1s",
                        .creates_itself = true,
                        .run = idle_with_sixteen_communicators});
}
