/* A bad argument is refused with a message that names it, and harms nothing. */
#include <pthread.h>
#include <string.h>

#include "harness/trial.h"

static void must_not_run(belay_status status, void *arg)
{
    (void)arg;
    fail("on_done ran, with %s, for a post that was refused", belay_status_name(status));
}

static uint64_t posted(belay_comm *comm)
{
    belay_comm_stats stats = {.size = sizeof stats};
    expect_status(belay_comm_get_stats(comm, &stats), BELAY_OK);
    return stats.posted;
}

/* Only rank 0 misbehaves, so a refusal that took a place in the order would be a mismatch. */
static void misbehave_then_work(job_rank *self)
{
    void (*const *misbehave)(belay_comm *) = self->arg;
    if (self->rank == 0)
        (*misbehave)(self->comm);
    expect_equal(posted(self->comm), 0);
    expect_allreduce(self, 100, 1);
    expect_healthy(self);
}

static void expect_harmless(void (*misbehave)(belay_comm *comm))
{
    job_run(&(job_plan){.ranks = 2, .run = misbehave_then_work, .arg = (const void *)&misbehave});
}

static void refuse_allreduce(belay_comm *comm, const void *send, void *recv, size_t count,
                             belay_dtype dtype, belay_redop op, const char *named)
{
    belay_token token = 0;
    note("expects a refusal that names %s", named);
    expect_refused(belay_allreduce(comm, send, recv, count, dtype, op,
                                   BELAY_OPTS(.on_done = must_not_run), &token),
                   BELAY_ERR_INVALID, named);
    expect(token != 0);
    expect_status(belay_test(token), BELAY_ERR_INVALID);
    expect_status(belay_wait(token, BELAY_FOREVER), BELAY_ERR_INVALID);
}

static void pass_bad_buffers(belay_comm *comm)
{
    int32_t data[16] = {0};
    refuse_allreduce(comm, NULL, data, 4, BELAY_I32, BELAY_SUM, "send");
    refuse_allreduce(comm, data, NULL, 4, BELAY_I32, BELAY_SUM, "recv");
    refuse_allreduce(comm, data, data + 3, 4, BELAY_I32, BELAY_SUM, "overlap");
    refuse_allreduce(comm, data + 3, data, 4, BELAY_I32, BELAY_SUM, "overlap");

    /* Host buffers need no alignment. */
    expect_refused(belay_allreduce(comm, (char *)data + 1, data + 8, 4, BELAY_I32, BELAY_SUM,
                                   BELAY_STREAM(NULL), NULL),
                   BELAY_ERR_INVALID, "send");
    expect_refused(belay_allreduce(comm, data, (char *)data + 34, 4, BELAY_I32, BELAY_SUM,
                                   BELAY_STREAM(NULL), NULL),
                   BELAY_ERR_INVALID, "recv");
}

TEST(null_overlapping_and_misaligned_buffers_are_refused)
{
    expect_harmless(pass_bad_buffers);
}

static void pass_huge_counts(belay_comm *comm)
{
    int64_t data[2] = {0};
    refuse_allreduce(comm, data, data, SIZE_MAX / 8 + 2, BELAY_I64, BELAY_SUM, "count");
    refuse_allreduce(comm, data, data, SIZE_MAX / 4 + 1, BELAY_F32, BELAY_SUM, "count");
    refuse_allreduce(comm, data, data, SIZE_MAX, BELAY_U8, BELAY_SUM, "count");
}

TEST(a_count_whose_bytes_overflow_is_refused)
{
    expect_harmless(pass_huge_counts);
}

static void pass_bad_types(belay_comm *comm)
{
    int64_t data[2] = {0};
    refuse_allreduce(comm, data, data, 1, BELAY_BF16 + 1, BELAY_SUM, "dtype");
    refuse_allreduce(comm, data, data, 1, (belay_dtype)-1, BELAY_SUM, "dtype");
    refuse_allreduce(comm, data, data, 1, BELAY_F32 + 256, BELAY_SUM, "dtype");
    refuse_allreduce(comm, data, data, 1, BELAY_F32, BELAY_AVG + 1, "op");
    refuse_allreduce(comm, data, data, 1, BELAY_F32, (belay_redop)-1, "op");
    expect_refused(belay_allreduce(comm, data, data, 1, BELAY_I32, BELAY_AVG, NULL, NULL),
                   BELAY_ERR_UNSUPPORTED, "i32");
}

