/* An all-to-all from puts and signals, three times over.
 *
 *     cc put_alltoall.c -o put_alltoall $(pkg-config --cflags --libs belay)
 *     belay run -n 3 -- ./put_alltoall
 *
 * Rounds take the two halves of the window in turn. A peer cannot put into a half that this rank is
 * still reading: to be two rounds ahead, it would need this rank's signal for the round between.
 */
#include <belay.h>
#include <stdio.h>
#include <stdlib.h>

static belay_status alltoall(belay_window *window, const int *send, int rank, int size, int round)
{
    size_t own_place = (size_t)(round % 2 * size + rank) * sizeof(int);
    belay_token token;
    belay_group_begin();
    for (int peer = 0; peer < size; peer++) {
        belay_put(window, &send[peer], sizeof(int), peer, own_place, 0, NULL, NULL);
        belay_wait_signal(window, peer, 0, (uint64_t)round, NULL, NULL);
    }
    /* The group's token has the first error, be it a refusal or a failure. */
    belay_group_end(NULL, &token);
    return belay_wait(token, BELAY_FOREVER);
}

static belay_status exchange(belay_comm *comm)
{
    int rank = belay_comm_rank(comm);
    int size = belay_comm_size(comm);
    int *send = calloc((size_t)size, sizeof(int));
    if (!send)
        return BELAY_ERR_NO_MEMORY;

    belay_window *window;
    belay_token token;
    belay_window_create(comm, 2 * (size_t)size * sizeof(int), 1, &window, NULL, &token);
    belay_status status = belay_wait(token, BELAY_FOREVER);
    for (int round = 1; round <= 3 && status == BELAY_OK; round++) {
        for (int peer = 0; peer < size; peer++)
            send[peer] = 100 * round + 10 * rank + peer;
        status = alltoall(window, send, rank, size, round);
        if (status != BELAY_OK)
            break;

        const int *halves = belay_window_base(window);
        printf("round %d:", round);
        for (int peer = 0; peer < size; peer++)
            printf(" %d", halves[round % 2 * size + peer]);
        printf("\n");
    }
    free(send);
    return status;
}

int main(void)
{
    belay_comm *comm;
    belay_token token;
    if (belay_comm_create(NULL, &comm, NULL, &token) < 0) {
        fprintf(stderr, "%s\n", belay_last_error());
        return 1;
    }
    belay_status status = belay_wait(token, BELAY_FOREVER);
    if (status == BELAY_OK)
        status = exchange(comm);
    if (status != BELAY_OK) {
        const belay_failure *failure = belay_comm_failure(comm);
        fprintf(stderr, "%s\n", failure ? failure->message : belay_status_name(status));
    }

    /* This destroys the window too. */
    belay_comm_destroy(comm, NULL, &token);
    return belay_wait(token, BELAY_FOREVER) != BELAY_OK || status != BELAY_OK;
}
