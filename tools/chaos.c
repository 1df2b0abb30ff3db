/* belay chaos: reads the flags into a plan of faults, and has it rehearsed. */
#include "chaos_launch.h"
#include "cli.h"

#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RANDOM_FAULTS_MAX 100000
#define EVERY_MIN 0.01

static const char help[] =
    "Usage: belay chaos [FLAG...] [--] PROGRAM [ARGUMENT...]\n\n"
    "Runs a program on hosts made of network namespaces, breaks things, and reports what each\n"
    "fault did. Exits with 0 if the program survived. The machine's own network is not touched.\n\n"
    "  -n, --ranks N        ranks in all (2)\n"
    "      --hosts N        hosts to spread them over, up to 8 (2)\n"
    "      --rails N        NICs on each host, up to 4 (2)\n"
    "      --at TIME:FAULT:TARGET[:DURATION]\n"
    "                       a fault, restored after DURATION; give as many as you like\n"
    "      --random N       N random faults, each restored before the next\n"
    "      --kinds LIST     the faults to draw from (pull,blackhole,flap)\n"
    "      --every TIME     the time between them (2s)\n"
    "      --seed N         repeat the random faults of an earlier run\n"
    "      --from-first-op  count times from the first operation that ends, not from the start\n"
    "      --timeout TIME   end the program after that long, as a failure\n"
    "      --dry-run        list the faults and run nothing\n"
    "      --mpirun         start the ranks with Open MPI's mpirun\n"
    "      --respawn, --max-respawns N, --nccl, --no-prefix, -q, --quiet\n"
    "                       as for belay run\n"
    "  -h, --help           show this\n\n"
    "  FAULT      TARGET\n"
    "  pull       host1/rail0, host1 or rail0   the cable loses its carrier\n"
    "  blackhole  the same                      it silently drops everything\n"
    "  flap       the same                      it goes down and up ten times a second\n"
    "  partition  host1 or host1,host2          these hosts reach only each other\n"
    "  kill       a rank, such as 2, or host1   SIGKILL\n"
    "  stop       the same                      SIGSTOP\n"
    "  restore    any of those, or all          undoes all but a kill\n\n"
    "Example:\n"
    "  belay chaos -n 4 --hosts 2 --rails 2 --at 5s:pull:host1/rail0 --at 9s:kill:2 -- ./train\n";

typedef struct request {
    rehearsal plan;
    /* These have room for every argument. */
    char **written;
    int written_count;
    char **run_flags;
    int run_flag_count;
    int random_count;
    const char *kinds;
    double every;
    int seed;
    const char *needs_random; /* the last flag that means nothing without --random */
    bool respawns;
    bool is_dry_run;
    bool wants_help;
} request;

static bool pass_on(request *asked, char *word)
{
    asked->run_flags[asked->run_flag_count++] = word;
    return true;
}

static bool read_flag(int flag, request *asked)
{
    rehearsal *plan = &asked->plan;
    switch (flag) {
    case 'n':
        return cli_read_int("-n", optarg, 1, SABOTEUR_RANKS_MAX, &plan->shape.ranks);
    case 'H':
        return cli_read_int("--hosts", optarg, 1, CLUSTER_HOSTS_MAX, &plan->shape.hosts);
    case 'R':
        return cli_read_int("--rails", optarg, 1, CLUSTER_RAILS_MAX, &plan->shape.rails);
    case 'r':
        return cli_read_int("--random", optarg, 1, RANDOM_FAULTS_MAX, &asked->random_count);
    case 's':
        return cli_read_int(asked->needs_random = "--seed", optarg, 0, INT_MAX, &asked->seed);
    case 'e':
        return cli_read_duration(asked->needs_random = "--every", optarg, &asked->every);
    case 't':
        return cli_read_duration("--timeout", optarg, &plan->timeout);
    case 'k':
        asked->needs_random = "--kinds";
        asked->kinds = optarg;
        return true;
    case 'a':
        asked->written[asked->written_count++] = optarg;
        return true;
    case 'S':
        return asked->respawns = pass_on(asked, "--respawn");
    case 'M':
        return asked->respawns = cli_read_int("--max-respawns", optarg, 0, INT_MAX, &(int){0}) &&
                                 pass_on(asked, "--max-respawns") && pass_on(asked, optarg);
    case 'C':
        return pass_on(asked, "--nccl");
    case 'P':
        return pass_on(asked, "--no-prefix");
    case 'q':
        return plan->quiet = plan->quiet || pass_on(asked, "--quiet");
    case 'f':
        return plan->from_first_operation = true;
    case 'm':
        return plan->is_mpirun = true;
    case 'd':
        return asked->is_dry_run = true;
    case 'h':
        return asked->wants_help = true;
    default:
        return false;
    }
}