TEST(unknown_types_and_operators_are_refused)
{
    expect_harmless(pass_bad_types);
}

static void refuse_opts(belay_comm *comm, const belay_opts *opts, const char *named)
{
    float data = 0;
    belay_token token = 0;
    belay_comm *made = comm;
    note("expects a refusal that names %s", named);
    expect_refused(belay_allreduce(comm, &data, &data, 1, BELAY_F32, BELAY_SUM, opts, NULL),
                   BELAY_ERR_INVALID, named);
    expect_refused(belay_barrier(comm, opts, NULL), BELAY_ERR_INVALID, named);
    expect_refused(belay_comm_abort(comm, NULL, opts, NULL), BELAY_ERR_INVALID, named);
    expect_refused(belay_comm_destroy(comm, opts, NULL), BELAY_ERR_INVALID, named);
    expect_refused(belay_comm_create(NULL, &made, opts, &token), BELAY_ERR_INVALID, named);
    expect(!made);
    expect_status(belay_test(token), BELAY_ERR_INVALID);
}

typedef struct later_opts {
    belay_opts known;
    uint64_t unknown;
} later_opts;

static void pass_bad_opts(belay_comm *comm)
{
    int stream = 0;
    later_opts later = {.known.size = sizeof later, .unknown = 1};
    refuse_opts(comm, &(belay_opts){0}, "size");
    refuse_opts(comm, &(belay_opts){.size = 3}, "size");
    refuse_opts(comm, &(belay_opts){.size = SIZE_MAX}, "size");
    refuse_opts(comm, BELAY_OPTS(.flags = 2), "flags");
    refuse_opts(comm, BELAY_OPTS(.flags = UINT64_C(1) << 63), "flags");
    refuse_opts(comm, BELAY_OPTS(.stream = &stream), "stream");
    refuse_opts(comm, BELAY_OPTS(.timeout_ms = -2), "timeout_ms");
    expect_refused(belay_barrier(comm, &later.known, NULL), BELAY_ERR_UNSUPPORTED, "opts");
    expect_refused(belay_barrier(comm, BELAY_STREAM(NULL), NULL), BELAY_ERR_INVALID, "device");
}

TEST(bad_opts_are_refused_by_every_call)
{
    expect_harmless(pass_bad_opts);
}

static void pass_odd_but_legal_arguments(job_rank *self)
{
    later_opts later = {.known.size = sizeof later};
    expect_barrier(self->comm, &later.known);
    expect_barrier(self->comm, BELAY_OPTS(.timeout_ms = BELAY_FOREVER));
    expect_barrier(self->comm, BELAY_OPTS(.timeout_ms = INT64_MAX));

    int32_t halves[4] = {1, 2};
    belay_token token = 0;
    expect_posted(
        belay_allreduce(self->comm, halves, halves + 2, 2, BELAY_I32, BELAY_SUM, NULL, &token));
    expect_status(belay_wait(token, INT64_MAX), BELAY_OK);
    expect(halves[0] == 1 && halves[1] == 2 && halves[2] == 2 && halves[3] == 4);
}

TEST(larger_opts_huge_timeouts_and_adjacent_buffers_are_legal)
{
    job_run(&(job_plan){.ranks = 2, .run = pass_odd_but_legal_arguments});
}

static void ignore_failure(belay_comm *comm, const belay_failure *failure, void *arg)
{
    (void)comm, (void)failure, (void)arg;
}

static void ignore_rail(belay_comm *comm, const belay_rail_event *event, void *arg)
{
    (void)comm, (void)event, (void)arg;
}

static void refuse_every_use(belay_comm *comm, belay_status status, const char *named)
{
    float data = 0;
    belay_token token = 0;
    belay_rail_stats rail = {.size = sizeof rail};
    expect_refused(belay_allreduce(comm, &data, &data, 1, BELAY_F32, BELAY_SUM, NULL, &token),
                   status, named);
    expect_status(belay_test(token), status);
    expect_refused(belay_barrier(comm, NULL, NULL), status, named);
    expect_refused(belay_comm_destroy(comm, NULL, NULL), status, named);
    expect_refused(belay_comm_abort(comm, NULL, NULL, NULL), status, named);
    expect_refused(belay_comm_fd(comm), status, named);
    expect_refused(belay_comm_on_failure(comm, ignore_failure, NULL), status, named);
    expect_refused(belay_comm_on_rail(comm, ignore_rail, NULL), status, named);
    expect_refused(belay_comm_rail_count(comm, 0), status, named);
    expect_refused(belay_comm_rail_stats(comm, 0, 0, &rail), status, named);
    expect(!belay_comm_failure(comm));
}

