#include "run_request.h"

#include "cli.h"

#include <belay.h>
#include <getopt.h>
#include <stdio.h>

#define NODES_MAX 65536
#define RESPAWNS_MAX 1000000

static const char help[] =
    "Usage: belay run [-n RANKS] [FLAG...] [--] PROGRAM [ARGUMENT...]\n\n"
    "Starts the ranks of a job on this machine. If one dies, the others keep running.\n"
    "Exits with the status of the first rank that fails.\n\n"
    "  -n, --ranks N         ranks on this machine (1)\n"
    "      --respawn         replace a rank that dies by a process that joins the others\n"
    "      --max-respawns N  how often each rank is replaced (10); implies --respawn\n"
    "      --nccl            preload Belay's libnccl.so.2 into the ranks\n"
    "      --no-prefix       do not put \"[RANK] \" before each line of output\n"
    "  -q, --quiet           report only the ranks that fail\n"
    "  -h, --help            show this\n\n"
    "For several machines, start it once on each, with the same -n:\n"
    "      --nodes N         how many machines\n"
    "      --node-rank I     which one this is, from 0\n"
    "      --root HOST:PORT  where rank 0 listens, on machine 0 (BELAY_ROOT)\n"
    "      --join            add the ranks to the job that is running at --root\n"
    "They share the secret in BELAY_SECRET or, without it, in the user's secret file.\n\n"
    "Example:\n"
    "  belay run -n 4 -- ./train --epochs 3\n";

static bool read_flag(int flag, run_request *asked)
{
    switch (flag) {
    case 'n':
        return cli_read_int("-n", optarg, 1, LOCAL_RANKS_MAX, &asked->ranks);
    case 'N':
        return cli_read_int("--nodes", optarg, 1, NODES_MAX, &asked->nodes);
    case 'I':
        return cli_read_int("--node-rank", optarg, 0, NODES_MAX - 1, &asked->node_rank);
    case 'R':
        asked->root = cli_trim(optarg);
        return true;
    case 'M':
        asked->respawns = true;
        return cli_read_int("--max-respawns", optarg, 0, RESPAWNS_MAX, &asked->max_respawns);
    case 'S':
        asked->respawns = true;
        return true;
    case 'J':
        asked->joins = true;
        return true;
    case 'C':
        asked->preloads_nccl = true;
        return true;
    case 'P':
        asked->no_prefix = true;
        return true;
    case 'q':
        asked->quiet = true;
        return true;
    case 'h':
        asked->wants_help = true;
        return true;
    default:
        return false;
    }
}

static bool read_flags(int argc, char **argv, run_request *asked)
{
    static const struct option flags[] = {
        {"ranks", required_argument, NULL, 'n'},
        {"nodes", required_argument, NULL, 'N'},
        {"node-rank", required_argument, NULL, 'I'},
        {"root", required_argument, NULL, 'R'},
        {"respawn", no_argument, NULL, 'S'},
        {"max-respawns", required_argument, NULL, 'M'},
        {"join", no_argument, NULL, 'J'},
        {"nccl", no_argument, NULL, 'C'},
        {"no-prefix", no_argument, NULL, 'P'},
        {"quiet", no_argument, NULL, 'q'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    /* The + leaves the program's own flags alone. */
    for (int flag; (flag = getopt_long(argc, argv, "+n:qh", flags, NULL)) != -1;)
        if (!read_flag(flag, asked))
            return false;
    return true;
}

/* The library judges it, so that a mistake gives one message and starts nothing. */
static bool is_option_value(const char *what, const char *name, const char *value)
{
    belay_config *config = belay_config_new();
    bool good = belay_config_set(config, name, value) == BELAY_OK;
    if (!good)
        cli_say("%s: %s", what, belay_last_error());
    belay_config_free(config);
    return good;
}

static bool is_sound(const run_request *asked)
{
    if (asked->nodes > 1 && asked->node_rank < 0) {
        cli_say("--nodes needs --node-rank, from 0 to %d", asked->nodes - 1);
        return false;
    }
    if (asked->node_rank >= asked->nodes) {
        cli_say("--node-rank %d is not below --nodes %d", asked->node_rank, asked->nodes);
        return false;
    }
    if (asked->root ? !*asked->root : !run_is_whole_job(asked) && !is_variable_set("BELAY_ROOT")) {
        cli_say("say where rank 0 listens, with --root HOST:PORT");
        return false;
    }
    char size[16];
    snprintf(size, sizeof size, "%d", asked->nodes * asked->ranks);
    return is_option_value("too many ranks", "size", size) &&
           (!asked->root || is_option_value("--root", "root", asked->root));
}

bool run_request_read(int argc, char **argv, run_request *asked)
{
    *asked = (run_request){.ranks = 1, .nodes = 1, .node_rank = -1, .max_respawns = 10};
    if (!read_flags(argc, argv, asked))
        return false;
    if (asked->wants_help) {
        fputs(help, stdout);
        return true;
    }
    if (optind == argc) {
        cli_say("no program is given");
        return false;
    }
    if (!is_sound(asked))
        return false;

    asked->command = argv + optind;
    if (asked->nodes == 1)
        asked->node_rank = 0;
    return true;
}
