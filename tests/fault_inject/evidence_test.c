/* Each kind of evidence that the watchdog goes by, with the other kinds taken away. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/process.h"
#include "harness/trial.h"

/* Silence cannot be what names anybody. */
#define PATIENT "peer_timeout=10m log=off"

/* A socket stays open for as long as it is in flight in a message that nobody reads. */
static void keep_open_if_socket(int fd, void *rank)
{
    const int *pair = ((const job_rank *)rank)->arg;
    int type;
    if (fd <= STDERR_FILENO || fd == pair[0] || fd == pair[1] ||
        getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) != 0)
        return;

    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec byte = {"", 1};
    struct msghdr message = {.msg_iov = &byte,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    *CMSG_FIRSTHDR(&message) = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA((struct cmsghdr *)control), &fd, sizeof fd);
    (void)sendmsg(pair[0], &message, MSG_DONTWAIT);
}

static void run_with_a_socket_pair(const char *hosts, void (*run)(job_rank *self))
{
    int pair[2];
    expect(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
    job_run(&(job_plan){.hosts = hosts, .options = PATIENT, .run = run, .arg = pair});

    char byte;
    expect_equal(recv(pair[1], &byte, 1, MSG_DONTWAIT), 1);
    close(pair[0]);
    close(pair[1]);
}

static void die_with_open_sockets(job_rank *self)
{
    rank_meet(self);
    if (self->rank == 1) {
        process_each_descriptor(keep_open_if_socket, self);
        job_kill(self->job, 1);
    }
    expect_contains(expect_failure(self, BELAY_ERR_PEER_DEAD, 1)->message, "died");
}

TEST(the_life_page_tells_of_a_death_while_the_sockets_are_still_open)
{
    run_with_a_socket_pair("aabb", die_with_open_sockets);
}

static void exit_with_open_sockets(job_rank *self)
{
    rank_meet(self);
    if (self->rank == 0) {
        process_each_descriptor(keep_open_if_socket, self);
        exit(0);
    }
    job_await_exit(self->job, 0);
    sleep_ms(150);
    expect_healthy(self);
    rank_meet(self);

    belay_token token = 0;
    belay_barrier(self->comm, NULL, &token);
    expect_ends(token, BELAY_ERR_PEER_DEAD);
    expect_contains(expect_failure(self, BELAY_ERR_PEER_DEAD, 0)->message, "left");
}

TEST(a_goodbye_wins_over_the_life_page_also_where_it_comes_by_gossip)
{
    run_with_a_socket_pair("aaaaaaaaaa", exit_with_open_sockets);
}

static void await_death_of_rank_1(job_rank *self)
{
    job_put(self->job, "idle", true);
    expect_failure(self, BELAY_ERR_PEER_DEAD, 1);
}

/* A process that is killed with unread heartbeats resets its connections. */
TEST(a_reset_and_a_refused_redial_tell_of_a_death)
{
    job *j =
        job_start(&(job_plan){.hosts = "ab", .options = PATIENT, .run = await_death_of_rank_1});
    job_await_all(j, "idle");
    job_stop(j, 1);
    sleep_ms(700);
    job_kill(j, 1);
    job_finish(j);
}

static void vanish_on_failure(job_rank *self)
{
    belay_token token = 0;
    if (self->rank != 3)
        expect_posted(belay_barrier(self->comm, NULL, &token));
    rank_meet(self);
    if (self->rank == 3)
        job_kill(self->job, 3);

    expect_ends(token, BELAY_ERR_PEER_DEAD);
    const belay_failure *failure = belay_comm_failure(self->comm);
    expect_equal(failure->rank, 3);
    expect_contains(failure->message, "died during barrier #0");
    _exit(0);
}

TEST(survivors_that_vanish_without_a_goodbye_are_not_blamed)
{
    job_run(&(job_plan){.ranks = 12, .options = PATIENT, .run = vanish_on_failure});
    job_run(&(job_plan){.hosts = "aabbccddeeff", .options = PATIENT, .run = vanish_on_failure});
}

/* Ranks 0 and 5 of 16 are no founding contacts of each other. */
static void outstay_the_others(job_rank *self)
{
    if (self->rank != 0 && self->rank != 5)
        return;
    for (int rank = 1; rank < self->size; rank++)
        if (rank != 5)
            job_await_exit(self->job, rank);
    sleep_ms(300);
    expect_healthy(self);

    rank_meet(self);
    if (self->rank == 5)
        job_kill(self->job, 5);
    expect_contains(expect_failure(self, BELAY_ERR_PEER_DEAD, 5)->message, "died");
}

TEST(the_last_two_of_sixteen_still_watch_each_other)
{
    job_run(&(job_plan){.ranks = 16, .options = PATIENT, .run = outstay_the_others});
    job_run(
        &(job_plan){.hosts = "aaaabbbbccccdddd", .options = PATIENT, .run = outstay_the_others});
}
