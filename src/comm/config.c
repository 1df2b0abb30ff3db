/* A config, and how it becomes settings: what was set on it comes first, then the BELAY_ variables,
 * then the launcher, then the defaults. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/launcher.h"
#include "comm/option_text.h"
#include "comm/options.h"
#include "comm/secret_file.h"
#include "transport/digest.h"
#include "util/feed.h"
#include "util/refusal.h"

struct belay_config {
    bool has_id;
    belay_unique_id id;
    bool is_set[OPTION_COUNT];
    char values[OPTION_COUNT][OPTION_VALUE_MAX];
};

static const belay_config empty_config;

/* ---- Single options ---- */

static bool is_given(const belay_config *config, option_id id)
{
    return config->is_set[id] || text_from_environment(option_variable(id));
}

/* Leaves an option alone that is not given and has no fixed default. */
static belay_status resolve(const belay_config *config, option_id id, settings *into)
{
    const char *variable = text_from_environment(option_variable(id));
    if (config->is_set[id])
        return option_read(id, option_name(id), config->values[id], into);
    if (variable)
        return option_read(id, option_variable(id), variable, into);
    return option_default(id) ? option_read(id, option_name(id), option_default(id), into)
                              : BELAY_OK;
}

static belay_status resolve_host(const belay_config *config, settings *into)
{
    char name[256] = "";
    if (gethostname(name, sizeof name - 1) != 0)
        return refuse_errno("get the host name");
    snprintf(into->host, sizeof into->host, "%s", name);
    return resolve(config, OPTION_HOST, into);
}

static void cap_rail_timeout(settings *all)
{
    all->rail_timeout = nanos_min(all->rail_timeout, all->peer_timeout / 4);
}

static belay_status resolve_rail_timeout(const belay_config *config, settings *into)
{
    belay_status status = resolve(config, OPTION_PEER_TIMEOUT, into);
    if (status == BELAY_OK)
        status = resolve(config, OPTION_RAIL_TIMEOUT, into);
    cap_rail_timeout(into);
    return status;
}

/* ---- Who is who, and where they meet ---- */

static belay_status resolve_size(const belay_config *config, settings *into)
{
    const launcher *starter = launcher_find();
    into->size = 1;
    if (is_given(config, OPTION_SIZE))
        return resolve(config, OPTION_SIZE, into);
    if (starter)
        return option_read(OPTION_SIZE, starter->size_variable, getenv(starter->size_variable),
                           into);
    return BELAY_OK;
}

static belay_status resolve_rank(const belay_config *config, settings *into)
{
    const launcher *starter = launcher_find();
    belay_status status = resolve_size(config, into);
    into->rank = 0;
    if (status != BELAY_OK)
        return status;
    if (is_given(config, OPTION_RANK))
        return resolve(config, OPTION_RANK, into);
    if (into->size == 1)
        return BELAY_OK;
    if (starter)
        return option_read(OPTION_RANK, starter->rank_variable, getenv(starter->rank_variable),
                           into);
    return refuse(BELAY_ERR_INVALID, "rank: not set, though size is %d; set BELAY_RANK",
                  into->size);
}

static belay_status resolve_root(const belay_config *config, settings *into)
{
    if (config->has_id) {
        into->point.has_id = true;
        into->point.id = config->id;
        return BELAY_OK;
    }
    if (is_given(config, OPTION_ROOT))
        return resolve(config, OPTION_ROOT, into);
    belay_status status = resolve_size(config, into);
    if (status != BELAY_OK || into->size == 1)
        return status;

    const launcher *starter = launcher_find();
    char root[OPTION_VALUE_MAX];
    if (starter && starter->find_root(root, sizeof root))
        return option_read(OPTION_ROOT, starter->name, root, into);
    return refuse(BELAY_ERR_INVALID,
                  "root: not set%s%s%s; give every rank BELAY_ROOT=HOST:PORT, with the host of "
                  "rank 0 and a free port, or a unique id",
                  starter ? ", and " : "", starter ? starter->name : "",
                  starter ? " does not say where rank 0 is" : "");
}

