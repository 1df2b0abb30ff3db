/* A rank that does what a test tells it, a line at a time, over the local socket that its argument
 * names: so any launcher can start it. It answers each line with one. A slot is a number for one of
 * its communicators. Only `wait` and `loop` wait.
 *
 *     set NAME VALUE      an option of the next communicator
 *     make_id, use_id HEX
 *     create|join SLOT, destroy SLOT, abort SLOT, agree SLOT
 *     split|shrink|grow SLOT FROM [COLOR]
 *     allreduce SLOT, send|recv SLOT PEER
 *     window SLOT, then signal|wait_signal SLOT PEER INDEX
 *     loop SLOT TIMES MILLISECONDS     sleeps and reduces, so many times
 *     wait                             for all that was posted; gives the first error
 *     joiners                          OK if the last agree has counted one
 *     exit
 */
#include <belay.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SLOTS 8
#define TOKENS 64

static belay_config *config;
static belay_comm *comms[SLOTS];
static belay_token tokens[TOKENS];
static float values[TOKENS];
static int posted;
static belay_agreement agreement;

static belay_status wait_for_all(void)
{
    belay_status first = BELAY_OK;
    for (int i = 0; i < posted; i++) {
        belay_status status = belay_wait(tokens[i], BELAY_FOREVER);
        first = first == BELAY_OK ? status : first;
    }
    posted = 0;
    return first;
}

static belay_status loop(belay_comm *comm, int times, int milliseconds)
{
    belay_status status = BELAY_OK;
    for (int i = 0; i < times && status == BELAY_OK; i++) {
        float value = 0;
        belay_token token;
        usleep((useconds_t)milliseconds * 1000);
        belay_allreduce(comm, &value, &value, 1, BELAY_F32, BELAY_SUM, NULL, &token);
        status = belay_wait(token, BELAY_FOREVER);
    }
    return status;
}

static belay_status post(const char *verb, belay_comm **comm, int first, int second)
{
    static belay_window *window;
    float *value = &values[posted];
    belay_token *token = &tokens[posted++];
    if (!strcmp(verb, "create"))
        return belay_comm_create(config, comm, NULL, token);
    if (!strcmp(verb, "split"))
        return belay_comm_split(comms[first], second, 0, config, comm, NULL, token);
    if (!strcmp(verb, "join"))
        return belay_comm_join(config, comm, NULL, token);
    if (!strcmp(verb, "grow"))
        return belay_comm_grow(comms[first], 1, comm, NULL, token);
    if (!strcmp(verb, "shrink"))
        return belay_comm_shrink(comms[first], NULL, 0, comm, NULL, token);
    if (!strcmp(verb, "agree"))
        return belay_comm_agree(*comm, 1, &agreement, NULL, token);
    if (!strcmp(verb, "destroy"))
        return belay_comm_destroy(*comm, NULL, token);
    if (!strcmp(verb, "abort"))
        return belay_comm_abort(*comm, "the test says \"stop\"", NULL, token);
    if (!strcmp(verb, "allreduce"))
        return belay_allreduce(*comm, value, value, 1, BELAY_F32, BELAY_SUM, NULL, token);
    if (!strcmp(verb, "send"))
        return belay_send(*comm, value, 1, BELAY_F32, first, NULL, token);
    if (!strcmp(verb, "recv"))
        return belay_recv(*comm, value, 1, BELAY_F32, first, NULL, token);
    if (!strcmp(verb, "window"))
        return belay_window_create(*comm, 64, 4, &window, NULL, token);
    if (!strcmp(verb, "signal"))
        return belay_put(window, NULL, 0, first, 0, second, NULL, token);
    if (!strcmp(verb, "wait_signal"))
        return belay_wait_signal(window, first, second, 1, NULL, token);
    return BELAY_ERR_UNSUPPORTED;
}

static void tell_id(FILE *test)
{
    belay_unique_id id;
    if (belay_unique_id_new(&id) == BELAY_OK)
        for (size_t i = 0; i < sizeof id.bytes; i++)
            fprintf(test, "%02x", (unsigned char)id.bytes[i]);
    fputc(' ', test);
}

static belay_status use_id(const char *hex)
{
    belay_unique_id id = {{0}};
    for (size_t i = 0; i < sizeof id.bytes && i < strlen(hex) / 2; i++)
        id.bytes[i] = (char)strtol((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
    return belay_config_set_unique_id(config, &id);
}

static belay_status obey(char *line, FILE *test)
{
    const char *verb = strsep(&line, " \n");
    const char *word = line ? strsep(&line, " \n") : "";
    char *rest = line ? line : "";
    if (!strcmp(verb, "set"))
        return belay_config_set(config, word, rest);
    if (!strcmp(verb, "use_id"))
        return use_id(word);
    if (!strcmp(verb, "wait"))
        return wait_for_all();
    if (!strcmp(verb, "joiners"))
        return agreement.joiners ? BELAY_OK : BELAY_ERR_AGAIN;
    if (!strcmp(verb, "make_id")) {
        tell_id(test);
        return BELAY_OK;
    }

    belay_comm **comm = &comms[strtol(word, NULL, 10) % SLOTS];
    int first = (int)strtol(rest, &rest, 10);
    int second = (int)strtol(rest, NULL, 10);
    return !strcmp(verb, "loop") ? loop(*comm, first, second) : post(verb, comm, first, second);
}

int main(int argc, char **argv)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", argc > 1 ? argv[1] : "");
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0)
        return EXIT_FAILURE;
    FILE *orders = fdopen(fd, "r");
    FILE *test = fdopen(dup(fd), "w");
    config = belay_config_new();
    char line[1024];
    if (!orders || !test || belay_config_get(config, "rank", line, sizeof line) != BELAY_OK)
        return EXIT_FAILURE;

    fprintf(test, "%s %d\n", line, (int)getpid());
    while (fflush(test) == 0 && fgets(line, sizeof line, orders) && strcmp(line, "exit\n") != 0)
        fprintf(test, "%s\n", belay_status_name(obey(line, test)));
    return EXIT_SUCCESS;
}
