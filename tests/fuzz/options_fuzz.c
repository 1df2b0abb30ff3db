/* Options, the launchers' variables, lists of members and unique ids. The input is pairs of a name
 * and a value, each ended by a zero byte. An option that is accepted reads back as something that
 * means the same. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/options.h"
#include "fuzz/input.h"
#include "transport/digest.h"

#define ID_CHECK_BYTES 6

static void try_option(belay_config *config, const char *name, const char *value)
{
    option_id id;
    if (belay_config_set(config, name, value) != BELAY_OK) {
        promise(strlen(belay_last_error()) > 0);
        return;
    }
    promise(option_find(name, &id) == BELAY_OK);
    char first[OPTION_VALUE_MAX];
    char second[OPTION_VALUE_MAX];
    /* A control character becomes a space, which a second reading may trim. */
    for (const char *each = value; *each; each++)
        if ((unsigned char)*each < ' ' || *each == 0x7f)
            return;
    if (id == OPTION_SECRET || belay_config_get(config, name, first, sizeof first) != BELAY_OK)
        return;
    promise(belay_config_set(config, name, first) == BELAY_OK);
    promise(belay_config_get(config, name, second, sizeof second) == BELAY_OK);
    promise(strcmp(first, second) == 0);
}

/* The checksum keeps out accidents, not a fuzzer that knows it. */
static void try_id(input *script)
{
    /* On a config of its own: with an id, `root` reads as a description. */
    belay_config *config = belay_config_new();
    belay_unique_id id;
    input_take(script, &id, sizeof id);
    secret_key hash = digest_key(id.bytes + ID_CHECK_BYTES, sizeof id - ID_CHECK_BYTES);
    bool is_sealed = id.bytes[0] % 2;
    if (is_sealed)
        memcpy(id.bytes, hash.bytes, ID_CHECK_BYTES);
    promise(belay_config_set_unique_id(config, &id) == BELAY_OK || !is_sealed);
    belay_config_free(config);
}

/* As a joiner reads the members' file. */
static void try_members(const char *list)
{
    root_location location;
    while (!root_list_is_empty(list)) {
        const char *rest = list;
        if (root_list_take(&rest, &location) != BELAY_OK)
            return;
        promise(rest > list && location.board.port && location.host[0]);
        list = rest;
    }
}

static bool is_variable(const char *name)
{
    return *name >= 'A' && *name <= 'Z' && !strchr(name, '=');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input script = {data, size};
    belay_config *config = belay_config_new();
    promise(config && clearenv() == 0);
    /* Not setenv, which keeps every value for ever. */
    char *variables[17] = {0};
    size_t variable_count = 0;
    while (script.left) {
        char *name = input_text(&script);
        char *value = input_text(&script);
        if (strcmp(name, "id") == 0)
            try_id(&script);
        else if (strcmp(name, "members") == 0)
            try_members(value);
        else if (is_variable(name) && variable_count + 1 < count_of(variables))
            promise(asprintf(&variables[variable_count++], "%s=%s", name, value) > 0);
        else
            try_option(config, name, value);
        free(name);
        free(value);
    }

    environ = variables;
    char value[OPTION_VALUE_MAX];
    for (option_id id = 0; id < OPTION_COUNT; id++)
        if (id != OPTION_SECRET && belay_config_get(config, option_name(id), value, sizeof value))
            promise(strlen(belay_last_error()) > 0);
    environ = NULL;
    while (variable_count)
        free(variables[--variable_count]);
    belay_config_free(config);
    return 0;
}
