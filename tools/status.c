/* belay status: what a running job is doing, and whom it waits for. */
#include "cli.h"

#include <belay.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char help[] =
    "Usage: belay status [FLAG...] [JOB]\n\n"
    "Asks every rank of your job, from any of its hosts, and says within 2 s what is stuck and\n"
    "which rank is the cause. JOB is needed only if you have several here: the pid of a rank or\n"
    "of its launcher, or the name of a communicator.\n\n"
    "      --json              write one JSON object, on one line\n"
    "      --prometheus        write metrics in Prometheus's text format\n"
    "  -w, --watch             ask again and again, while the job has a rank here\n"
    "      --interval TIME     how often (2s); implies --watch\n"
    "      --stuck-after TIME  how old a wait must be to count as stuck (1s)\n"
    "  -h, --help              show this\n\n"
    "Exit status: 0 healthy, 1 not healthy, 2 bad flags or several jobs, 3 no job.\n\n"
    "Example:\n"
    "  belay status --json | jq .cause.rank\n";

typedef struct status_plan {
    belay_snapshot_opts opts;
    belay_snapshot_form form;
    bool watches;
    double interval;
} status_plan;

static bool set_form(status_plan *plan, belay_snapshot_form form)
{
    if (plan->form != BELAY_SNAPSHOT_TEXT && plan->form != form) {
        cli_say("give --json or --prometheus, not both");
        return false;
    }
    plan->form = form;
    return true;
}

static bool read_time(const char *flag, double *seconds)
{
    if (!cli_read_duration(flag, optarg, seconds))
        return false;
    if (*seconds < 1e-3)
        cli_say("%s: the least is 1ms", flag);
    return *seconds >= 1e-3;
}

static bool take_flag(status_plan *plan, int flag)
{
    double seconds = 0;
    switch (flag) {
    case 'j':
        return set_form(plan, BELAY_SNAPSHOT_JSON);
    case 'p':
        return set_form(plan, BELAY_SNAPSHOT_PROMETHEUS);
    case 'w':
        plan->watches = true;
        return true;
    case 'i':
        plan->watches = true;
        return read_time("--interval", &plan->interval);
    case 's':
        if (!read_time("--stuck-after", &seconds))
            return false;
        plan->opts.stuck_after_ms = llround(seconds * 1e3);
        return true;
    default:
        return false;
    }
}

static int show(belay_snapshot *snapshot, const status_plan *plan)
{
    const char *text = belay_snapshot_write(snapshot, plan->form);
    if (!text) {
        cli_say("%s", belay_last_error());
        return EXIT_FAILURE;
    }
    bool is_screen = plan->watches && plan->form == BELAY_SNAPSHOT_TEXT && isatty(STDOUT_FILENO);
    bool needs_gap = plan->watches && plan->form != BELAY_SNAPSHOT_JSON && !is_screen;
    printf("%s%s%s", is_screen ? "\033[H\033[2J" : "", text, needs_gap ? "\n" : "");
    return belay_snapshot_is_healthy(snapshot) == 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void sleep_until(double when)
{
    struct timespec wake = {(time_t)when, (long)(fmod(when, 1) * 1e9)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
}

int status_explain_no_snapshot(int status)
{
    cli_say("%s", belay_last_error());
    if (status == BELAY_ERR_STALE)
        return EXIT_NO_JOB;
    return status == BELAY_ERR_INVALID ? EXIT_USAGE : EXIT_FAILURE;
}

static int watch(status_plan *plan)
{
    belay_snapshot *last = NULL;
    for (;;) {
        double began = seconds_now();
        belay_snapshot *snapshot;
        belay_status status = belay_snapshot_take(&plan->opts, &snapshot);
        bool has_ended = status == BELAY_ERR_STALE && last;
        belay_snapshot_free(last);
        if (has_ended)
            cli_say("the job has no rank on this host any more");
        if (status != BELAY_OK)
            return has_ended ? EXIT_NO_JOB : status_explain_no_snapshot(status);

        int verdict = show(snapshot, plan);
        if (!plan->watches || fflush(stdout) != 0) {
            belay_snapshot_free(snapshot);
            return verdict;
        }
        /* It stays with this job, also if another starts. */
        plan->opts.job = belay_snapshot_write(snapshot, BELAY_SNAPSHOT_JOB);
        last = snapshot;
        sleep_until(began + plan->interval);
    }
}

int status_command(int argc, char **argv)
{
    static const struct option flags[] = {
        {"json", no_argument, NULL, 'j'},
        {"prometheus", no_argument, NULL, 'p'},
        {"watch", no_argument, NULL, 'w'},
        {"interval", required_argument, NULL, 'i'},
        {"stuck-after", required_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    status_plan plan = {.opts.size = sizeof plan.opts, .interval = 2};
    for (int flag; (flag = getopt_long(argc, argv, "wh", flags, NULL)) != -1;) {
        if (flag == 'h') {
            fputs(help, stdout);
            return EXIT_SUCCESS;
        }
        if (!take_flag(&plan, flag))
            return cli_usage_error();
    }
    if (optind + 1 < argc) {
        cli_say("unexpected argument \"%s\"", argv[optind + 1]);
        return cli_usage_error();
    }
    if (optind < argc)
        plan.opts.job = cli_trim(argv[optind]);
    return watch(&plan);
}
