/* A send or receive that finds no match names the rank at the other end. */
#include <stdlib.h>

#include "harness/trial.h"

/* More than any link buffers. */
#define LARGE (64 * MiB)

static belay_token post_byte(job_rank *self, bool is_send, char *byte, int peer)
{
    belay_token token = 0;
    if (is_send)
        expect_posted(belay_send(self->comm, byte, 1, BELAY_U8, peer, NULL, &token));
    else
        expect_posted(belay_recv(self->comm, byte, 1, BELAY_U8, peer, NULL, &token));
    return token;
}

static void expect_timeout(job_rank *self, const char *operation, int blamed, const char *reason)
{
    const belay_failure *failure = expect_failure(self, BELAY_ERR_TIMEOUT, ANY_RANK);
    expect_contains(failure->message, operation);
    expect_equal(failure->rank, blamed);
    expect_contains(failure->message, reason);
}

static void receive_one_too_many(job_rank *self)
{
    char byte = 1;
    if (self->rank == 0 || self->rank == 3)
        expect_ok(post_byte(self, self->rank == 3, &byte, 3 - self->rank));
    rank_meet(self);
    if (self->rank == 0) {
        belay_token token = 0;
        expect_posted(
            belay_recv(self->comm, &byte, 1, BELAY_U8, 3, BELAY_OPTS(.timeout_ms = 100), &token));
        expect_ends(token, BELAY_ERR_TIMEOUT);
    }
    expect_timeout(self, "receive #1 from rank 3", 3, "has not posted the send that matches it");
}

/* Of six ranks, 0 and 3 have no control connection. */
TEST(a_late_receive_names_the_rank_that_has_not_sent)
{
    job_run(&(job_plan){.hosts = "aaabbb", .run = receive_one_too_many});
}

static void send_to_nobody(job_rank *self)
{
    if (self->rank == 0) {
        char *data = calloc(1, LARGE);
        belay_token token = 0;
        expect_posted(belay_send(self->comm, data, LARGE, BELAY_U8, 1,
                                 BELAY_OPTS(.timeout_ms = 100), &token));
        expect_ends(token, BELAY_ERR_TIMEOUT);
        free(data);
    }
    expect_timeout(self, "send #0 to rank 1", 1, "has not posted the receive that matches it");
}

TEST(a_late_send_names_the_rank_that_does_not_receive)
{
    job_run(&(job_plan){.ranks = 2, .run = send_to_nobody});
}

static void stall_beside_collectives(job_rank *self)
{
    char byte = 1;
    belay_token token = self->rank == 0 ? post_byte(self, false, &byte, 1) : 0;
    expect_allreduce(self, 100, 1);
    if (self->rank == 0) {
        expect_pending(token, 300);
        job_put(self->job, "stalled", true);
    } else {
        job_get(self->job, 0, "stalled");
        token = post_byte(self, true, &byte, 0);
    }
    expect_ok(token);
    expect_healthy(self);
}

TEST(a_stalled_receive_is_not_compared_with_the_collective_of_its_number)
{
    job_run(&(job_plan){.ranks = 2, .run = stall_beside_collectives});
}

static void await_departure(job_rank *self)
{
    if (self->rank == 1) {
        rank_destroy(self);
        job_put(self->job, "left", true);
    }
    job_get(self->job, 1, "left");
}

static void receive_from_the_departed(job_rank *self)
{
    char byte = (char)(self->rank == 1 ? 7 : 0);
    if (self->rank == 1)
        expect_ok(post_byte(self, true, &byte, 0));
    await_departure(self);
    if (self->rank == 1)
        return;

    if (self->rank == 0) {
        char never = 0;
        belay_token sent = post_byte(self, false, &byte, 1);
        belay_token unsent = post_byte(self, false, &never, 1);
        expect_ok(sent);
        expect_equal(byte, 7);
        expect_ends(unsent, BELAY_ERR_PEER_DEAD);
    }
    expect_contains(expect_failure(self, BELAY_ERR_PEER_DEAD, 1)->message,
                    "left before receive #1 from rank 1 at rank 0");
}

static void send_to_the_departed(job_rank *self)
{
    char *data = calloc(1, LARGE);
    belay_token token = 0;
    if (self->rank == 0)
        expect_posted(belay_send(self->comm, data, LARGE, BELAY_U8, 1, NULL, &token));
    rank_meet(self);
    await_departure(self);
    if (self->rank == 0) {
        expect_ends(token, BELAY_ERR_PEER_DEAD);
        expect_contains(expect_failure(self, BELAY_ERR_PEER_DEAD, 1)->message,
                        "left before send #0");
    }
    free(data);
}

/* With a peer_timeout beyond the test's patience, only the goodbye can end the token. */
static void on_each_transport(void (*run)(job_rank *self))
{
    job_run(&(job_plan){.hosts = "aaa", .options = "peer_timeout=100s", .run = run});
    job_run(&(job_plan){.hosts = "abc", .options = "peer_timeout=100s", .run = run});
}

TEST(after_a_goodbye_what_was_sent_arrives_and_the_next_receive_fails)
{
    on_each_transport(receive_from_the_departed);
}

TEST(a_send_that_a_departed_rank_can_never_take_fails)
{
    on_each_transport(send_to_the_departed);
}