/* After the size. */
static belay_status resolve_secret(const belay_config *config, settings *into)
{
    root_location location;
    if (config->has_id)
        return unique_id_parse(&config->id, &location, &into->key);
    if (is_given(config, OPTION_SECRET))
        return resolve(config, OPTION_SECRET, into);
    if (into->size > 1)
        return secret_file_read(&into->key);
    /* A group of one needs a secret that others know only if it can be joined. */
    if ((into->roots[0] || into->members_file[0]) && secret_file_read(&into->key) == BELAY_OK)
        return BELAY_OK;
    return digest_random(&into->key, sizeof into->key) ? BELAY_OK
                                                       : refuse_errno("get random bytes");
}

static const char *describe_secret(const belay_config *config)
{
    if (config->has_id)
        return "from the unique id";
    if (config->is_set[OPTION_SECRET])
        return "from the config";
    return is_given(config, OPTION_SECRET) ? "from BELAY_SECRET" : "from ~/" SECRET_FILE_NAME;
}

/* ---- All of them ---- */

/* Resolves the option, and those that it depends on. */
static belay_status work_out(const belay_config *config, option_id id, settings *into)
{
    switch (id) {
    case OPTION_RANK:
        return resolve_rank(config, into);
    case OPTION_SIZE:
        return resolve_size(config, into);
    case OPTION_ROOT:
        return resolve_root(config, into);
    case OPTION_HOST:
        return resolve_host(config, into);
    case OPTION_RAIL_TIMEOUT:
        return resolve_rail_timeout(config, into);
    default:
        return resolve(config, id, into);
    }
}

/* A split or a join has these from elsewhere. */
static bool is_about_the_group(option_id id)
{
    return id == OPTION_RANK || id == OPTION_SIZE || id == OPTION_ROOT || id == OPTION_SECRET;
}

static bool is_known_variable(const char *name, size_t length)
{
    for (option_id id = 0; id < OPTION_COUNT; id++)
        if (strlen(option_variable(id)) == length && memcmp(option_variable(id), name, length) == 0)
            return true;
    return false;
}

static void warn_of_unknown_variables(const belay_config *config)
{
    static atomic_bool has_warned;
    settings wanted = {.log = LOG_WARN};
    if (resolve(config, OPTION_LOG, &wanted) != BELAY_OK || wanted.log < LOG_WARN)
        return;

    bool is_first = false;
    for (char **entry = environ; entry && *entry; entry++) {
        size_t length = strcspn(*entry, "=");
        if (strncmp(*entry, "BELAY_", strlen("BELAY_")) != 0 || is_known_variable(*entry, length))
            continue;
        is_first = is_first || !atomic_exchange(&has_warned, true);
        if (is_first)
            log_line(LOG_WARN, "%.*s is not an option and is ignored; `belay info` lists them",
                     (int)length, *entry);
    }
}

static bool has_several_roots(const settings *all)
{
    const char *rest = all->roots;
    root_location first;
    return !root_list_is_empty(rest) && root_list_take(&rest, &first) == BELAY_OK &&
           !root_list_is_empty(rest);
}

belay_status settings_resolve(const belay_config *config, settings *resolved)
{
    config = config ? config : &empty_config;
    /* First, since a misspelt variable may be why what follows is refused. */
    warn_of_unknown_variables(config);

    settings all = {0};
    belay_status status = BELAY_OK;
    for (option_id id = 0; id < OPTION_COUNT && status == BELAY_OK; id++) {
        status = id == OPTION_SECRET ? BELAY_OK : work_out(config, id, &all);
        if (status == BELAY_OK && all.rank >= all.size)
            status = refuse(BELAY_ERR_INVALID, "rank: %d is not below size, which is %d", all.rank,
                            all.size);
    }
    if (status == BELAY_OK && has_several_roots(&all))
        status =
            refuse(BELAY_ERR_INVALID, "root: create takes one host:port; a list is for a join");
    if (status == BELAY_OK)
        status = feed_open(all.feed);
    /* Last, so that a refused create makes no file. */
    if (status == BELAY_OK)
        status = resolve_secret(config, &all);
    if (status == BELAY_OK)
        *resolved = all;
    return status;
}

