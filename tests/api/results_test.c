/* Healthy collectives on host buffers. */
#include "scenarios/results.h"

static void run_on_shm_tcp_and_both(void (*run)(job_rank *self))
{
    job_run(&(job_plan){.hosts = "aa", .run = run});
    job_run(&(job_plan){.hosts = "ab", .run = run});
    job_run(&(job_plan){.hosts = "aba", .run = run});
}

static void try_every_type_and_operator(job_rank *self)
{
    every_type_and_operator_is_exact(self, 1031);
    if (self->size == 3)
        every_type_and_operator_is_exact(self, 40009);
}

TEST(every_type_and_operator_matches_the_reference)
{
    job_run(&(job_plan){.ranks = 1, .run = try_every_type_and_operator});
    run_on_shm_tcp_and_both(try_every_type_and_operator);
    job_run(&(job_plan){.hosts = "aaaaaaaa", .run = try_every_type_and_operator});
    job_run(&(job_plan){.hosts = "abcde", .run = try_every_type_and_operator});
}

static void try_every_operation(job_rank *self)
{
    every_operation_is_exact(self, 0);
    every_operation_is_exact(self, 100);
    every_operation_is_exact(self, 600 * KiB / (size_t)self->size);
}

TEST(every_operation_matches_the_reference_in_place_and_out_of_place)
{
    job_run(&(job_plan){.ranks = 1, .run = try_every_operation});
    run_on_shm_tcp_and_both(try_every_operation);
    job_run(&(job_plan){.hosts = "abababa", .run = try_every_operation});
}

TEST(nans_infinities_and_zeros_follow_one_rule_whatever_the_rank)
{
    run_on_shm_tcp_and_both(special_values_follow_one_rule_on_each_rank);
    job_run(&(job_plan){.hosts = "aabbccd", .run = special_values_follow_one_rule_on_each_rank});
}

static void try_at_random(job_rank *self)
{
    uint64_t seed = *(const uint64_t *)self->arg;
    random_operations_are_exact(self, seed, 32, 2 * MiB / (size_t)(self->size * self->size));
}

TEST(random_operations_on_random_layouts_match_the_reference)
{
    uint64_t state = 1;
    for (uint64_t seed = 0; seed < 16; seed++) {
        char hosts[16] = "";
        uint64_t host_count = 1 + random_next(&state) % 4;
        for (uint64_t rank = 0; rank <= seed % 9; rank++)
            hosts[rank] = (char)('a' + random_next(&state) % host_count);
        job_run(&(job_plan){.hosts = hosts, .run = try_at_random, .arg = &seed});
    }
}

static void try_sizes_at_the_edges(job_rank *self)
{
    sizes_around_powers_of_two_are_exact(self, 16, 1 * MiB);
}

TEST(sizes_where_algorithms_change_match_the_reference)
{
    run_on_shm_tcp_and_both(try_sizes_at_the_edges);
}

static void try_more_than_any_staging_holds(job_rank *self)
{
    reduction what = {BELAY_I64, BELAY_SUM, 3 * MiB + 3, 1};
    trial t = trial_new(self->rank, self->size, what, (placement){.in_place = self->rank == 1});
    expect_posted(trial_post(&t, self->comm, NULL));
    trial_finish(&t);
}

TEST(a_buffer_of_24_mib_matches_the_reference)
{
    job_run(&(job_plan){.hosts = "aba", .run = try_more_than_any_staging_holds});
}

TEST(prime_counts_at_a_guard_page_are_exact)
{
    run_on_shm_tcp_and_both(prime_counts_stay_inside_their_buffers);
}

static void try_with_delays(job_rank *self)
{
    job_put(self->job, "result", delays_do_not_change_the_bits(self, 4));
}

TEST(floats_that_cancel_give_the_same_bits_whatever_the_delays)
{
    static const char *const layouts[] = {"aaaa", "abacb"};
    for (int i = 0; i < 2; i++) {
        uint64_t results[2];
        for (int run = 0; run < 2; run++) {
            job *j = job_start(&(job_plan){.hosts = layouts[i], .run = try_with_delays});
            results[run] = job_get(j, 0, "result");
            job_finish(j);
        }
        expect_equal(results[0], results[1]);
    }
}

