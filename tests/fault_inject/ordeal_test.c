/* Training on host buffers through random faults. */
#include "harness/check.h"
#include "scenarios/ordeal.h"

TEST(training_outlives_kills_and_stops_on_one_host)
{
    ordeal_run((ordeal){.hosts = "aaaaa", .rounds = 5, .seed = 0});
}

TEST(training_outlives_kills_and_stops_on_three_hosts)
{
    ordeal_run((ordeal){.hosts = "abacb", .rounds = 5, .seed = 5});
}

TEST(training_outlives_partitions_too)
{
    ordeal_run((ordeal){.has_partitions = true, .rounds = 7, .seed = 2});
}
