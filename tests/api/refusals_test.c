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
    refuse_allreduce(comm, data, data, 1, BELAY_F8E5M2 + 1, BELAY_SUM, "dtype");
    refuse_allreduce(comm, data, data, 1, (belay_dtype)-1, BELAY_SUM, "dtype");
    refuse_allreduce(comm, data, data, 1, BELAY_F32 + 256, BELAY_SUM, "dtype");
    refuse_allreduce(comm, data, data, 1, BELAY_F32, BELAY_PREMUL_SUM + 1, "op");
    refuse_allreduce(comm, data, data, 1, BELAY_F32, (belay_redop)-1, "op");
}

TEST(unknown_types_and_operators_are_refused)
{
    expect_harmless(pass_bad_types);
}

#define expect_invalid(call, named) expect_refused(call, BELAY_ERR_INVALID, named)

static void pass_bad_ranks(belay_comm *comm)
{
    static const int bad[] = {-1, 2, 65536, INT32_MIN};
    float a[2] = {0};
    float b[2] = {0};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        expect_invalid(belay_reduce(comm, a, b, 1, BELAY_F32, BELAY_SUM, bad[i], NULL, NULL),
                       "root");
        expect_invalid(belay_gather(comm, a, b, 1, BELAY_F32, bad[i], NULL, NULL), "root");
        expect_invalid(belay_scatter(comm, a, b, 1, BELAY_F32, bad[i], NULL, NULL), "root");
        expect_invalid(belay_broadcast(comm, a, b, 0, BELAY_F32, bad[i], NULL, NULL), "root");
        expect_invalid(belay_send(comm, a, 1, BELAY_F32, bad[i], NULL, NULL), "peer");
        expect_invalid(belay_recv(comm, a, 0, BELAY_F32, bad[i], NULL, NULL), "peer");
    }
}

TEST(a_bad_root_or_peer_is_refused)
{
    expect_harmless(pass_bad_ranks);
}

/* At rank 0 of 2, with segments of 4. */
static void pass_misplaced_segments(belay_comm *comm)
{
    int32_t d[16] = {0};
    expect_invalid(belay_allgather(comm, d + 4, d, 4, BELAY_I32, NULL, NULL), "segment of recv");
    expect_invalid(belay_allgather(comm, d + 7, d, 4, BELAY_I32, NULL, NULL), "overlap");
    expect_invalid(belay_gather(comm, d + 4, d, 4, BELAY_I32, 0, NULL, NULL), "overlap");
    expect_invalid(belay_scatter(comm, d, d + 4, 4, BELAY_I32, 0, NULL, NULL), "segment of send");
    expect_invalid(belay_reduce_scatter(comm, d, d + 7, 4, BELAY_I32, BELAY_SUM, NULL, NULL),
                   "overlap");
    expect_invalid(belay_reduce(comm, d, d + 1, 4, BELAY_I32, BELAY_SUM, 0, NULL, NULL), "overlap");
    expect_invalid(belay_broadcast(comm, d + 3, d, 4, BELAY_I32, 0, NULL, NULL), "overlap");
    expect_invalid(belay_alltoall(comm, d, d + 7, 4, BELAY_I32, NULL, NULL), "overlap");

    expect_invalid(belay_gather(comm, d, NULL, 4, BELAY_I32, 0, NULL, NULL), "recv is NULL");
    expect_invalid(belay_scatter(comm, NULL, d, 4, BELAY_I32, 0, NULL, NULL), "send is NULL");
    expect_invalid(belay_broadcast(comm, d, NULL, 4, BELAY_I32, 1, NULL, NULL), "recv is NULL");
    expect_invalid(belay_send(comm, NULL, 4, BELAY_I32, 1, NULL, NULL), "buffer is NULL");
    expect_invalid(belay_recv(comm, NULL, 4, BELAY_I32, 1, NULL, NULL), "buffer is NULL");

    size_t fits_once = PTRDIFF_MAX / 4;
    expect_invalid(belay_allgather(comm, d, d, fits_once, BELAY_I32, NULL, NULL),
                   "2 ranks overflow");
    expect_invalid(belay_gather(comm, d, NULL, fits_once, BELAY_I32, 1, NULL, NULL), "count");
    expect_invalid(belay_alltoall(comm, d, d, fits_once, BELAY_I32, NULL, NULL), "count");
    expect_invalid(belay_send(comm, d, SIZE_MAX / 4 + 1, BELAY_I32, 1, NULL, NULL), "count");
}

TEST(segments_that_are_missing_too_large_or_not_in_place_are_refused)
{
    expect_harmless(pass_misplaced_segments);
}

#define PAIR(a, b) ((const size_t[]){a, b})

