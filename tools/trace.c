/* belay trace: the flight recorders of a job, live or dumped, as one timeline. */
#include "cli.h"

#include <belay.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_FILE "belay-trace.json"

static const char help[] =
    "Usage: belay trace [-o FILE] [--job JOB | PATH...]\n\n"
    "Merges each rank's last operations, rail events and verdicts into one timeline, which\n"
    "Perfetto opens. Each PATH is a dump, or the folder that BELAY_DUMP_DIR named. Without one,\n"
    "it asks your running job. What is missing or cut off is reported, and the rest is shown.\n\n"
    "  -o, --output FILE  where to write; by default standard output or, if that is a terminal,\n"
    "                     " DEFAULT_FILE "\n"
    "      --job JOB      which running job, as for belay status\n"
    "  -h, --help         show this\n\n"
    "Example:\n"
    "  BELAY_DUMP_DIR=dumps belay run -n 4 ./train || belay trace dumps -o trace.json\n";

static void report_gaps(const char *gaps)
{
    for (const char *end; gaps && (end = strchr(gaps, '\n')); gaps = end + 1)
        cli_say("%.*s", (int)(end - gaps), gaps);
}

static bool write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    bool is_written = file && fputs(text, file) >= 0;
    if ((file && fclose(file) != 0) || !is_written) {
        cli_say("cannot write %s: %s", path, strerror(errno));
        return false;
    }
    cli_say("wrote %s; open it in Perfetto", path);
    return true;
}

static bool write_timeline(belay_snapshot *snapshot, const char *path)
{
    report_gaps(belay_snapshot_write(snapshot, BELAY_SNAPSHOT_GAPS));
    const char *timeline = belay_snapshot_write(snapshot, BELAY_SNAPSHOT_TIMELINE);
    if (!timeline) {
        cli_say("%s", belay_last_error());
        return false;
    }
    if (!path && isatty(STDOUT_FILENO))
        path = DEFAULT_FILE;
    return path && strcmp(path, "-") != 0 ? write_file(path, timeline)
                                          : fputs(timeline, stdout) >= 0;
}

/* A pattern after -o, with the name of the output forgotten, must not cost the first dump. */
static bool is_dump(const char *path)
{
    const char *suffix = path ? strrchr(path, '.') : NULL;
    return suffix && strcmp(suffix, ".dump") == 0;
}

int trace_command(int argc, char **argv)
{
    static const struct option flags[] = {
        {"output", required_argument, NULL, 'o'},
        {"job", required_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    belay_snapshot_opts opts = {.size = sizeof opts, .flags = BELAY_SNAPSHOT_HISTORY};
    const char *output = NULL;
    for (int flag; (flag = getopt_long(argc, argv, "o:h", flags, NULL)) != -1;) {
        if (flag == 'h') {
            fputs(help, stdout);
            return EXIT_SUCCESS;
        }
        if (flag == 'o')
            output = optarg;
        else if (flag == 'j')
            opts.job = cli_trim(optarg);
        else
            return cli_usage_error();
    }
    size_t path_count = (size_t)(argc - optind);
    if (is_dump(output) || (path_count && opts.job)) {
        cli_say(is_dump(output) ? "--output names a dump, which it would overwrite"
                                : "give --job or dumps, not both");
        return cli_usage_error();
    }

    belay_snapshot *snapshot;
    belay_status status =
        path_count ? belay_snapshot_load((const char *const *)argv + optind, path_count, &snapshot)
                   : belay_snapshot_take(&opts, &snapshot);
    if (status != BELAY_OK)
        return status_explain_no_snapshot(status);
    bool is_written = write_timeline(snapshot, output);
    belay_snapshot_free(snapshot);
    return is_written ? EXIT_SUCCESS : EXIT_FAILURE;
}
