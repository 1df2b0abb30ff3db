#include "perf_report.h"

#include "perf_memory.h"

#include <inttypes.h>
#include <stdio.h>

static void print_table_head(const perf_plan *plan, int ranks, int device)
{
    printf("# belay %s, %s, %d rank%s, ", belay_version(), plan->operation->name, ranks,
           ranks == 1 ? "" : "s");
    belay_device_info gpu = {.size = sizeof gpu};
    if (device == PERF_ON_HOST)
        puts("host buffers");
    else
        printf("rank 0 on GPU %d (%s)\n", device,
               belay_get_device_info(device, &gpu) == BELAY_OK ? gpu.name : "unknown");
    printf("# %d timed, %d warm-up and %d checked operations per size\n#\n", plan->iterations,
           plan->warmups, plan->checks);

    printf("#%49s %25s %32s\n", "", "out-of-place", "in-place");
    printf("#%11s %12s %9s %7s %7s", "size", "count", "type", "redop", "root");
    for (int i = 0; i < 2; i++)
        printf(" %10s %7s %7s %6s", "time", "algbw", "busbw", "#wrong");
    printf("\n#%11s %12s %25s", "(B)", "(elements)", "");
    printf(" %10s %7s %7s %17s %7s %7s\n", "(us)", "(GB/s)", "(GB/s)", "(us)", "(GB/s)", "(GB/s)");
}

void perf_report_begin(perf_report *report, const perf_plan *plan, int ranks, int device)
{
    *report = (perf_report){.plan = plan};
    if (!plan->json) {
        print_table_head(plan, ranks, device);
        fflush(stdout);
        return;
    }
    printf("{\"version\":\"%s\",\"operation\":\"%s\",\"ranks\":%d,\"memory\":\"%s\","
           "\"iters\":%d,\"warmup_iters\":%d,\"check_iters\":%d,\"results\":[",
           belay_version(), plan->operation->name, ranks, device == PERF_ON_HOST ? "host" : "gpu",
           plan->iterations, plan->warmups, plan->checks);
}

/* Writes the count of wrong elements, or what stands for it if nothing was checked. */
static const char *wrong_as_text(const perf_plan *plan, uint64_t wrong, char text[static 24])
{
    if (!plan->checks)
        return plan->json ? "null" : "N/A";
    snprintf(text, 24, "%" PRIu64, wrong);
    return text;
}

void perf_report_row(perf_report *report, const perf_case *test, const perf_result results[2])
{
    const perf_plan *plan = report->plan;
    size_t bytes = test->count * test->type->bytes;
    if (plan->json)
        printf("%s{\"size\":%zu,\"count\":%zu,\"type\":\"%s\",\"redop\":\"%s\"",
               report->rows ? "," : "", bytes, test->count, test->type->name, test->redop->name);
    else
        printf("%12zu %12zu %9s %7s %7d", bytes, test->count, test->type->name, test->redop->name,
               -1);

    for (int i = 0; i < 2; i++) {
        double seconds = results[i].seconds;
        double algorithm = seconds > 0 ? (double)bytes / seconds / 1e9 : 0;
        double bus = algorithm * plan->operation->bus_factor(test->ranks);
        char digits[24];
        const char *wrong = wrong_as_text(plan, results[i].wrong, digits);
        if (plan->json)
            printf(",\"%s\":{\"time_us\":%.3f,\"algbw\":%.6g,\"busbw\":%.6g,\"wrong\":%s}",
                   i ? "in_place" : "out_of_place", seconds * 1e6, algorithm, bus, wrong);
        else
            printf(" %10.2f %7.2f %7.2f %6s", seconds * 1e6, algorithm, bus, wrong);
        report->bus_bandwidth_sum += bus;
    }
    report->rows++;
    putchar(plan->json ? '}' : '\n');
    if (!plan->json)
        fflush(stdout);
}

void perf_report_end(const perf_report *report, belay_status status, uint64_t wrong)
{
    const perf_plan *plan = report->plan;
    double mean = report->rows ? report->bus_bandwidth_sum / (2 * (double)report->rows) : 0;
    char digits[24];
    const char *wrong_text = wrong_as_text(plan, wrong, digits);
    if (plan->json) {
        printf("],\"avg_busbw\":%.6g,\"wrong\":%s,\"status\":\"%s\",\"ok\":%s}\n", mean, wrong_text,
               belay_status_name(status), status == BELAY_OK && !wrong ? "true" : "false");
    } else if (status == BELAY_OK) {
        const char *verdict = wrong ? " FAILED" : " OK";
        printf("# Out of bounds values : %s%s\n", wrong_text, plan->checks ? verdict : "");
        printf("# Avg bus bandwidth    : %g\n", mean);
    }
    fflush(stdout);
}
