#include "perf_report.h"

#include "perf_memory.h"

#include <inttypes.h>
#include <stdio.h>

static void print_table_head(const perf_plan *plan, const perf_job *job, const char *operation)
{
    printf("# belay %s, %s, %d rank%s, ", belay_version(), operation, job->ranks,
           job->ranks == 1 ? "" : "s");
    belay_device_info gpu = {.size = sizeof gpu};
    if (job->device == PERF_ON_HOST)
        puts("host buffers");
    else
        printf("rank 0 on GPU %d (%s), engine %s\n", job->device,
               belay_get_device_info(job->device, &gpu) == BELAY_OK ? gpu.name : "unknown",
               job->engine);
    printf("# %d timed, %d warm-up and %d checked operations per size\n", plan->iterations,
           plan->warmups, plan->checks);
    if (plan->graph_launches)
        printf("# in graphs; the timed one is launched %d times\n", plan->graph_launches);

    printf("#\n#%49s %25s %32s\n", "", "out-of-place", "in-place");
    printf("#%11s %12s %9s %7s %7s", "size", "count", "type", "redop", "root");
    for (int i = 0; i < 2; i++)
        printf(" %10s %7s %7s %6s", "time", "algbw", "busbw", "#wrong");
    printf("\n#%11s %12s %25s", "(B)", "(elements)", "");
    printf(" %10s %7s %7s %17s %7s %7s\n", "(us)", "(GB/s)", "(GB/s)", "(us)", "(GB/s)", "(GB/s)");
    fflush(stdout);
}

void perf_report_begin(perf_report *report, const perf_plan *plan, const perf_job *job,
                       const perf_operation *operation)
{
    *report = (perf_report){.plan = plan};
    if (!plan->json) {
        print_table_head(plan, job, operation->name);
        return;
    }
    printf("{\"version\":\"%s\",\"operation\":\"%s\",\"ranks\":%d,", belay_version(),
           operation->name, job->ranks);
    if (job->device == PERF_ON_HOST)
        printf("\"memory\":\"host\",\"engine\":null,");
    else
        printf("\"memory\":\"gpu\",\"engine\":\"%s\",", job->engine);
    printf("\"iters\":%d,\"warmup_iters\":%d,\"check_iters\":%d,\"graph_launches\":%d,"
           "\"results\":[",
           plan->iterations, plan->warmups, plan->checks, plan->graph_launches);
}

/* Writes the count of wrong elements, or what stands for it if nothing was checked. */
static const char *wrong_as_text(const perf_plan *plan, uint64_t wrong, char text[static 24])
{
    if (!plan->checks)
        return plan->json ? "null" : "N/A";
    snprintf(text, 24, "%" PRIu64, wrong);
    return text;
}

static void print_result(perf_report *report, const perf_case *test, const perf_result *result)
{
    double seconds = result->seconds;
    double algorithm = seconds > 0 ? (double)perf_size(test) / seconds / 1e9 : 0;
    double bus = algorithm * perf_bus_factor(test);
    char digits[24];
    const char *wrong = wrong_as_text(report->plan, result->wrong, digits);
    if (report->plan->json)
        printf("{\"time_us\":%.3f,\"algbw\":%.6g,\"busbw\":%.6g,\"wrong\":%s}", seconds * 1e6,
               algorithm, bus, wrong);
    else
        printf(" %10.2f %7.2f %7.2f %6s", seconds * 1e6, algorithm, bus, wrong);
    report->results++;
    report->bus_bandwidth_sum += bus;
    report->wrong += result->wrong;
}

void perf_report_row(perf_report *report, const perf_case *test, const perf_result results[2])
{
    bool json = report->plan->json;
    const perf_data *data = &test->data;
    const char *redop = test->operation->origin == FROM_ALL ? data->redop->name : "none";
    int root = perf_has_root(test->operation) ? test->root : -1;
    if (json)
        printf("%s{\"size\":%zu,\"count\":%zu,\"type\":\"%s\",\"redop\":\"%s\",\"root\":%d,"
               "\"out_of_place\":",
               report->results ? "," : "", perf_size(test), data->count, data->type->name, redop,
               root);
    else
        printf("%12zu %12zu %9s %7s %7d", perf_size(test), data->count, data->type->name, redop,
               root);
    print_result(report, test, &results[0]);

    fputs(json ? ",\"in_place\":" : "", stdout);
    if (test->operation->has_in_place_form)
        print_result(report, test, &results[1]);
    else
        fputs(json ? "null" : "        N/A     N/A     N/A    N/A", stdout);
    putchar(json ? '}' : '\n');
    if (!json)
        fflush(stdout);
}

void perf_report_end(const perf_report *report, belay_status status)
{
    const perf_plan *plan = report->plan;
    double mean = report->results ? report->bus_bandwidth_sum / (double)report->results : 0;
    char digits[24];
    const char *wrong = wrong_as_text(plan, report->wrong, digits);
    if (plan->json) {
        printf("],\"avg_busbw\":%.6g,\"wrong\":%s,\"status\":\"%s\",\"ok\":%s}\n", mean, wrong,
               belay_status_name(status), status == BELAY_OK && !report->wrong ? "true" : "false");
    } else if (status == BELAY_OK) {
        const char *verdict = report->wrong ? " FAILED" : " OK";
        printf("# Out of bounds values : %s%s\n", wrong, plan->checks ? verdict : "");
        printf("# Avg bus bandwidth    : %g\n", mean);
    }
    fflush(stdout);
}
