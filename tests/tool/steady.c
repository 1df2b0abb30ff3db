/* A program to rehearse faults on: checked allreduces for so many seconds.
 *
 *     tool_steady SECONDS [shrink]
 *
 * With `shrink` it goes on without the ranks that are lost. */
#include <belay.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli.h"

#define COUNT 65536

static bool ends_ok(belay_status posted, const belay_token *token)
{
    return posted == BELAY_IN_PROGRESS && belay_wait(*token, BELAY_FOREVER) == BELAY_OK;
}

int main(int argc, char **argv)
{
    static int values[COUNT];
    belay_comm *comm;
    belay_token token;
    if (argc < 2 || !ends_ok(belay_comm_create(NULL, &comm, NULL, &token), &token))
        return EXIT_FAILURE;

    double end = seconds_now() + strtod(argv[1], NULL);
    for (bool is_over = false; !is_over; usleep(2000)) {
        for (int i = 0; i < COUNT; i++)
            values[i] = i ? i : seconds_now() > end;
        if (ends_ok(
                belay_allreduce(comm, values, values, COUNT, BELAY_I32, BELAY_SUM, NULL, &token),
                &token)) {
            for (int i = 1; i < COUNT; i++)
                if (values[i] != i * belay_comm_size(comm))
                    abort();
            is_over = values[0];
            continue;
        }
        belay_comm *failed = comm;
        if (argc < 3 || !ends_ok(belay_comm_shrink(failed, NULL, 0, &comm, NULL, &token), &token))
            return EXIT_FAILURE;
        belay_comm_destroy(failed, NULL, NULL);
    }
    return ends_ok(belay_comm_destroy(comm, NULL, &token), &token) ? EXIT_SUCCESS : EXIT_FAILURE;
}
