/* The belay tool: picks the command. */
#include "cli.h"

#include <belay.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"run", run_command, "start the ranks of a job on this machine"},
    {"info", info_command, "show GPUs, NICs, transports and options"},
    {"perf", perf_command, "time operations and check their results"},
    {"status", status_command, "say what a running job waits for, and which rank is the cause"},
    {"trace", trace_command, "merge the flight recorders of a job into one timeline"},
    {"chaos", chaos_command, "rehearse faults on a program, in a network of its own"},
};

static void print_help(FILE *to)
{
    fputs("Usage: belay COMMAND [ARGUMENT...]\n\nCommands:\n", to);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(to, "  %-6s %s\n", commands[i].name, commands[i].summary);
    fputs("\n  -h, --help     show this; after a command, show its flags\n"
          "  -V, --version  show the library's version\n",
          to);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    const char *word = cli_trim(argv[1]);
    if (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcasecmp(word, "help")) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (!strcmp(word, "--version") || !strcmp(word, "-V")) {
        printf("belay %s\n", belay_version());
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcasecmp(word, commands[i].name) != 0)
            continue;
        static char title[32];
        snprintf(title, sizeof title, "belay %s", commands[i].name);
        program_invocation_name = argv[1] = title;
        return commands[i].run(argc - 1, argv + 1);
    }
    cli_say("no command \"%s\"", word);
    return cli_usage_error();
}

/* Otherwise a pipe or socket would take the number of a closed one, and get its output. */
static bool open_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}

int main(int argc, char **argv)
{
    program_invocation_name = "belay";
    if (!open_standard_descriptors())
        return EXIT_FAILURE;

    int status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        cli_say("cannot write to standard output");
        return status ? status : EXIT_FAILURE;
    }
    return status;
}
