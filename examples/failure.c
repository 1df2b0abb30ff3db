/* The last rank dies in the middle of a job. The others hear of it in a callback, and abort.
 *
 *     cc failure.c -o failure $(pkg-config --cflags --libs belay)
 *     belay run -n 4 -- ./failure
 */
#include <belay.h>
#include <signal.h>
#include <stdio.h>

/* Runs on Belay's callback thread, also if this rank is busy with something else. */
static void on_failure(belay_comm *comm, const belay_failure *failure, void *arg)
{
    (void)comm;
    (void)arg;
    printf("%s, blaming rank %d: %s\n", belay_status_name(failure->cause), failure->rank,
           failure->message);
}

int main(void)
{
    belay_comm *comm;
    belay_token token;
    if (belay_comm_create(NULL, &comm, NULL, &token) < 0) {
        fprintf(stderr, "%s\n", belay_last_error());
        return 1;
    }
    belay_comm_on_failure(comm, on_failure, NULL);

    float loss = 1;
    for (int step = 0; belay_wait(token, BELAY_FOREVER) == BELAY_OK; step++) {
        if (step == 100 && belay_comm_rank(comm) == belay_comm_size(comm) - 1)
            raise(SIGKILL);
        belay_allreduce(comm, &loss, &loss, 1, BELAY_F32, BELAY_AVG, NULL, &token);
    }

    /* Abort needs nothing from the peers. Once it has ended, nothing of comm runs any more. */
    belay_comm_abort(comm, "giving up", NULL, &token);
    printf("abort ended with %s\n", belay_status_name(belay_wait(token, BELAY_FOREVER)));

    belay_comm_destroy(comm, NULL, &token);
    return belay_wait(token, BELAY_FOREVER) != BELAY_OK;
}