belay_status settings_resolve_joiner(const belay_config *config, settings *resolved)
{
    config = config ? config : &empty_config;
    warn_of_unknown_variables(config);

    settings all = {0};
    belay_status status = resolve(config, OPTION_ROOT, &all);
    for (option_id id = 0; id < OPTION_COUNT && status == BELAY_OK; id++)
        status = is_about_the_group(id) ? BELAY_OK : work_out(config, id, &all);
    if (status == BELAY_OK && !all.roots[0] && !all.members_file[0])
        status =
            refuse(BELAY_ERR_INVALID, "root: not set; a joiner needs BELAY_ROOT=HOST:PORT,... with "
                                      "the addresses of members, or BELAY_MEMBERS_FILE");
    if (status == BELAY_OK)
        status = feed_open(all.feed);
    /* It is never alone. */
    all.size = RANKS_MAX;
    if (status == BELAY_OK)
        status = resolve_secret(config, &all);
    if (status == BELAY_OK)
        *resolved = all;
    return status;
}

belay_status settings_inherit(const belay_config *config, const settings *parent, settings *child)
{
    *child = *parent;
    /* The file lists the whole job. */
    child->members_file[0] = '\0';
    for (option_id id = 0; config && id < OPTION_COUNT; id++) {
        belay_status status =
            config->is_set[id] && !is_about_the_group(id) ? resolve(config, id, child) : BELAY_OK;
        if (status != BELAY_OK)
            return status;
    }
    cap_rail_timeout(child);
    return BELAY_OK;
}

/* ---- The API ---- */

belay_config *belay_config_new(void)
{
    belay_config *config = calloc(1, sizeof *config);
    if (!config)
        refuse(BELAY_ERR_NO_MEMORY, "out of memory for a config");
    return config;
}

belay_status belay_config_set(belay_config *config, const char *name, const char *value)
{
    if (!config || !name)
        return refuse(BELAY_ERR_INVALID, "%s is NULL", config ? "name" : "config");
    option_id id = 0;
    belay_status status = option_find(name, &id);
    if (status != BELAY_OK)
        return status;
    if (!value)
        return refuse(BELAY_ERR_INVALID, "%s: value is NULL", option_name(id));

    settings trial = {0};
    status = option_read(id, option_name(id), value, &trial);
    if (status == BELAY_OK)
        config->is_set[id] = text_trim(value, config->values[id], OPTION_VALUE_MAX);
    return status;
}

belay_status belay_config_get(const belay_config *config, const char *name, char *value,
                              size_t capacity)
{
    if (!name || !value)
        return refuse(BELAY_ERR_INVALID, "%s is NULL", name ? "value" : "name");
    config = config ? config : &empty_config;
    option_id id = 0;
    settings some = {0};
    belay_status status = option_find(name, &id);
    if (status == BELAY_OK && id != OPTION_SECRET)
        status = work_out(config, id, &some);
    if (status != BELAY_OK)
        return status;

    char text[OPTION_VALUE_MAX];
    if (id == OPTION_SECRET || (id == OPTION_ROOT && config->has_id))
        snprintf(text, sizeof text, "%s", describe_secret(config));
    else
        option_write(id, &some, text);
    size_t bytes = strlen(text) + 1;
    if (bytes > capacity)
        return refuse(BELAY_ERR_INVALID, "%s: the value needs a capacity of %zu", option_name(id),
                      bytes);
    memcpy(value, text, bytes);
    return BELAY_OK;
}

void belay_config_free(belay_config *config)
{
    if (config)
        explicit_bzero(config, sizeof *config);
    free(config);
}

belay_status belay_unique_id_new(belay_unique_id *id)
{
    return belay_unique_id_new_with(NULL, id);
}

belay_status belay_unique_id_new_with(const belay_config *config, belay_unique_id *id)
{
    if (!id)
        return refuse(BELAY_ERR_INVALID, "id is NULL");
    config = config ? config : &empty_config;
    settings some = {0};
    belay_status status = resolve(config, OPTION_RAILS, &some);
    if (status == BELAY_OK)
        status = resolve(config, OPTION_PORTS, &some);
    return status == BELAY_OK
               ? unique_id_make(NULL, some.rails, some.first_port, some.last_port, id)
               : status;
}

belay_status belay_config_set_unique_id(belay_config *config, const belay_unique_id *id)
{
    if (!config || !id)
        return refuse(BELAY_ERR_INVALID, "%s is NULL", config ? "id" : "config");
    root_location location;
    secret_key key;
    belay_status status = unique_id_parse(id, &location, &key);
    if (status == BELAY_OK) {
        config->has_id = true;
        config->id = *id;
    }
    return status;
}
