#include "nccl/options.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "nccl/environment.h"
#include "nccl/nic_filter.h"
#include "nccl/report.h"

#define BLOCKS_MAX 64
#define NAME_BYTES 64

static const struct {
    const char *name;
    const char *value;
} defaults[] = {
    /* NCCL's callers do not check before they use an output. */
    {"on_failure", "hold"},
    /* So that one that only synchronises gets a CUDA error, and does not hang. */
    {"hold_timeout", "2m"},
    /* A group's sends and receives must all fit at once. */
    {"max_in_flight", "1024"},
    /* The caller of a shrink says who goes on, however few they are. */
    {"quorum", "none"},
};

static const struct {
    const char *variable;
    const char *name;
    const char *value; /* if the variable is not 0 */
} switches[] = {
    {"NCCL_P2P_USE_CUDA_MEMCPY", "gpu_engine", "copy"},
    {"NCCL_P2P_DISABLE", "gpu_p2p", "off"},
};

static bool has_own_variable(const char *name)
{
    char variable[64];
    snprintf(variable, sizeof variable, "BELAY_%s", name);
    for (char *letter = variable; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return environment_has(variable);
}

/* `source` is what asked for it, for the message. */
static ncclResult_t suggest(belay_config *options, const char *source, const char *name,
                            const char *value)
{
    if (has_own_variable(name))
        return ncclSuccess;
    return report_status(source, belay_config_set(options, name, value));
}

ncclResult_t options_set_number(belay_config *options, const char *name, int value)
{
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    return report_status("a new communicator", belay_config_set(options, name, text));
}

/* ---- Variables ---- */

/* NCCL too goes on without a value that it cannot read, so a job that runs there must run here. */
static bool read_switch(const char *variable, bool by_default)
{
    variable_text value = environment_read(variable);
    if (!value.text[0])
        return by_default;
    char *end = NULL;
    long number = strtol(value.text, &end, 0);
    if (!*end)
        return number != 0;
    report_warning("%s: \"%.100s\" is neither 0 nor 1, and is ignored", variable, value.text);
    return by_default;
}

static ncclResult_t choose_network(belay_config *options)
{
    bool wants_rdma = !read_switch("NCCL_IB_DISABLE", false);
    variable_text interfaces = environment_read("NCCL_SOCKET_IFNAME");
    variable_text devices = environment_read("NCCL_IB_HCA");
    if (interfaces.is_cut || devices.is_cut)
        return report_refusal(ncclInvalidArgument, "%s is longer than %zu bytes",
                              devices.is_cut ? "NCCL_IB_HCA" : "NCCL_SOCKET_IFNAME",
                              sizeof devices.text - 1);

    if ((interfaces.text[0] || devices.text[0]) && !has_own_variable("rails")) {
        rail_choice choice;
        ncclResult_t result =
            nic_filter_choose(interfaces.text, wants_rdma ? devices.text : NULL, &choice);
        if (result == ncclSuccess)
            result = suggest(options, "NCCL_SOCKET_IFNAME and NCCL_IB_HCA", "rails", choice.names);
        if (result != ncclSuccess)
            return result;
        wants_rdma = choice.has_rdma;
    }
    return wants_rdma ? ncclSuccess : suggest(options, "NCCL_IB_DISABLE", "transports", "shm,tcp");
}

ncclResult_t options_from_variables(belay_config *options)
{
    ncclResult_t result = suggest(options, "NCCL_DEBUG", "log", report_level());
    for (size_t i = 0; i < sizeof defaults / sizeof *defaults && result == ncclSuccess; i++)
        result = suggest(options, "a default", defaults[i].name, defaults[i].value);
    for (size_t i = 0; i < sizeof switches / sizeof *switches && result == ncclSuccess; i++)
        if (read_switch(switches[i].variable, false))
            result = suggest(options, switches[i].variable, switches[i].name, switches[i].value);

    variable_text host = environment_read("NCCL_HOSTID");
    if (result == ncclSuccess && host.text[0])
        result = suggest(options, "NCCL_HOSTID", "host", host.text);
    return result == ncclSuccess ? choose_network(options) : result;
}

/* ---- The config ---- */

#define HAS_FIELD(config, field)                                                                   \
    ((config)->size >= offsetof(ncclConfig_t, field) + sizeof(config)->field)
#define SETS_NUMBER(config, field)                                                                 \
    (HAS_FIELD(config, field) && (config)->field != NCCL_CONFIG_UNDEF_INT)

static ncclResult_t limit_blocks(belay_config *options, int blocks)
{
    if (blocks < 1)
        return report_refusal(ncclInvalidArgument, "config.maxCTAs: %d is not above 0", blocks);
    if (has_own_variable("gpu_blocks"))
        return ncclSuccess;
    return options_set_number(options, "gpu_blocks", MIN(blocks, BLOCKS_MAX));
}

static ncclResult_t set_name(belay_config *options, const char *name)
{
    char start[NAME_BYTES];
    snprintf(start, sizeof start, "%s", name);
    for (char *letter = start; *letter; letter++)
        *letter = isprint((unsigned char)*letter) ? *letter : '?';
    return suggest(options, "config.commName", "name", start);
}

static ncclResult_t read_config(const ncclConfig_t *config, belay_config *options,
                                bool *is_blocking)
{
    if (!HAS_FIELD(config, magic) || config->magic != NCCL_CONFIG_MAGIC)
        return report_refusal(ncclInvalidArgument, "config: start from NCCL_CONFIG_INITIALIZER");

    if (SETS_NUMBER(config, blocking)) {
        if (config->blocking != 0 && config->blocking != 1)
            return report_refusal(ncclInvalidArgument, "config.blocking: %d is neither 0 nor 1",
                                  config->blocking);
        *is_blocking = config->blocking;
    }
    ncclResult_t result =
        SETS_NUMBER(config, maxCTAs) ? limit_blocks(options, config->maxCTAs) : ncclSuccess;
    if (result == ncclSuccess && HAS_FIELD(config, commName) && config->commName)
        result = set_name(options, config->commName);
    return result;
}

ncclResult_t options_from_config(const ncclConfig_t *config, belay_config *options,
                                 bool *is_blocking)
{
    ncclResult_t result = config ? read_config(config, options, is_blocking) : ncclSuccess;
    *is_blocking = read_switch("NCCL_COMM_BLOCKING", *is_blocking);
    return result;
}
