/* belay info: what this build and this machine offer, and the options as they stand. */
#include "cli.h"

#include <belay.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char help[] =
    "Usage: belay info [--verbose]\n\n"
    "Shows the GPUs, NICs and transports, and the value that each option has in this\n"
    "environment. Exits with 1 if a BELAY_ variable is bad.\n\n"
    "  -v, --verbose  also show what each option does, and its default\n"
    "  -h, --help     show this\n\n"
    "Example:\n"
    "  BELAY_PEER_TIMEOUT=2s belay info --verbose\n";

static void print_gpus(void)
{
    puts("\nGPUs");
    belay_device_info gpu = {.size = sizeof gpu};
    belay_status status;
    int index = 0;
    for (; (status = belay_get_device_info(index, &gpu)) == BELAY_OK; index++)
        printf("  %d  %s, sm_%d, %d multiprocessors, %.1f GiB\n", index, gpu.name,
               gpu.compute_capability, gpu.multiprocessors, (double)gpu.memory_bytes / 0x1p30);
    if (status != BELAY_ERR_INVALID)
        printf("  none: %s\n", belay_last_error());
    else if (index == 0)
        puts("  none");
}

static void print_nics(void)
{
    puts("\nNICs");
    belay_nic_info nic = {.size = sizeof nic};
    int index = 0;
    for (; belay_get_nic_info(index, &nic) == BELAY_OK; index++)
        printf("  %-16s %-6s %s\n", nic.name, nic.transport, nic.address);
    if (index == 0)
        puts("  none");
}

static void print_transports(void)
{
    puts("\nTransports");
    belay_transport_info transport = {.size = sizeof transport};
    for (int i = 0; belay_get_transport_info(i, &transport) == BELAY_OK; i++) {
        if (transport.usable)
            printf("  %-6s usable\n", transport.name);
        else
            printf("  %-6s not usable: %s\n", transport.name, transport.note);
    }
}

static bool print_options(bool verbose)
{
    puts("\nOptions");
    bool all_good = true;
    belay_option_info option = {.size = sizeof option};
    for (int i = 0; belay_get_option_info(i, &option) == BELAY_OK; i++) {
        char value[1024];
        printf("  %-14s %-20s ", option.name, option.variable);
        if (belay_config_get(NULL, option.name, value, sizeof value) == BELAY_OK) {
            puts(value);
        } else {
            printf("refused: %s\n", belay_last_error());
            all_good = false;
        }
        if (verbose)
            printf("      %s\n      Default: %s\n", option.help, option.default_value);
    }
    return all_good;
}

int info_command(int argc, char **argv)
{
    static const struct option flags[] = {
        {"verbose", no_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    bool verbose = false;
    for (int flag; (flag = getopt_long(argc, argv, "vh", flags, NULL)) != -1;) {
        if (flag == 'h') {
            fputs(help, stdout);
            return EXIT_SUCCESS;
        }
        if (flag != 'v')
            return cli_usage_error();
        verbose = true;
    }
    if (optind < argc) {
        cli_say("unexpected argument \"%s\"", argv[optind]);
        return cli_usage_error();
    }

    printf("Belay %s\n", belay_version());
    print_gpus();
    print_nics();
    print_transports();
    return print_options(verbose) ? EXIT_SUCCESS : EXIT_FAILURE;
}