static void pass_bad_arrays(belay_comm *comm)
{
    static const size_t twos[] = {2, 2};
    static const size_t packed[] = {0, 2};
    const struct {
        const size_t *arrays[4];
        int recv_at;
        const char *named;
    } cases[] = {
        {{NULL, packed, twos, packed}, 8, "send_counts is NULL"},
        {{twos, NULL, twos, packed}, 8, "send_offsets is NULL"},
        {{twos, packed, NULL, packed}, 8, "recv_counts is NULL"},
        {{twos, packed, twos, NULL}, 8, "recv_offsets is NULL"},
        {{PAIR(2, SIZE_MAX / 4 + 1), packed, twos, packed}, 8, "send_counts[1]"},
        {{twos, packed, twos, PAIR(0, SIZE_MAX - 1)}, 8, "recv_offsets[1]"},
        {{twos, packed, PAIR(1, 2), packed}, 8, "recv_counts[0] is 1"},
        {{twos, packed, twos, PAIR(1, 0)}, 8, "ranks 0 and 1 overlap"},
        {{twos, packed, twos, packed}, 3, "for rank 1 and recv's from rank 0 overlap"},
        {{twos, packed, twos, PAIR(2, 0)}, 0, "overlap"},
        {{twos, packed, PAIR(2, 3), packed}, 0, "overlap"},
    };
    int32_t data[16] = {0};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const size_t *const *of = cases[i].arrays;
        note("case %zu", i);
        expect_invalid(belay_alltoallv(comm, data, of[0], of[1], data + cases[i].recv_at, of[2],
                                       of[3], BELAY_I32, NULL, NULL),
                       cases[i].named);
    }
    expect_invalid(
        belay_alltoallv(comm, NULL, twos, packed, data, twos, packed, BELAY_I32, NULL, NULL),
        "send is NULL");
}

TEST(bad_arrays_of_an_alltoallv_are_refused)
{
    expect_harmless(pass_bad_arrays);
}

static void use_what_only_looks_like_overlap(job_rank *self)
{
    int32_t own = 10 * self->rank;
    int32_t woven[5] = {-1, own, -1, own + 1, -1};
    belay_token token = 0;
    expect_posted(belay_alltoallv(self->comm, woven, PAIR(1, 1), PAIR(1, 3), woven, PAIR(1, 1),
                                  PAIR(4, 2), BELAY_I32, NULL, &token));
    expect_ok(token);
    expect_equal(woven[4], self->rank);
    expect_equal(woven[2], 10 + self->rank);
    expect(woven[0] == -1 && woven[1] == own && woven[3] == own + 1);

    /* Only the root uses recv. */
    int32_t data[4] = {own, own};
    expect_posted(belay_reduce(self->comm, data, data + (self->rank == 0 ? 2 : 1), 2, BELAY_I32,
                               BELAY_SUM, 0, NULL, &token));
    expect_ok(token);
    expect_equal(data[2], self->rank == 0 ? 10 : 0);

    expect_posted(belay_alltoallv(self->comm, NULL, PAIR(0, 0), PAIR(SIZE_MAX, 0), NULL, PAIR(0, 0),
                                  PAIR(0, SIZE_MAX), BELAY_I32, NULL, &token));
    expect_ok(token);
}

TEST(interleaved_unused_and_empty_segments_are_legal)
{
    job_run(&(job_plan){.ranks = 2, .run = use_what_only_looks_like_overlap});
}

static void refuse_scalar(belay_comm *comm, belay_redop op, uint64_t flags, const void *scalar,
                          const char *named)
{
    float data = 0;
    expect_invalid(belay_allreduce(comm, &data, &data, 1, BELAY_F32, op,
                                   BELAY_OPTS(.flags = flags, .scalar = scalar), NULL),
                   named);
}

static void pass_bad_scalars(belay_comm *comm)
{
    float half[2] = {0.5F};
    uint64_t on_device = BELAY_ON_STREAM | BELAY_SCALAR_ON_DEVICE;
    refuse_scalar(comm, BELAY_PREMUL_SUM, 0, NULL, "opts.scalar is NULL");
    refuse_scalar(comm, BELAY_SUM, 0, half, "opts.scalar is set");
    refuse_scalar(comm, BELAY_SUM, on_device, NULL, "BELAY_SCALAR_ON_DEVICE is set");
    refuse_scalar(comm, BELAY_PREMUL_SUM, BELAY_SCALAR_ON_DEVICE, half, "needs BELAY_ON_STREAM");
    refuse_scalar(comm, BELAY_PREMUL_SUM, on_device, (char *)half + 1, "aligned");
}

TEST(a_scalar_that_is_missing_or_out_of_place_is_refused)
{
    expect_harmless(pass_bad_scalars);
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
    refuse_opts(comm, BELAY_OPTS(.scalar = &stream), "scalar");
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
