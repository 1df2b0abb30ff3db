/* Options, and what the library says about itself and the machine. */
#include <stdlib.h>
#include <string.h>

#include "harness/expect.h"

static void expect_option(const belay_config *config, const char *name, const char *expected)
{
    char value[128];
    expect_status(belay_config_get(config, name, value, sizeof value), BELAY_OK);
    if (strcmp(value, expected) != 0)
        fail("%s is \"%s\", not \"%s\"", name, value, expected);
}

TEST(a_config_beats_the_environment_which_beats_the_default)
{
    expect(clearenv() == 0);
    belay_config *config = belay_config_new();
    expect_option(config, "peer_timeout", "10s");
    expect(setenv("BELAY_PEER_TIMEOUT", "3s", 1) == 0);
    expect_option(config, "peer_timeout", "3s");
    expect_status(belay_config_set(config, "peer_timeout", "250ms"), BELAY_OK);
    expect_option(config, "peer_timeout", "250ms");
    expect_option(NULL, "peer_timeout", "3s");
    belay_config_free(config);
    belay_config_free(NULL);
}

TEST(a_bad_option_is_refused_by_name_and_changes_nothing)
{
    char value[2];
    belay_config *config = belay_config_new();
    expect_status(belay_config_set(config, "op_timeout", "20s"), BELAY_OK);
    expect_refused(belay_config_set(config, "op_timeout", "soon"), BELAY_ERR_INVALID, "op_timeout");
    expect_refused(belay_config_set(config, "op_timeuot", "1s"), BELAY_ERR_INVALID, "op_timeuot");
    expect_refused(belay_config_set(config, "size", "65"), BELAY_ERR_INVALID, "64");
    expect_refused(belay_config_set(config, NULL, "1s"), BELAY_ERR_INVALID, "name");
    expect_refused(belay_config_set(config, "op_timeout", NULL), BELAY_ERR_INVALID, "value");
    expect_refused(belay_config_set(NULL, "op_timeout", "1s"), BELAY_ERR_INVALID, "config");
    expect_refused(belay_config_get(config, "op_timeout", value, sizeof value), BELAY_ERR_INVALID,
                   "capacity");
    expect_refused(belay_config_set_unique_id(config, &(belay_unique_id){"junk"}),
                   BELAY_ERR_INVALID, "id");
    expect_refused(belay_config_set_unique_id(config, NULL), BELAY_ERR_INVALID, "id");
    expect_refused(belay_unique_id_new(NULL), BELAY_ERR_INVALID, "id");
    expect_option(config, "op_timeout", "20s");
    belay_config_free(config);
}

TEST(the_secret_is_never_given_out)
{
    char value[256];
    belay_config *config = belay_config_new();
    expect_status(belay_config_set(config, "secret", "open sesame, open sesame"), BELAY_OK);
    expect_status(belay_config_get(config, "secret", value, sizeof value), BELAY_OK);
    expect(!strstr(value, "sesame"));
    belay_config_free(config);
}

static void expect_create_refused(const belay_config *config, const char *named)
{
    belay_comm *comm = (belay_comm *)&comm;
    belay_token token = 0;
    expect_refused(belay_comm_create(config, &comm, NULL, &token), BELAY_ERR_INVALID, named);
    expect(!comm);
    expect_status(belay_test(token), BELAY_ERR_INVALID);
}

TEST(create_refuses_options_that_make_no_job)
{
    expect(clearenv() == 0);
    belay_config *config = belay_config_new();
    expect_status(belay_config_set(config, "size", "2"), BELAY_OK);
    expect_status(belay_config_set(config, "rank", "2"), BELAY_OK);
    expect_create_refused(config, "rank");
    expect_status(belay_config_set(config, "rank", "1"), BELAY_OK);
    expect_create_refused(config, "root");
    belay_config_free(config);

    expect(setenv("BELAY_OP_TIMEOUT", "soon", 1) == 0);
    expect_create_refused(NULL, "BELAY_OP_TIMEOUT");
}

TEST(every_listed_option_can_be_read)
{
    expect(clearenv() == 0);
    belay_option_info info = {.size = sizeof info};
    int count = 0;
    for (; belay_get_option_info(count, &info) == BELAY_OK; count++) {
        char value[512];
        expect(strncmp(info.variable, "BELAY_", 6) == 0);
        expect(strcasecmp(info.variable + 6, info.name) == 0);
        expect(info.default_value[0] && info.help[0]);
        expect_status(belay_config_get(NULL, info.name, value, sizeof value), BELAY_OK);
    }
    expect(count >= 14);
    expect_status(belay_get_option_info(count, &info), BELAY_ERR_INVALID);
}

TEST(transports_and_interfaces_are_listed)
{
    static const char *const names[] = {"shm", "verbs", "tcp"};
    belay_transport_info transport = {.size = sizeof transport};
    for (int i = 0; i < 3; i++) {
        expect_status(belay_get_transport_info(i, &transport), BELAY_OK);
        expect_contains(transport.name, names[i]);
        expect(transport.usable || (i == 1 && transport.note[0]));
    }
    expect_status(belay_get_transport_info(3, &transport), BELAY_ERR_INVALID);

    belay_nic_info nic = {.size = sizeof nic};
    int count = 0;
    for (; belay_get_nic_info(count, &nic) == BELAY_OK; count++)
        expect(nic.name[0] && nic.transport[0] && nic.address[0]);
    expect(count > 0);
}

TEST(devices_are_listed_or_the_reason_is_given)
{
    belay_device_info device = {.size = sizeof device};
    belay_status status = belay_get_device_info(0, &device);
    if (status == BELAY_OK)
        expect(device.name[0] && device.multiprocessors > 0 && device.memory_bytes > 0);
    else
        expect_refused(status, BELAY_ERR_UNSUPPORTED, "CUDA");
}

TEST(lists_refuse_a_bad_index_a_null_and_a_missing_size)
{
    belay_option_info option = {.size = sizeof option};
    belay_nic_info nic = {.size = sizeof nic};
    belay_transport_info transport = {.size = sizeof transport};
    expect_status(belay_get_option_info(-1, &option), BELAY_ERR_INVALID);
    expect_status(belay_get_nic_info(-1, &nic), BELAY_ERR_INVALID);
    expect_status(belay_get_transport_info(-1, &transport), BELAY_ERR_INVALID);
    expect_refused(belay_get_option_info(0, NULL), BELAY_ERR_INVALID, "info");
    expect_refused(belay_get_nic_info(0, NULL), BELAY_ERR_INVALID, "info");
    expect_refused(belay_get_transport_info(0, NULL), BELAY_ERR_INVALID, "info");
    expect_refused(belay_get_device_info(0, NULL), BELAY_ERR_INVALID, "info");
    expect_refused(belay_get_option_info(0, &(belay_option_info){0}), BELAY_ERR_INVALID, "size");
    expect_refused(belay_get_nic_info(0, &(belay_nic_info){0}), BELAY_ERR_INVALID, "size");
    expect_refused(belay_get_device_info(0, &(belay_device_info){0}), BELAY_ERR_INVALID, "size");
    expect_refused(belay_get_transport_info(0, &(belay_transport_info){0}), BELAY_ERR_INVALID,
                   "size");
}

TEST(the_version_is_three_numbers)
{
    const char *rest = belay_version();
    for (int part = 0; part < 3; part++) {
        size_t digits = strspn(rest, "0123456789");
        expect(digits > 0 && rest[digits] == (part < 2 ? '.' : '\0'));
        rest += digits + 1;
    }
}
