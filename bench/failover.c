/* How fast Belay leaves a failed rail and comes back to it, and what a second rail is worth: two
 * ranks over TCP, in network namespaces of their own. With --demo it pulls one cable and prints the
 * throughput over time. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "failover_pair.h"

#define TRIALS 5
#define MiB ((size_t)1 << 20)
#define RAIL_MEGABITS 200 /* so that the rails are the limit, and not a small machine's CPU */
#define PATIENCE_SECONDS 20

static const cable victim = {.host = 1, .rail = 0};

/* ---- The table ---- */

typedef struct outage {
    double resumed_ms;  /* from the fault */
    double returned_ms; /* from its repair; infinite if the rail stayed unused */
} outage;

static void set_broken(const pair *p, bool is_silent, bool is_broken)
{
    insist(is_silent ? cluster_drop_all(p->network, victim, is_broken)
                     : cluster_set_nic(p->network, victim, !is_broken));
}

/* Each trial has a job of its own, since a rail that fails again is held down. `down_seconds`
 * varies, so that the repair falls at every phase of the probing. */
static outage measure_outage(bool is_silent, double down_seconds)
{
    pair p = pair_start((pair_plan){.rails = 2, .bytes = 2 * MiB});
    pair_watch(&p, 0.3);

    double broken_at = seconds_now();
    set_broken(&p, is_silent, true);
    while (p.news->resumed_at == 0 && seconds_now() - broken_at < PATIENCE_SECONDS)
        pair_watch(&p, 0.01);
    outage result = {.resumed_ms = p.news->resumed_at > broken_at
                                       ? (p.news->resumed_at - broken_at) * 1e3
                                       : INFINITY,
                     .returned_ms = INFINITY};
    pair_watch(&p, down_seconds);

    unsigned long long bytes = p.news->rail_bytes[victim.rail];
    double mended_at = seconds_now();
    set_broken(&p, is_silent, false);
    while (isinf(result.returned_ms) && seconds_now() - mended_at < PATIENCE_SECONDS) {
        pair_watch(&p, 0.002);
        if (p.news->rail_bytes[victim.rail] > bytes)
            result.returned_ms = (seconds_now() - mended_at) * 1e3;
    }
    pair_finish(&p);
    return result;
}

static void await_round(const pair *p)
{
    for (long rounds = p->news->rounds; p->news->rounds == rounds;)
        pair_watch(p, 0.002);
}

static double measure_megabytes_per_second(int rails)
{
    pair p = pair_start((pair_plan){rails, RAIL_MEGABITS, 8 * MiB});
    await_round(&p);
    long rounds = p.news->rounds;
    double seconds = p.news->busy_seconds;
    for (int i = 0; i < TRIALS; i++)
        await_round(&p);
    rounds = p.news->rounds - rounds;
    seconds = p.news->busy_seconds - seconds;
    pair_finish(&p);
    return (double)rounds * (double)p.plan.bytes / seconds / 1e6;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_times(const char *what, double ms[TRIALS], int target_ms)
{
    qsort(ms, TRIALS, sizeof *ms, compare);
    printf("%-42s %7.0f ms %7.0f ms %7d ms  %s\n", what, ms[TRIALS / 2], ms[TRIALS - 1], target_ms,
           ms[TRIALS / 2] <= target_ms ? "met" : "MISSED");
}

static void print_outages(bool is_silent)
{
    double resumed[TRIALS];
    double returned[TRIALS];
    for (int i = 0; i < TRIALS; i++) {
        outage trial = measure_outage(is_silent, 0.5 + 0.67 * i);
        resumed[i] = trial.resumed_ms;
        returned[i] = trial.returned_ms;
    }
    print_times(is_silent ? "Silent drop to traffic flowing again"
                          : "Link down to traffic flowing again",
                resumed, 50 + (is_silent ? PAIR_RAIL_TIMEOUT_MS : 0));
    print_times("  its repair to the rail carrying traffic", returned, 2000);
}

static void print_table(void)
{
    double one = measure_megabytes_per_second(1);
    double two = measure_megabytes_per_second(2);
    printf("%-42s %10s %10s %10s\n", "", "median", "worst", "target");
    print_outages(false);
    print_outages(true);
    printf("%-42s %9.2fx %10s %9.2fx  %s\n", "Two rails against one", two / one, "", 1.8,
           two / one >= 1.8 ? "met" : "MISSED");
    printf("  %.1f MB/s against %.1f MB/s, at %d Mbit/s a rail\n", two, one, RAIL_MEGABITS);
}

/* ---- The demonstration ---- */

#define DEMO_STEP_SECONDS 0.25
#define DEMO_STEPS 18
#define DEMO_PULL 4
#define DEMO_RETURN 10

static void print_step(const pair *p, double started_at)
{
    static const char bar[] = "########################################";
    long rounds = p->news->rounds;
    double from = p->news->round_ended_at;
    pair_watch(p, DEMO_STEP_SECONDS);
    rounds = p->news->rounds - rounds;

    double bytes = (double)rounds * (double)p->plan.bytes;
    double speed = rounds ? bytes / (p->news->round_ended_at - from) / 1e6 : 0;
    double both_rails = 2.0 * RAIL_MEGABITS / 8;
    printf("%5.2f s %5.0f MB/s  %.*s\n", seconds_now() - started_at, speed,
           (int)(speed / both_rails * (sizeof bar - 1)), bar);
}

static void show_a_pulled_cable(void)
{
    pair p = pair_start((pair_plan){2, RAIL_MEGABITS, 2 * MiB});
    printf("Allreduces of 2 MiB between two hosts, over two rails of %d Mbit/s:\n", RAIL_MEGABITS);
    double started_at = seconds_now();
    for (int step = 0; step < DEMO_STEPS; step++) {
        if (step == DEMO_PULL || step == DEMO_RETURN) {
            insist(cluster_set_port(p.network, victim, step == DEMO_RETURN));
            printf("        --- one cable is %s ---\n", step == DEMO_PULL ? "pulled" : "put back");
        }
        print_step(&p, started_at);
    }
    long rounds = p.news->rounds;
    pair_finish(&p);
    printf("None of the %ld allreduces failed, and every sum was right.\n", rounds);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc == 1) {
        print_table();
    } else if (argc == 2 && strcmp(argv[1], "--demo") == 0) {
        show_a_pulled_cable();
    } else {
        fprintf(stderr, "usage: bench_failover [--demo]\n");
        return 2;
    }
    return 0;
}
