/* Random real faults on a job that checks every result and recovers from everything. See
 * docs/testing.md for the variables that make it long. */
#include <limits.h>
#include <stdio.h>

#include "harness/job.h"
#include "soak/director.h"
#include "soak/knob.h"

#define DAY 86400
#define ERA_FAULTS 200
/* A handle and its failure record are kept for ever, and so are the errors of tokens. */
#define BYTES_PER_COMMUNICATOR 2048
/* Each can keep two pages of the heap from being given back. */
#define RESIDENT_PER_COMMUNICATOR 8192
#define SIGNAL_PAGE_BYTES (64 * (long)KiB)
#define SIGNALS_PER_PAGE 512
#define HEAP_SLACK (256 * (long)KiB)
/* The C library keeps threads' stacks and heaps for their next use. */
#define MAPPINGS_SLACK 48
/* Mostly code, which is paged in as it is first used. */
#define RESIDENT_SLACK_MIB 16
/* The pinned pool grows until it can serve an old communicator and its successor at once. */
#define RESIDENT_SLACK_MIB_CUDA 128

static void print_summary(const director *boss, int faults)
{
    const stage *shared = boss->shared;
    printf("%d faults in %.0f s:", faults, (double)(now_ms() - boss->began_ms) / 1000);
    for (fault_kind kind = 0; kind < FAULT_RESTORE; kind++)
        printf(" %d %s", boss->faults[kind], fault_kind_name(kind));
    printf("\n%ld operations and %ld puts checked, %ld failed; %ld rails lost, %ld shrinks, %ld "
           "grows, %ld exclusions, %d lost quorums, %d overruns; whole again within %lld ms\n",
           shared->checked_operations, shared->checked_puts, shared->failed_operations,
           shared->lost_rails, shared->shrinks, shared->grows, shared->exclusions,
           boss->lost_quorums, boss->overruns, (long long)boss->slowest_recovery_ms);
    if (shared->plan.on_gpu)
        printf("CUDA took up to %lld ms to start in a replacement\n",
               (long long)shared->slowest_start_ms);
}

static void expect_flat(const director *boss, const footprint *first, const footprint *last)
{
    const soak_plan *plan = &boss->shared->plan;
    long communicators = last->communicators - first->communicators;
    /* On a GPU, a process keeps the signal pages of each neighbour that it has ever had. */
    long pages_each = 1 + communicators * plan->shape.ranks / SIGNALS_PER_PAGE;
    long signal_pages =
        plan->on_gpu ? boss->faults[FAULT_KILL] + plan->shape.ranks * pages_each : 0;
    printf("over %ld communicators of one process: descriptors %d to %d, threads %d to %d, "
           "mappings %d to %d (shared %d to %d), heap %ld to %ld KiB, resident %ld to %ld KiB\n",
           communicators, first->held.descriptors, last->held.descriptors, first->held.threads,
           last->held.threads, first->held.mappings, last->held.mappings,
           first->held.shared_mappings, last->held.shared_mappings, first->heap_bytes >> 10,
           last->heap_bytes >> 10, first->resident_bytes >> 10, last->resident_bytes >> 10);
    if (last->held.descriptors - last->has_signal_page >
        first->held.descriptors - first->has_signal_page)
        fail("descriptors have leaked\nfirst:%s\nlast:%s", first->descriptor_names,
             last->descriptor_names);
    expect(last->held.threads <= first->held.threads);
    expect(last->held.shared_mappings <= first->held.shared_mappings + signal_pages);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    expect(last->held.mappings <= first->held.mappings + signal_pages + MAPPINGS_SLACK);
    expect(last->heap_bytes <=
           first->heap_bytes + HEAP_SLACK + communicators * BYTES_PER_COMMUNICATOR);
    long slack_mib = plan->on_gpu ? RESIDENT_SLACK_MIB_CUDA : RESIDENT_SLACK_MIB;
    expect(last->resident_bytes <= first->resident_bytes + slack_mib * (long)MiB +
                                       signal_pages * SIGNAL_PAGE_BYTES +
                                       communicators * RESIDENT_PER_COMMUNICATOR);
#endif
}

static void soak(bool on_gpu)
{
    int wanted = knob("SOAK_FAULTS", 16, 1, INT_MAX);
    int seconds = knob("SOAK_SECONDS", DAY, 1, DAY);
    soak_plan plan = {.seed = (uint64_t)knob("SOAK_SEED", 1, 0, INT_MAX),
                      .peer_timeout_ms = knob("SOAK_PEER_TIMEOUT_MS", 1500, 100, 10000),
                      .on_gpu = on_gpu,
                      .over_rdma = cluster_is_softroce_guest()};
    plan.shape.ranks = knob("SOAK_RANKS", on_gpu ? 3 : 5, 3, SEATS_MAX);
    plan.shape.hosts = knob("SOAK_HOSTS", on_gpu ? 2 : 3, 1, CLUSTER_HOSTS_MAX);
    plan.shape.rails = knob("SOAK_RAILS", 2, 2, CLUSTER_RAILS_MAX);
    expect(plan.shape.hosts <= plan.shape.ranks);

    director *boss = director_start(plan);
    footprint first = director_end_era(boss);
    footprint last;
    int faults = 0;
    int64_t end = now_ms() + 1000 * (int64_t)seconds;
    do {
        director_begin_era(boss);
        for (int stop = faults + ERA_FAULTS; faults < stop && faults < wanted && now_ms() < end;)
            faults += director_run_episode(boss);
        last = director_end_era(boss);
    } while (faults < wanted && now_ms() < end);

    print_summary(boss, faults);
    expect(boss->shared->checked_operations > 0 && boss->shared->checked_puts > 0);
    expect_flat(boss, &first, &last);
    director_finish(boss);
}

TEST_WITHIN(host_buffers_come_through_random_faults, DAY + 600)
{
    soak(false);
}

TEST_WITHIN(device_buffers_come_through_random_faults, DAY + 600)
{
    soak(true);
}
