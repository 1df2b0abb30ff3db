#include "perf_plan.h"

#include "cli.h"

#include <getopt.h>
#include <limits.h>
#include <strings.h>
#include <sys/param.h>

#define UNSET SIZE_MAX
#define DEFAULT_LEAST_BYTES ((size_t)8)
#define DEFAULT_MOST_BYTES ((size_t)32 << 20)

const char perf_help[] =
    "Usage: belay perf [OPERATION...] [FLAG...]\n\n"
    "Times operations, out of place and in place, and checks their results. Start one\n"
    "process per rank, with any launcher. Exits with 1 on a wrong result or a failure.\n\n"
    "Operations: allreduce (the default), reduce, reduce_scatter, allgather, gather,\n"
    "scatter, broadcast, alltoall, alltoallv, sendrecv, barrier; or all.\n\n"
    "  -b, --minbytes SIZE    the first size, such as 8, 1K, 256M or 1GiB (8)\n"
    "  -e, --maxbytes SIZE    the last size (32M)\n"
    "  -f, --stepfactor N     multiply the size by N at each step (2)\n"
    "  -i, --stepbytes SIZE   or add SIZE at each step\n"
    "  -n, --iters N          timed operations per size (20)\n"
    "  -w, --warmup_iters N   untimed operations before them (5)\n"
    "  -c, --check N          checked operations after them, on new data (1)\n"
    "  -d, --datatype TYPE    int8, uint8, int32, uint32, int64, uint64, half, float,\n"
    "                         double, bfloat16, f8e4m3, f8e5m2; or i8, f32, bf16...;\n"
    "                         or all (float)\n"
    "  -o, --op OPERATOR      sum, prod, max, min, avg, mulsum or all (sum)\n"
    "  -r, --root RANK        the root, or all (0)\n"
    "      --device N         use buffers on this GPU (BELAY_DEVICE, else the host)\n"
    "  -g, --ngpus 1          use one GPU per rank, picked by its local rank\n"
    "  -G, --cudagraph N      capture the timed operations, and launch the graph N times\n"
    "      --engine ENGINE    kernel, copy or auto (BELAY_GPU_ENGINE)\n"
    "      --json             print a line of JSON in place of each table\n"
    "  -h, --help             show this\n\n"
    "Example:\n"
    "  belay run -n 4 -- belay perf -b 8 -e 256M -f 4\n";

static bool is(const char *word, const char *name)
{
    return strcasecmp(word, name) == 0;
}

static bool add_operation(const char *word, unsigned *operations)
{
    if (is(word, "all")) {
        *operations = (1U << PERF_KIND_COUNT) - 1;
        return true;
    }
    const perf_operation *operation = perf_find_operation(word);
    if (operation)
        *operations |= 1U << operation->kind;
    return operation != NULL;
}

static bool read_types(const char *word, unsigned *types)
{
    *types = 0;
    for (int i = 0; i < PERF_TYPE_COUNT; i++) {
        const perf_type *type = &perf_types[i];
        if (is(word, "all") || is(word, type->name) || is(word, type->short_name) ||
            is(word, type->long_name))
            *types |= 1U << i;
    }
    if (!*types)
        cli_say("-d: \"%s\" is not a type such as float, half, bfloat16, int32 or all", word);
    return *types;
}

static bool read_redops(const char *word, unsigned *redops)
{
    *redops = 0;
    for (int i = 0; i < PERF_REDOP_COUNT; i++)
        if (is(word, "all") || is(word, perf_redops[i].name) || is(word, perf_redops[i].long_name))
            *redops |= 1U << i;
    if (!*redops)
        cli_say("-o: \"%s\" is not an operator such as sum, prod, max, min, avg or all", word);
    return *redops;
}

static bool read_gpu_count(char *text, perf_plan *plan)
{
    int count;
    if (!cli_read_int("-g", text, 0, INT_MAX, &count))
        return false;
    if (count > 1)
        cli_say("-g: a process drives one GPU; start %d ranks, each with -g 1", count);
    plan->gpu_by_local_rank = count == 1;
    return count <= 1;
}

