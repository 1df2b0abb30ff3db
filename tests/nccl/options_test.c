/* How NCCL's variables and its config become Belay's options. */
#include <stdlib.h>
#include <string.h>

#include "harness/buffer.h"
#include "nccl/caller.h"
#include "nccl/nic_filter.h"
#include "nccl/options.h"

static const char *value_of(belay_config *options, const char *name)
{
    static char value[256];
    expect_status(belay_config_get(options, name, value, sizeof value), BELAY_OK);
    belay_config_free(options);
    return value;
}

#define expect_option(name, expected)                                                              \
    do {                                                                                           \
        belay_config *options = belay_config_new();                                                \
        expect_success(options_from_variables(options));                                           \
        expect(strcmp(value_of(options, name), expected) == 0);                                    \
    } while (0)

TEST(the_stream_is_held_by_default)
{
    forget_variables();
    expect_option("on_failure", "hold");
    expect_option("hold_timeout", "2m");
    expect_option("gpu_engine", "auto");
    expect_option("transports", "shm,verbs,tcp");
    expect_option("rails", "all");
    expect_option("log", "warn");
}

TEST(variables_become_options_unless_belays_own_are_set)
{
    static const char *const rows[][6] = {
        {"NCCL_P2P_USE_CUDA_MEMCPY", " 1\n", "gpu_engine", "copy", "BELAY_GPU_ENGINE", "kernel"},
        {"NCCL_P2P_USE_CUDA_MEMCPY", "0", "gpu_engine", "auto", "BELAY_GPU_ENGINE", "copy"},
        {"NCCL_P2P_DISABLE", "1", "gpu_p2p", "off", "BELAY_GPU_P2P", "on"},
        {"NCCL_IB_DISABLE", "1", "transports", "shm,tcp", "BELAY_TRANSPORTS", "tcp"},
        {"NCCL_IB_DISABLE", " ", "transports", "shm,verbs,tcp", "BELAY_TRANSPORTS", "tcp"},
        {"NCCL_IB_HCA", "=absent_0:1", "transports", "shm,tcp", "BELAY_TRANSPORTS", "verbs"},
        {"NCCL_SOCKET_IFNAME", " =LO, absent0", "rails", "lo", "BELAY_RAILS", "all"},
        {"NCCL_DEBUG", " info ", "log", "info", "BELAY_LOG", "off"},
        {"NCCL_DEBUG", "TRACE", "log", "debug", "BELAY_LOG", "error"},
        {"NCCL_DEBUG", "NONE", "log", "warn", "BELAY_LOG", "info"},
        {"NCCL_HOSTID", "Rack7", "host", "Rack7", "BELAY_HOST", "rack8"},
        {"NCCL_ALGO", "Ring", "on_failure", "hold", "BELAY_ON_FAILURE", "release"},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        const char *const *row = rows[i];
        forget_variables();
        /* Or this machine's RDMA devices would be among the rails. */
        if (strcmp(row[2], "rails") == 0)
            set_variable("NCCL_IB_DISABLE", "1");
        set_variable(row[0], row[1]);
        expect_option(row[2], row[3]);
        set_variable(row[4], row[5]);
        expect_option(row[2], row[5]);
    }
}

TEST(a_bad_variable_is_named)
{
    forget_variables();
    stderr_capture();
    set_variable("NCCL_IB_DISABLE", "yes");
    expect_option("transports", "shm,verbs,tcp");
    bool has_warned = strstr(stderr_so_far(), "NCCL_IB_DISABLE: \"yes\"");
    stderr_release();
    expect(has_warned);

    ncclUniqueId id;
    set_variable("NCCL_SOCKET_IFNAME", "absent");
    expect_error(ncclGetUniqueId(&id), ncclInvalidArgument, "\"absent\" leaves no interface");
    expect_contains(ncclGetLastError(NULL), "there are lo");
    char endless[2000] = {0};
    set_variable("NCCL_IB_HCA", memset(endless, 'x', sizeof endless - 1));
    expect_error(ncclGetUniqueId(&id), ncclInvalidArgument, "NCCL_IB_HCA is longer");
}

TEST(filters_take_prefixes_whole_names_and_exclusions)
{
    static const struct {
        const char *filter;
        const char *name;
        bool passes;
    } rows[] = {
        {"", "eth0", true},
        {"eth", "eth0", true},
        {"eth", "ib0", false},
        {"eth0", "eth", false},
        {"ib, eth1", "eth10", true},
        {"=eth1", "eth10", false},
        {"=eth0,eth1", "eth1", true},
        {"^docker,lo", "docker0", false},
        {"^docker,lo", "eth0", true},
        {"^=docker0", "docker01", true},
        {"^=docker0", "docker0", false},
        {" ^ = ETH0", "eth0", false},
        {"=mlx5_0:1,mlx5_1:1", "mlx5_1", true},
        {"=mlx5_1:1", "mlx5_10", false},
        {",,eth,", "ib0", false},
        {":1", "mlx5_0", false},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        if (nic_filter_passes(rows[i].filter, rows[i].name) != rows[i].passes)
            fail("\"%s\" is wrong about %s", rows[i].filter, rows[i].name);
}

/* The config ends at a page that faults. */
static const char *read_config_of(size_t size, const char *name, bool *is_blocking)
{
    union {
        ncclConfig_t known;
        char later[200];
    } whole = {config_with(0)};
    whole.known.size = size;
    whole.known.maxCTAs = 500;
    whole.known.commName = "data\nparallel";
    buffer config = buffer_new(false, size, AT_GUARD_PAGE);
    buffer_write(&config, &whole);

    belay_config *options = belay_config_new();
    *is_blocking = true;
    expect_success(options_from_config(config.data, options, is_blocking));
    buffer_free(&config);
    return value_of(options, name);
}

TEST(a_config_of_any_release_is_read_as_far_as_it_goes)
{
    static const size_t sizes[] = {16, 24, 40, 48, 72, 80, 88, 96, 200};
    bool is_blocking = true;
    forget_variables();
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        const char *blocks = read_config_of(sizes[i], "gpu_blocks", &is_blocking);
        expect_equal(strtol(blocks, NULL, 10), sizes[i] >= 40 ? 64 : 32);
        const char *name = read_config_of(sizes[i], "name", &is_blocking);
        expect_equal(strcmp(name, "data?parallel") == 0, sizes[i] >= 72);
        expect_equal(is_blocking, sizes[i] < 24);
    }
    set_variable("NCCL_COMM_BLOCKING", "1");
    read_config_of(80, "name", &is_blocking);
    expect(is_blocking);
}
