/* Rank 0 keeps the root's port for joiners, which must stand in the way of no later create. */
#include "scenarios/regroup.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#define OTHER_SECRET "another job's"
/* Long enough for a rank that has posted its create to reach the root. */
#define JOINING_MS 300

static void run_seats(int seats, void (*run)(job_rank *self), const void *arg)
{
    job_run(&(job_plan){
        .ranks = seats, .options = "log=off", .creates_itself = true, .run = run, .arg = arg});
}

static bool is_root_open(const job_rank *self)
{
    struct sockaddr_in root = {.sin_family = AF_INET,
                               .sin_port = htons((uint16_t)job_root_port(self->job)),
                               .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    expect(fd >= 0);
    bool is_open = connect(fd, (struct sockaddr *)&root, sizeof root) == 0;
    close(fd);
    return is_open;
}

static void outlive_the_first_communicator(job_rank *self)
{
    rank_set(self, "secret", OTHER_SECRET);
    rank_create(self);
    expect_shrink(self);
    belay_comm *shrunk = self->comm;
    belay_config_free(self->config);
    self->config = belay_config_new();
    rank_set(self, "secret", OTHER_SECRET);
    rank_create(self);
    expect(is_root_open(self));
    expect_destroy(shrunk);
    expect(!is_root_open(self));
}

TEST(the_port_lasts_through_a_shrink_but_not_for_an_unrelated_communicator)
{
    run_seats(1, outlive_the_first_communicator, NULL);
}

static void create_with_two_secrets(job_rank *self)
{
    rank_create(self);
    belay_comm *first = self->comm;
    rank_set(self, "secret", OTHER_SECRET);
    if (self->rank == 0)
        job_get(self->job, 1, "waiting");
    belay_token token = rank_begin_create(self);
    if (self->rank == 1)
        expect_pending(token, JOINING_MS);
    job_put(self->job, "waiting", 1);
    expect_ok(token);
    expect_slots(self, "01");

    rank_destroy(self);
    self->comm = first;
    expect_shrink(self);
    expect_slots(self, "01");
}

TEST(the_same_ranks_create_again_on_that_port_with_another_secret)
{
    run_seats(2, create_with_two_secrets, NULL);
}

/* ---- A second job, in seats 1 to 3, while the first keeps the port from seat 0 ---- */

typedef struct succession {
    bool has_other_secret;
    enum {
        FIRST_STAYS,
        FIRST_DESTROYS,
        FIRST_DIES
    } ending;
} succession;

static void keep_the_port(job_rank *self, const succession *plan)
{
    found_job(self, 1);
    job_put(self->job, "founded", 1);
    job_get(self->job, 1, "waiting");
    job_get(self->job, 2, "waiting");
    if (plan->ending == FIRST_DIES)
        job_kill(self->job, 0);
    if (plan->ending == FIRST_STAYS) {
        job_await_exit(self->job, 3);
        expect_slots(self, "0");
    }
}

static void follow_another_job(job_rank *self)
{
    const succession *plan = self->arg;
    int seat = seat_of(self);
    if (seat == 0) {
        keep_the_port(self, plan);
        return;
    }
    self->rank = seat - 1;
    self->size = 3;
    rank_set(self, "rank", (char[]){(char)('0' + self->rank), '\0'});
    rank_set(self, "size", "3");
    if (plan->has_other_secret)
        rank_set(self, "secret", OTHER_SECRET);

    job_get(self->job, 0, "founded");
    if (seat == 3 && plan->ending != FIRST_STAYS)
        job_await_exit(self->job, 0);
    else if (seat == 3)
        job_get(self->job, 2, "waiting");
    belay_token token = rank_begin_create(self);
    if (seat != 3)
        sleep_ms(JOINING_MS);
    job_put(self->job, "waiting", 1);
    expect_ok(token);
    expect_slots(self, "012");
}

TEST(a_job_with_the_same_secret_starts_whatever_becomes_of_the_first)
{
    run_seats(4, follow_another_job, &(succession){.ending = FIRST_STAYS});
    run_seats(4, follow_another_job, &(succession){.ending = FIRST_DESTROYS});
    run_seats(4, follow_another_job, &(succession){.ending = FIRST_DIES});
}

TEST(a_job_with_another_secret_waits_for_the_port)
{
    run_seats(4, follow_another_job, &(succession){true, FIRST_DESTROYS});
    run_seats(4, follow_another_job, &(succession){true, FIRST_DIES});
}

static void wait_in_vain(job_rank *self)
{
    found_job(self, 1);
    rank_meet(self);
    if (seat_of(self) == 1) {
        rank_set(self, "rank", "0");
        rank_set(self, "secret", OTHER_SECRET);
        rank_set(self, "init_timeout", "1500ms");
        expect_ends(rank_begin_create(self), BELAY_ERR_TIMEOUT);
        expect_contains(belay_comm_failure(self->comm)->message, "another secret keeps that port");
    }
    rank_meet(self);
}

TEST(a_job_that_never_gets_the_port_is_told_who_has_it)
{
    run_seats(2, wait_in_vain, NULL);
}
