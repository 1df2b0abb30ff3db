/* Each rank sends to the next and receives from the one before. In a group the two run side by
 * side, so neither has to come first.
 *
 *     cc ring.c -o ring $(pkg-config --cflags --libs belay)
 *     belay run -n 4 -- ./ring
 */
#include <belay.h>
#include <stdio.h>

int main(void)
{
    belay_comm *comm;
    belay_token token;
    if (belay_comm_create(NULL, &comm, NULL, &token) < 0) {
        fprintf(stderr, "%s\n", belay_last_error());
        return 1;
    }
    belay_status status = belay_wait(token, BELAY_FOREVER);

    int rank = belay_comm_rank(comm);
    int size = belay_comm_size(comm);
    int32_t mine = 100 + rank;
    int32_t theirs = 0;
    if (status == BELAY_OK) {
        belay_group_begin();
        belay_send(comm, &mine, 1, BELAY_I32, (rank + 1) % size, NULL, NULL);
        belay_recv(comm, &theirs, 1, BELAY_I32, (rank + size - 1) % size, NULL, NULL);
        belay_group_end(NULL, &token); /* one token for both */
        status = belay_wait(token, BELAY_FOREVER);
    }

    const belay_failure *failure = belay_comm_failure(comm);
    if (status == BELAY_OK)
        printf("sent %d, received %d\n", mine, theirs);
    else
        fprintf(stderr, "%s\n", failure ? failure->message : belay_last_error());

    belay_comm_destroy(comm, NULL, &token);
    belay_wait(token, BELAY_FOREVER);
    return status != BELAY_OK;
}
