/* A whole job in one process, in which the input changes bytes as they come out of the sockets. It
 * reaches every parser with real state behind it: cards, operations' labels, and joining too.
 * Ranks that get nonsense may fail or compute nonsense, but each token must end.
 *
 * A changed card can hold any address, so this runs in a network namespace that leads nowhere. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cluster.h"
#include "fuzz/input.h"
#include "transport/handshake.h"
#include "util/list.h"

#define RANKS 3
#define COUNT 64
#define PATIENCE_MS 30000
#define LAST_STAGE 6 /* but for the destroy */
#define EXIT_SKIPPED 77

/* Of the reads from the start of a stage on, which one is changed, and how. */
typedef struct change {
    uint8_t stage;
    uint8_t read;
    uint16_t offset;
    uint32_t flips;
} change;

static _Atomic uint64_t changes[4];
static atomic_uint reads; /* and the stage, above the low 16 bits */
static bool is_untouched;

static void spoil(void *data, size_t bytes)
{
    unsigned position = reads++;
    for (size_t i = 0; i < count_of(changes); i++) {
        change wanted;
        memcpy(&wanted, &(uint64_t){changes[i]}, sizeof wanted);
        if (position != ((wanted.stage % 9U) << 16 | wanted.read % 64U))
            continue;
        for (size_t each = 0; each < sizeof wanted.flips; each++)
            ((uint8_t *)data)[(wanted.offset + each) % bytes] ^=
                (uint8_t)(wanted.flips >> 8 * each);
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
ssize_t __real_recv(int fd, void *data, size_t bytes, int flags);
ssize_t __wrap_recv(int fd, void *data, size_t bytes, int flags);

ssize_t __wrap_recv(int fd, void *data, size_t bytes, int flags)
{
    ssize_t got = __real_recv(fd, data, bytes, flags);
    if (got > 0 && bytes != sizeof(handshake_message))
        spoil(data, (size_t)got);
    return got;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* Before libFuzzer starts a thread. */
__attribute__((constructor)) static void leave_the_network(void)
{
    cluster *network = cluster_open(&(cluster_plan){.hosts = 1, .rails = 1});
    if (!network) {
        printf("skipped: %s\n", cluster_problem());
        exit(EXIT_SKIPPED);
    }
    cluster_close(network);
}

static belay_config *configure(int rank, int port)
{
    char number[16];
    char root[32];
    snprintf(number, sizeof number, "%d", rank);
    snprintf(root, sizeof root, "127.0.0.1:%d", port);
    const char *timeout = is_untouched ? "20s" : "150ms";
    const char *const options[][2] = {
        {"rank", number}, {"size", "3"},  {"root", root},          {"host", rank ? "b" : "a"},
        {"secret", "x"},  {"log", "off"}, {"op_timeout", timeout}, {"init_timeout", timeout}};
    belay_config *config = belay_config_new();
    for (size_t i = 0; i < count_of(options); i++)
        promise(belay_config_set(config, options[i][0], options[i][1]) == BELAY_OK);
    return config;
}

/* Ends the stage. True if all have ended OK. */
static bool await_all(const belay_token *tokens, int count)
{
    bool are_ok = true;
    for (int i = 0; i < count; i++) {
        belay_status status = belay_wait(tokens[i], PATIENCE_MS);
        promise(status != BELAY_IN_PROGRESS && (status == BELAY_OK || !is_untouched));
        are_ok &= status == BELAY_OK;
    }
    reads = (reads | 0xffff) + 1;
    return are_ok;
}

static void operate(belay_comm **comms)
{
    static int values[3][RANKS][COUNT];
    belay_window *windows[RANKS];
    belay_token tokens[3 * RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        belay_comm *comm = comms[rank];
        belay_allreduce(comm, values[0][rank], values[0][rank], COUNT, BELAY_I32, BELAY_SUM, NULL,
                        &tokens[rank]);
        belay_send(comm, values[1][rank], COUNT, BELAY_I32, (rank + 1) % RANKS, NULL,
                   &tokens[RANKS + rank]);
        belay_recv(comm, values[2][rank], COUNT, BELAY_I32, (rank + RANKS - 1) % RANKS, NULL,
                   &tokens[2 * RANKS + rank]);
    }
    await_all(tokens, 3 * RANKS);

    for (int rank = 0; rank < RANKS; rank++)
        belay_window_create(comms[rank], sizeof values, 1, &windows[rank], NULL, &tokens[rank]);
    await_all(tokens, RANKS);
    for (int rank = 0; rank < RANKS; rank++) {
        belay_put(windows[rank], values[1], COUNT, (rank + 1) % RANKS, 8, 0, NULL, &tokens[rank]);
        belay_wait_signal(windows[rank], (rank + RANKS - 1) % RANKS, 0, 1, NULL,
                          &tokens[RANKS + rank]);
    }
    await_all(tokens, 2 * RANKS);
}

/* The joiner and the grown communicators go after the first RANKS of `comms`. */
static void recover(belay_comm **comms, int port)
{
    belay_token tokens[RANKS];
    belay_token joined;
    belay_config *config = configure(1, port);
    belay_comm_join(config, &comms[RANKS], NULL, &joined);
    belay_config_free(config);

    belay_agreement agreed[RANKS] = {0};
    for (int tries = 0; !agreed[0].joiners && (tries < 2 || is_untouched); tries++) {
        usleep(1000);
        for (int rank = 0; rank < RANKS; rank++)
            belay_comm_agree(comms[rank], 1, &agreed[rank], NULL, &tokens[rank]);
        await_all(tokens, RANKS);
    }
    reads = LAST_STAGE << 16;
    for (int rank = 0; rank < RANKS; rank++)
        belay_comm_grow(comms[rank], 1, &comms[RANKS + 1 + rank], NULL, &tokens[rank]);
    await_all(tokens, RANKS);
    await_all(&joined, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static int jobs;
    input script = {data, size};
    is_untouched = size == 0;
    for (size_t i = 0; i < count_of(changes); i++) {
        uint64_t next;
        input_take(&script, &next, sizeof next);
        changes[i] = next;
    }
    reads = 0;

    int port = 20000 + jobs++ % 10000;
    belay_comm *comms[2 * RANKS + 1] = {0};
    belay_token tokens[2 * RANKS + 1];
    for (int rank = 0; rank < RANKS; rank++) {
        belay_config *config = configure(rank, port);
        promise(belay_comm_create(config, &comms[rank], NULL, &tokens[rank]) == BELAY_IN_PROGRESS);
        belay_config_free(config);
    }
    if (await_all(tokens, RANKS)) {
        operate(comms);
        recover(comms, port);
    }

    int count = 0;
    for (size_t i = 0; i < count_of(comms); i++)
        if (comms[i])
            belay_comm_destroy(comms[i], NULL, &tokens[count++]);
    await_all(tokens, count);
    return 0;
}