static void pass_nulls(belay_comm *comm)
{
    refuse_every_use(NULL, BELAY_ERR_INVALID, "comm");
    expect_equal(belay_comm_rank(NULL), BELAY_ERR_INVALID);
    expect_equal(belay_comm_size(NULL), BELAY_ERR_INVALID);
    expect_refused(belay_comm_create(NULL, NULL, NULL, NULL), BELAY_ERR_INVALID, "comm");
    expect_refused(belay_comm_on_failure(comm, NULL, NULL), BELAY_ERR_INVALID, "fn");
    expect_refused(belay_comm_on_rail(comm, NULL, NULL), BELAY_ERR_INVALID, "fn");
    expect_refused(
        belay_comm_get_stats(NULL, &(belay_comm_stats){.size = sizeof(belay_comm_stats)}),
        BELAY_ERR_INVALID, "comm");
    expect_refused(belay_comm_get_stats(comm, NULL), BELAY_ERR_INVALID, "stats");
    expect_refused(belay_comm_rail_stats(comm, 1, 0, NULL), BELAY_ERR_INVALID, "stats");
}

TEST(nulls_are_refused)
{
    expect_harmless(pass_nulls);
}

static void ask_for_what_is_not_there(belay_comm *comm)
{
    belay_rail_stats rail = {.size = sizeof rail};
    expect_refused(belay_comm_rail_count(comm, -1), BELAY_ERR_INVALID, "peer");
    expect_refused(belay_comm_rail_count(comm, 2), BELAY_ERR_INVALID, "peer");
    expect_refused(belay_comm_rail_stats(comm, 2, 0, &rail), BELAY_ERR_INVALID, "peer");
    expect_refused(belay_comm_rail_stats(comm, 1, -1, &rail), BELAY_ERR_INVALID, "rail");
    expect_refused(belay_comm_rail_stats(comm, 1, 1, &rail), BELAY_ERR_INVALID, "rail");
    expect_refused(belay_comm_rail_stats(comm, 1, 0, &(belay_rail_stats){0}), BELAY_ERR_INVALID,
                   "size");
    expect_refused(belay_comm_get_stats(comm, &(belay_comm_stats){0}), BELAY_ERR_INVALID, "size");
}

TEST(stats_of_no_peer_no_rail_or_no_size_are_refused)
{
    expect_harmless(ask_for_what_is_not_there);
}

static void use_after_destroy(job_rank *self)
{
    belay_comm *stale = self->comm;
    belay_token token = 0;
    expect_posted(belay_barrier(stale, NULL, &token));
    rank_renew(self);

    refuse_every_use(stale, BELAY_ERR_STALE, "destroyed");
    expect_status(belay_test(token), BELAY_OK);
    expect_equal(belay_comm_rank(stale), self->rank);
    expect_equal(belay_comm_size(stale), self->size);
    expect_allreduce(self, 100, 1);
}

TEST(a_destroyed_handle_is_stale_and_reaches_no_newer_communicator)
{
    job_run(&(job_plan){.ranks = 2, .run = use_after_destroy});
}

static void post_before_create_has_ended(job_rank *self)
{
    if (self->rank == 1)
        job_get(self->job, 0, "refused");
    belay_token create = rank_begin_create(self);
    if (self->rank == 0) {
        expect_refused(belay_barrier(self->comm, NULL, NULL), BELAY_ERR_INVALID, "create");
        job_put(self->job, "refused", true);
    }
    expect_ok(create);
    expect_allreduce(self, 100, 1);
}

TEST(a_post_before_create_has_ended_is_refused)
{
    job_run(&(job_plan){.ranks = 2, .creates_itself = true, .run = post_before_create_has_ended});
}

static void *be_refused_too(void *unused)
{
    expect_equal(strlen(belay_last_error()), 0);
    expect_refused(belay_test(0), BELAY_ERR_STALE, "token");
    return unused;
}

TEST(each_thread_has_its_own_last_error)
{
    expect_refused(belay_barrier(NULL, NULL, NULL), BELAY_ERR_INVALID, "comm");
    pthread_t other;
    expect(pthread_create(&other, NULL, be_refused_too, NULL) == 0);
    expect(pthread_join(other, NULL) == 0);
    expect_contains(belay_last_error(), "comm");
}