static bool read_flag(int flag, perf_plan *plan)
{
    switch (flag) {
    case 'b':
        return cli_read_size("-b", optarg, &plan->least_bytes);
    case 'e':
        return cli_read_size("-e", optarg, &plan->most_bytes);
    case 'i':
        return cli_read_size("-i", optarg, &plan->step_bytes);
    case 'f':
        return cli_read_int("-f", optarg, 1, 1 << 20, &plan->step_factor);
    case 'n':
        return cli_read_int("-n", optarg, 1, INT_MAX, &plan->iterations);
    case 'w':
        return cli_read_int("-w", optarg, 0, INT_MAX, &plan->warmups);
    case 'c':
        return cli_read_int("-c", optarg, 0, INT_MAX, &plan->checks);
    case 'd':
        return read_types(cli_trim(optarg), &plan->types);
    case 'o':
        return read_redops(cli_trim(optarg), &plan->redops);
    case 'r':
        plan->root = PERF_ALL_RANKS;
        return is(cli_trim(optarg), "all") || cli_read_int("-r", optarg, 0, 1 << 24, &plan->root);
    case 'G':
        return cli_read_int("-G", optarg, 0, INT_MAX, &plan->graph_launches);
    case 'E':
        plan->engine = optarg;
        return true;
    case 'g':
        return read_gpu_count(optarg, plan);
    case 'D':
        plan->device = optarg;
        return true;
    case 'J':
        plan->json = true;
        return true;
    case 'h':
        plan->wants_help = true;
        return true;
    default:
        return false;
    }
}

static bool settle_sizes(perf_plan *plan)
{
    if (plan->least_bytes == UNSET)
        plan->least_bytes = MIN(DEFAULT_LEAST_BYTES, plan->most_bytes);
    if (plan->most_bytes == UNSET)
        plan->most_bytes = MAX(DEFAULT_MOST_BYTES, plan->least_bytes);
    if (plan->least_bytes > plan->most_bytes) {
        cli_say("-b (%zu bytes) is more than -e (%zu bytes)", plan->least_bytes, plan->most_bytes);
        return false;
    }
    if (plan->step_bytes == 0) {
        cli_say("-i: the step must be at least one byte");
        return false;
    }

    /* As in nccl-tests, a factor above 1 wins over -i, and a factor of 1 steps by 1 MiB. */
    if (plan->step_factor == 0)
        plan->step_factor = plan->step_bytes == UNSET ? 2 : 1;
    if (plan->step_factor > 1)
        plan->step_bytes = 0;
    else if (plan->step_bytes == UNSET)
        plan->step_bytes = (size_t)1 << 20;
    return true;
}

bool perf_plan_read(int argc, char **argv, perf_plan *plan)
{
    static const struct option flags[] = {
        {"minbytes", required_argument, NULL, 'b'},
        {"maxbytes", required_argument, NULL, 'e'},
        {"stepfactor", required_argument, NULL, 'f'},
        {"stepbytes", required_argument, NULL, 'i'},
        {"iters", required_argument, NULL, 'n'},
        {"warmup_iters", required_argument, NULL, 'w'},
        {"check", required_argument, NULL, 'c'},
        {"datatype", required_argument, NULL, 'd'},
        {"op", required_argument, NULL, 'o'},
        {"root", required_argument, NULL, 'r'},
        {"cudagraph", required_argument, NULL, 'G'},
        {"engine", required_argument, NULL, 'E'},
        {"ngpus", required_argument, NULL, 'g'},
        {"device", required_argument, NULL, 'D'},
        {"json", no_argument, NULL, 'J'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    *plan = (perf_plan){
        .least_bytes = UNSET,
        .most_bytes = UNSET,
        .step_bytes = UNSET,
        .iterations = 20,
        .warmups = 5,
        .checks = 1,
    };
    read_types("float", &plan->types);
    read_redops("sum", &plan->redops);

    for (int flag;
         (flag = getopt_long(argc, argv, "b:e:f:i:n:w:c:d:o:r:g:G:h", flags, NULL)) != -1;)
        if (!read_flag(flag, plan))
            return false;
    for (; optind < argc; optind++)
        if (!add_operation(cli_trim(argv[optind]), &plan->operations))
            return false;
    if (!plan->operations)
        plan->operations = 1U << PERF_ALLREDUCE;
    return settle_sizes(plan);
}

size_t perf_plan_next_size(const perf_plan *plan, size_t bytes)
{
    if (plan->step_bytes)
        return bytes + plan->step_bytes;
    return bytes ? bytes * (size_t)plan->step_factor : 1;
}

bool perf_plan_has(const perf_plan *plan, const perf_operation *operation, int type, int redop)
{
    unsigned types = operation->origin == FROM_NOWHERE ? 1U << BELAY_F32 : plan->types;
    unsigned redops = operation->origin == FROM_ALL ? plan->redops : 1U << BELAY_SUM;
    return (types >> type & 1) && (redops >> redop & 1);
}