static bool read_flags(int argc, char **argv, request *asked)
{
    static const struct option flags[] = {
        {"ranks", required_argument, NULL, 'n'},
        {"hosts", required_argument, NULL, 'H'},
        {"rails", required_argument, NULL, 'R'},
        {"at", required_argument, NULL, 'a'},
        {"random", required_argument, NULL, 'r'},
        {"kinds", required_argument, NULL, 'k'},
        {"every", required_argument, NULL, 'e'},
        {"seed", required_argument, NULL, 's'},
        {"from-first-op", no_argument, NULL, 'f'},
        {"timeout", required_argument, NULL, 't'},
        {"dry-run", no_argument, NULL, 'd'},
        {"mpirun", no_argument, NULL, 'm'},
        {"respawn", no_argument, NULL, 'S'},
        {"max-respawns", required_argument, NULL, 'M'},
        {"nccl", no_argument, NULL, 'C'},
        {"no-prefix", no_argument, NULL, 'P'},
        {"quiet", no_argument, NULL, 'q'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    for (int flag; (flag = getopt_long(argc, argv, "+n:qh", flags, NULL)) != -1;)
        if (!read_flag(flag, asked))
            return false;
    return true;
}

/* Faults at one time keep the order in which they were given. */
static void add_fault(rehearsal *plan, fault added)
{
    int place = plan->count++;
    for (; place > 0 && plan->faults[place - 1].at > added.at; place--)
        plan->faults[place] = plan->faults[place - 1];
    plan->faults[place] = added;
}

static double to_milliseconds(double seconds)
{
    return round(seconds * 1e3) / 1e3;
}

static bool add_random_faults(request *asked)
{
    rehearsal *plan = &asked->plan;
    fault_text why;
    unsigned kinds =
        asked->kinds ? fault_parse_kinds(&plan->shape, asked->kinds, &why) : CABLE_FAULTS;
    if (!kinds || asked->every < EVERY_MIN) {
        cli_say("%s: %s", kinds ? "--every" : "--kinds", kinds ? "the least is 10ms" : why.text);
        return false;
    }
    if (asked->seed < 0) {
        asked->seed = (int)fmod(seconds_now() * 1e9, 1e6);
        cli_say("to repeat these random faults, give --seed %d", asked->seed);
    }

    uint64_t seed = (uint64_t)asked->seed;
    for (int i = 1; i <= asked->random_count; i++) {
        fault blow = fault_draw(&plan->shape, kinds, &seed);
        blow.at = to_milliseconds(asked->every * (i + (double)fault_random(&seed, 250) / 1000));
        double lasts = asked->every * (double)(100 + fault_random(&seed, 400)) / 1000;
        add_fault(plan, blow);
        if (blow.kind != FAULT_KILL)
            add_fault(plan, (fault){to_milliseconds(blow.at + lasts), FAULT_RESTORE, blow.target});
    }
    return true;
}

static bool add_written_faults(request *asked)
{
    for (int i = 0; i < asked->written_count; i++) {
        fault made[2];
        fault_text why;
        int count = fault_parse(&asked->plan.shape, asked->written[i], made, &why);
        if (!count) {
            cli_say("--at \"%.128s\": %s", asked->written[i], why.text);
            return false;
        }
        for (int each = 0; each < count; each++)
            add_fault(&asked->plan, made[each]);
    }
    return true;
}

static bool make_plan(request *asked)
{
    rehearsal *plan = &asked->plan;
    layout *shape = &plan->shape;
    shape->hosts = shape->hosts ? shape->hosts : shape->ranks == 1 ? 1 : 2;
    shape->ranks = shape->ranks ? shape->ranks : shape->hosts > 2 ? shape->hosts : 2;
    if (shape->hosts > shape->ranks) {
        cli_say("%d ranks cannot fill %d hosts", shape->ranks, shape->hosts);
        return false;
    }
    if (asked->needs_random && !asked->random_count) {
        cli_say("%s needs --random", asked->needs_random);
        return false;
    }
    if ((asked->random_count && !add_random_faults(asked)) || !add_written_faults(asked))
        return false;
    bool handles_processes = asked->respawns;
    for (const fault *blow = plan->faults; blow < plan->faults + plan->count; blow++)
        handles_processes |= blow->kind == FAULT_KILL || blow->kind == FAULT_STOP;
    if (plan->is_mpirun && handles_processes)
        cli_say("--mpirun takes no kill, stop or --respawn: the processes are mpirun's");
    return !(plan->is_mpirun && handles_processes);
}

static int carry_out(int argc, char **argv, request *asked)
{
    rehearsal *plan = &asked->plan;
    if (!read_flags(argc, argv, asked))
        return cli_usage_error();
    if (asked->wants_help) {
        fputs(help, stdout);
        return EXIT_SUCCESS;
    }
    if (optind == argc && !asked->is_dry_run) {
        cli_say("no program is given");
        return cli_usage_error();
    }
    plan->faults = calloc(2 * (size_t)(argc + asked->random_count), sizeof(fault));
    if (!plan->faults) {
        cli_say("out of memory");
        return EXIT_CHAOS_FAILED;
    }
    if (!make_plan(asked))
        return cli_usage_error();
    if (!asked->is_dry_run)
        return chaos_launch(plan, asked->run_flags, argv + optind);

    for (const fault *blow = plan->faults; blow < plan->faults + plan->count; blow++)
        printf("--at %.3fs:%s:%s\n", blow->at, fault_kind_name(blow->kind),
               fault_target_name(&plan->shape, &blow->target).text);
    return EXIT_SUCCESS;
}

int chaos_command(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], CHAOS_LOGIN_FLAG) == 0)
        return chaos_login(argv + 2);

    request asked = {.plan.shape.rails = 2,
                     .written = calloc((size_t)argc, sizeof(char *)),
                     .run_flags = calloc(2 * (size_t)argc, sizeof(char *)),
                     .every = 2,
                     .seed = -1};
    int status = EXIT_CHAOS_FAILED;
    if (asked.written && asked.run_flags)
        status = carry_out(argc, argv, &asked);
    else
        cli_say("out of memory");
    free(asked.written);
    free(asked.run_flags);
    free(asked.plan.faults);
    return status;
}
