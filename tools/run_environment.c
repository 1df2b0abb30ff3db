#include "run_environment.h"

#include "cli.h"

#include <belay.h>
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#define LOOPBACK "127.0.0.1"
/* From the root's port to that of torch's store: 29400 gives the usual 29500. The next port up is
 * what people give their next job. */
#define STORE_PORT_OFFSET 100
#define DROP_IN "libnccl.so.2"

/* The socket stays bound for the life of the job and never listens: the kernel then gives its port
 * to nobody else, while rank 0 can still listen on it. 0 on failure. */
static int reserve_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (holder < 0 || bind(holder, (struct sockaddr *)&address, length) != 0 ||
        setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        getsockname(holder, (struct sockaddr *)&address, &length) != 0)
        return 0;
    return ntohs(address.sin_port);
}

static bool set_local_root(void)
{
    int port = reserve_port();
    char root[32];
    snprintf(root, sizeof root, LOOPBACK ":%d", port);
    return port && setenv("BELAY_ROOT", root, 1) == 0;
}

static bool set_random_secret(void)
{
    uint64_t words[4];
    if (getentropy(words, sizeof words) != 0)
        return false;
    char secret[2 * sizeof words + 1];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        snprintf(secret + 16 * i, 17, "%016" PRIx64, words[i]);
    return setenv("BELAY_SECRET", secret, 1) == 0;
}

static bool set_belay_variables(const run_request *asked)
{
    if (!set_number_variable("BELAY_SIZE", asked->nodes * asked->ranks) ||
        (asked->root && setenv("BELAY_ROOT", asked->root, 1) != 0) ||
        (asked->joins ? setenv("BELAY_JOIN", "1", 1) : unsetenv("BELAY_JOIN")) != 0)
        return false;
    if (!run_is_whole_job(asked))
        return true;
    return (asked->root || set_local_root()) &&
           (is_variable_set("BELAY_SECRET") || set_random_secret());
}

static bool set_store(const char *host, int port)
{
    return (is_variable_set("MASTER_ADDR") || setenv("MASTER_ADDR", host, 1) == 0) &&
           (is_variable_set("MASTER_PORT") || set_number_variable("MASTER_PORT", port));
}

static bool set_store_beside_root(void)
{
    /* A bad BELAY_ROOT is for the ranks to report. */
    char root[BELAY_ADDRESSES_MAX];
    if (belay_config_get(NULL, "root", root, sizeof root) != BELAY_OK)
        return true;
    root[strcspn(root, ", ")] = '\0';
    char *colon = strrchr(root, ':');
    if (!colon)
        return true;

    int port = (int)strtol(colon + 1, NULL, 10);
    *colon = '\0';
    root[strcspn(root, "]")] = '\0';
    int offset = port + STORE_PORT_OFFSET > UINT16_MAX ? -STORE_PORT_OFFSET : STORE_PORT_OFFSET;
    return set_store(root + (root[0] == '['), port + offset);
}

static bool set_local_store(void)
{
    int port = reserve_port();
    return port && set_store(LOOPBACK, port);
}

static bool set_torchrun_variables(const run_request *asked)
{
    int size = asked->nodes * asked->ranks;
    /* Frameworks start workers of their own unless they see a run id. With an agent's store, rank 0
     * would open none. */
    return setenv("TORCHELASTIC_RUN_ID", "none", 0) == 0 &&
           unsetenv("TORCHELASTIC_USE_AGENT_STORE") == 0 &&
           set_number_variable("TORCHELASTIC_MAX_RESTARTS",
                               asked->respawns ? asked->max_respawns : 0) &&
           setenv("ROLE_NAME", "default", 1) == 0 && set_number_variable("WORLD_SIZE", size) &&
           set_number_variable("ROLE_WORLD_SIZE", size) &&
           set_number_variable("LOCAL_WORLD_SIZE", asked->ranks) &&
           set_number_variable("GROUP_RANK", asked->node_rank) &&
           set_number_variable("GROUP_WORLD_SIZE", asked->nodes) &&
           (run_is_whole_job(asked) ? set_local_store() : set_store_beside_root());
}

static bool add_to_list(const char *variable, const char *entry, bool is_first)
{
    const char *old = getenv(variable);
    if (!old || !*old)
        return setenv(variable, entry, 1) == 0;

    char *list;
    if (asprintf(&list, "%s:%s", is_first ? entry : old, is_first ? old : entry) < 0)
        return false;
    bool is_done = setenv(variable, list, 1) == 0;
    free(list);
    return is_done;
}

/* The tool's run path leads to its library in every layout, and the drop-in lies below that. */
static bool find_drop_in(char path[PATH_MAX])
{
    Dl_info library;
    char folder[PATH_MAX] = ".";
    if (dladdr(belay_version(), &library))
        snprintf(folder, sizeof folder, "%s", library.dli_fname);
    char guess[PATH_MAX];
    snprintf(guess, sizeof guess, "%s/belay/nccl/" DROP_IN, dirname(folder));
    if (!realpath(guess, path)) {
        cli_say("--nccl: %s: %s", guess, strerror(errno));
        return false;
    }
    if (strchr(path, ':')) {
        cli_say("--nccl: the loader cannot preload a path with a colon: %s", path);
        return false;
    }
    return true;
}

/* After the user's own, since a sanitizer's runtime must come first. */
static bool preload(char *path)
{
    if (!strchr(path, ' '))
        return add_to_list("LD_PRELOAD", path, false);
    /* A space would end the entry in LD_PRELOAD, but not in the search path. */
    return add_to_list("LD_LIBRARY_PATH", dirname(path), true) &&
           add_to_list("LD_PRELOAD", DROP_IN, false);
}

bool environment_set_for_job(const run_request *asked)
{
    char drop_in[PATH_MAX];
    if (asked->preloads_nccl && !find_drop_in(drop_in))
        return false;
    if (set_belay_variables(asked) && set_torchrun_variables(asked) &&
        (!asked->preloads_nccl || preload(drop_in)))
        return true;
    cli_say("cannot start the job: %s", strerror(errno));
    return false;
}

bool environment_set_for_rank(const run_request *asked, int local_rank, int respawn)
{
    int rank = run_first_rank(asked) + local_rank;
    return set_number_variable("BELAY_RANK", rank) && set_number_variable("RANK", rank) &&
           set_number_variable("ROLE_RANK", rank) &&
           set_number_variable("LOCAL_RANK", local_rank) &&
           set_number_variable("TORCHELASTIC_RESTART_COUNT", respawn) &&
           (!respawn || setenv("BELAY_JOIN", "1", 1) == 0);
}
