/* Polls an allreduce while computing.
 *
 *     cc overlap.c -o overlap $(pkg-config --cflags --libs belay)
 *     belay run -n 4 -- ./overlap
 */
#include <belay.h>
#include <stdio.h>

#define COUNT (1 << 20)

static float gradients[COUNT];

int main(void)
{
    belay_comm *comm;
    belay_token token;
    if (belay_comm_create(NULL, &comm, NULL, &token) < 0) {
        fprintf(stderr, "%s\n", belay_last_error());
        return 1;
    }
    belay_status status = belay_wait(token, BELAY_FOREVER);

    double pi = 0;
    long terms = 0;
    if (status == BELAY_OK) {
        for (int i = 0; i < COUNT; i++)
            gradients[i] = (float)(belay_comm_rank(comm) + 1);
        belay_allreduce(comm, gradients, gradients, COUNT, BELAY_F32, BELAY_SUM,
                        BELAY_OPTS(.timeout_ms = 60000), &token);
        do {
            for (int i = 0; i < 10000; i++, terms++) /* any work that leaves the buffer alone */
                pi += (terms % 2 ? -4.0 : 4.0) / (double)(2 * terms + 1);
        } while ((status = belay_test(token)) == BELAY_IN_PROGRESS);
    }

    const belay_failure *failure = belay_comm_failure(comm);
    if (status == BELAY_OK)
        printf("the sum is %g; meanwhile %ld terms gave pi as %.3f\n", gradients[0], terms, pi);
    else
        fprintf(stderr, "%s\n", failure ? failure->message : belay_last_error());

    belay_comm_destroy(comm, NULL, &token);
    belay_wait(token, BELAY_FOREVER);
    return status != BELAY_OK;
}
