/* Whatever else connects to a job's listeners is dropped and counted, and the job goes on. */
#include <netinet/in.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/process.h"
#include "harness/trial.h"

#define LISTENERS_MAX 8

typedef struct listeners {
    struct sockaddr_storage addresses[LISTENERS_MAX];
    socklen_t lengths[LISTENERS_MAX];
    int count;
} listeners;

static void add_if_listening(int fd, void *arg)
{
    listeners *found = arg;
    int listens = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) != 0 ||
        !listens)
        return;

    expect(found->count < LISTENERS_MAX);
    struct sockaddr_storage *address = &found->addresses[found->count];
    socklen_t *length = &found->lengths[found->count++];
    *length = sizeof *address;
    expect(getsockname(fd, (struct sockaddr *)address, length) == 0);
    if (address->ss_family != AF_UNIX) {
        /* The port has the same place in both families. */
        struct sockaddr_in *loopback = (struct sockaddr_in *)address;
        *loopback =
            (struct sockaddr_in){AF_INET, loopback->sin_port, {htonl(INADDR_LOOPBACK)}, {0}};
        *length = sizeof *loopback;
    }
}

/* This process's own. */
static listeners find_listeners(void)
{
    listeners found = {0};
    process_each_descriptor(add_if_listening, &found);
    return found;
}

static int call(const listeners *found, int which, const char *words, size_t length)
{
    int fd = socket(found->addresses[which].ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    expect(fd >= 0);
    expect(connect(fd, (const struct sockaddr *)&found->addresses[which], found->lengths[which]) ==
           0);
    expect_equal(send(fd, words, length, MSG_NOSIGNAL), length);
    return fd;
}

static void expect_hung_up_on(int fd)
{
    char challenge[256];
    do
        expect_equal(poll(&(struct pollfd){fd, POLLIN, 0}, 1, PATIENCE_MS), 1);
    while (read(fd, challenge, sizeof challenge) > 0);
    close(fd);
}

static uint64_t strangers(const job_rank *self)
{
    belay_comm_stats stats = {.size = sizeof stats};
    expect_status(belay_comm_get_stats(self->comm, &stats), BELAY_OK);
    return stats.strangers;
}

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