TEST(zero_counts_with_null_pointers_keep_their_place)
{
    run_on_shm_tcp_and_both(empty_allreduces_keep_their_place);
}

static void try_a_little_of_everything(job_rank *self)
{
    expect_equal(belay_comm_rank(self->comm), self->rank);
    expect_equal(belay_comm_size(self->comm), self->size);
    barrier_waits_for_the_last_rank(self);
    expect_allreduce(self, 1, 1);
    expect_allreduce(self, 400000 / (size_t)self->size + 1, 2);
    random_operations_are_exact(self, 3, 6, 1 * KiB);
    expect_healthy(self);
}

TEST(a_group_of_one_works)
{
    job_run(&(job_plan){.ranks = 1, .run = try_a_little_of_everything});
}

TEST(uneven_hosts_with_interleaved_ranks_work)
{
    job_run(&(job_plan){.hosts = "aba", .run = try_a_little_of_everything});
    job_run(&(job_plan){.hosts = "abababa", .run = try_a_little_of_everything});
}

TEST(one_host_works_over_tcp_alone)
{
    job_run(
        &(job_plan){.ranks = 3, .options = "transports=tcp", .run = try_a_little_of_everything});
}

TEST(sixty_four_ranks_work_on_one_host)
{
    job_run(&(job_plan){.ranks = 64, .run = try_a_little_of_everything});
}

TEST(sixty_four_ranks_work_on_five_hosts)
{
    char hosts[65] = "";
    for (int rank = 0; rank < 64; rank++)
        hosts[rank] = (char)('a' + rank % 5);
    job_run(&(job_plan){.hosts = hosts, .run = try_a_little_of_everything});
}

/* Results that can be checked by eye keep the reference itself honest. */
static void reduce_known_numbers(job_rank *self)
{
    static const float floats[][3] = {{1, -8, 0.25F}, {2, 8, 0.5F}, {4, 0, 1}};
    static const int8_t bytes[][2] = {{100, -128}, {100, 5}, {100, 127}};
    float sums[3];
    int8_t wrapped[2];
    int8_t least[2];
    belay_token token = 0;
    expect_posted(
        belay_allreduce(self->comm, floats[self->rank], sums, 3, BELAY_F32, BELAY_SUM, NULL, NULL));
    expect_posted(belay_allreduce(self->comm, bytes[self->rank], wrapped, 2, BELAY_I8, BELAY_SUM,
                                  NULL, NULL));
    expect_posted(belay_allreduce(self->comm, bytes[self->rank], least, 2, BELAY_I8, BELAY_MIN,
                                  NULL, &token));
    expect_ok(token);
    expect(sums[0] == 7 && sums[1] == 0 && sums[2] == 1.75F);
    expect(wrapped[0] == 44 && wrapped[1] == 4);
    expect(least[0] == 100 && least[1] == -128);
}

static void average_with_and_without_wrapping(job_rank *self)
{
    const int8_t bytes[] = {100, -100, 7};
    int8_t exact[3];
    int8_t wrapped[3];
    const belay_opts *wraps = BELAY_OPTS(.flags = BELAY_AVG_WRAPS);
    belay_token token = 0;
    expect_refused(belay_allreduce(self->comm, bytes, exact, 3, BELAY_I8, BELAY_SUM, wraps, NULL),
                   BELAY_ERR_INVALID, "needs BELAY_AVG");
    expect_posted(belay_allreduce(self->comm, bytes, exact, 3, BELAY_I8, BELAY_AVG, NULL, NULL));
    expect_posted(
        belay_allreduce(self->comm, bytes, wrapped, 3, BELAY_I8, BELAY_AVG, wraps, &token));
    expect_ok(token);
    expect(exact[0] == 100 && exact[1] == -100 && exact[2] == 7);
    expect(wrapped[0] == 14 && wrapped[1] == -14 && wrapped[2] == 7);
}

TEST(an_average_of_integers_wraps_only_on_request)
{
    job_run(&(job_plan){.hosts = "aba", .run = average_with_and_without_wrapping});
}

TEST(known_numbers_add_up_and_integers_wrap)
{
    job_run(&(job_plan){.hosts = "aba", .run = reduce_known_numbers});
}
