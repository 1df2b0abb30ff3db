#include "cli.h"
#include "harness/check.h"
#include "perf_operation.h"

#include <stdio.h>
#include <string.h>

#define COUNT 20000

static long long size_of(const char *typed)
{
    char text[32];
    snprintf(text, sizeof text, "%s", typed);
    size_t bytes;
    return cli_read_size("-b", text, &bytes) ? (long long)bytes : -1;
}

TEST(a_size_means_the_same_however_it_is_spelled)
{
    static const char *const spellings[] = {"1048576", "1048576B", "1024K", "1M",     "1m",
                                            "1MB",     "1MiB",     "1Mi",   " 1 mib", "1.0M\r\n"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        expect_equal(size_of(spellings[i]), 1 << 20);
    expect_equal(size_of("0"), 0);
    expect_equal(size_of("1.5K"), 1536);
    expect_equal(size_of("3G"), 3LL << 30);
}

TEST(what_is_no_size_is_refused)
{
    static const char *const texts[] = {"",    " ",   "K",   "-1", "1.5",  "1X",
                                        "1KK", "1 2", "nan", "2T", "1e99", "inf"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        expect_equal(size_of(texts[i]), -1);
}

TEST(the_tables_are_in_the_order_of_the_constants)
{
    for (int i = 0; i < PERF_TYPE_COUNT; i++)
        expect_equal(perf_types[i].dtype, i);
    for (int i = 0; i < PERF_REDOP_COUNT; i++)
        expect_equal(perf_redops[i].redop, i);
    for (int i = 0; i < PERF_KIND_COUNT; i++)
        expect_equal(perf_operations[i].kind, i);
}

static void sum_floats(const perf_data *test, int ranks, float *sum)
{
    static float input[COUNT];
    memset(sum, 0, sizeof input);
    for (int rank = 0; rank < ranks; rank++) {
        perf_fill(test, (perf_segment){rank, 0}, input);
        for (int i = 0; i < COUNT; i++)
            sum[i] += input[i];
    }
}

TEST(the_check_passes_a_right_sum_and_no_other)
{
    static float sum[COUNT];
    perf_data test = {&perf_types[BELAY_F32], &perf_redops[BELAY_SUM], COUNT, 3, 1};
    perf_segment reduced = {PERF_ALL_RANKS, 0};
    sum_floats(&test, 3, sum);
    expect_equal(perf_count_wrong(&test, reduced, sum), 0);
    expect(perf_count_wrong(&test, (perf_segment){PERF_ALL_RANKS, 1}, sum) > COUNT * 9 / 10);

    sum[0] += 1;
    sum[COUNT - 1] += 1;
    expect_equal(perf_count_wrong(&test, reduced, sum), 2);

    sum_floats(&test, 2, sum);
    expect_equal(perf_count_wrong(&test, reduced, sum), COUNT);

    sum_floats(&test, 3, sum);
    memcpy(sum + 8192, sum, 1024 * sizeof(float));
    expect(perf_count_wrong(&test, reduced, sum) > 900);

    sum_floats(&test, 3, sum);
    test.seed++;
    expect(perf_count_wrong(&test, reduced, sum) > COUNT * 9 / 10);
}
