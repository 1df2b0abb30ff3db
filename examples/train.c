/* Data-parallel training that outlives its ranks. Kill any of them: the others go on, and its
 * replacement joins. A pause after each step gives you time for that.
 *
 *     cc train.c train_model.c -o train -lm $(pkg-config --cflags --libs belay)
 *     belay run -n 4 --respawn -- ./train [STEPS [PAUSE_MS]]
 */
#include "train_model.h"

#include <belay.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define REPORT_EVERY 25
#define NO_MODEL (-1)

static belay_token token;

static belay_status finish(belay_status posted)
{
    return posted < 0 ? posted : belay_wait(token, BELAY_FOREVER);
}

/* A rank that the others have left out exits, and comes back as a joiner. */
static void require(belay_status posted, const char *what)
{
    belay_status status = finish(posted);
    if (status == BELAY_OK)
        return;
    fprintf(stderr, "%s: %s %s\n", what, belay_status_name(status),
            posted < 0 ? belay_last_error() : "");
    exit(1);
}

static void report_step(belay_comm *comm, int step, const gradient *average)
{
    if (belay_comm_rank(comm) == 0 && (step == 1 || step % REPORT_EVERY == 0))
        printf("step %4d   %d ranks   loss %.4f   accuracy %3.0f%%\n", step, belay_comm_size(comm),
               average->loss, 100 * average->accuracy);
}

static belay_comm *move_on(belay_comm *old, belay_comm *next)
{
    require(belay_comm_destroy(old, NULL, &token), "destroy");
    belay_loss loss = {.size = sizeof loss};
    for (int i = 0; belay_comm_rank(next) == 0 && i < belay_comm_loss_count(next); i++)
        if (belay_comm_get_loss(next, i, &loss) == BELAY_OK)
            printf("%s; %d ranks go on\n", loss.message, belay_comm_size(next));
    return next;
}

static int slot_of(const belay_comm *comm)
{
    return belay_comm_slot(comm, belay_comm_rank(comm));
}

/* Each round either trains a step, or brings joiners up to date from rank 0, the oldest member. */
static belay_comm *train(belay_comm *comm, model *net, int steps, struct timespec pause)
{
    for (bool has_joiners = net->step == NO_MODEL; has_joiners || net->step < steps;) {
        gradient average;
        model copy;
        belay_status posted;
        if (has_joiners) {
            posted = belay_broadcast(comm, net, &copy, sizeof copy, BELAY_U8, 0, NULL, &token);
        } else {
            model_gradient(net, slot_of(comm), &average);
            posted = belay_allreduce(comm, &average, &average, GRADIENT_FLOATS, BELAY_F32,
                                     BELAY_AVG, NULL, &token);
        }

        /* It may have ended OK here and failed elsewhere: all use the result, or none does. */
        belay_agreement agreed;
        require(belay_comm_agree(comm, finish(posted) == BELAY_OK, &agreed, NULL, &token), "agree");
        if (agreed.flags && has_joiners) {
            *net = copy;
            has_joiners = false;
            if (net->step == NO_MODEL)
                return comm;
        } else if (agreed.flags) {
            model_apply(net, &average);
            report_step(comm, net->step, &average);
        }

        belay_comm *next = NULL;
        if (agreed.failed || !agreed.flags) {
            require(belay_comm_shrink(comm, NULL, 0, &next, NULL, &token), "shrink");
        } else if (agreed.joiners) {
            require(belay_comm_grow(comm, agreed.joiners, &next, NULL, &token), "grow");
            has_joiners = true;
        }
        comm = next ? move_on(comm, next) : comm;
        nanosleep(&pause, NULL);
    }
    return comm;
}

static int read_count(const char *text)
{
    char *end;
    long count = strtol(text, &end, 10);
    if (end != text && !*end && count >= 0 && count <= INT_MAX)
        return (int)count;
    fprintf(stderr, "\"%s\" is not a count. Usage: train [STEPS [PAUSE_MS]]\n", text);
    exit(2);
}

int main(int argc, char **argv)
{
    int steps = argc > 1 ? read_count(argv[1]) : 400;
    int pause_ms = argc > 2 ? read_count(argv[2]) : 0;
    setvbuf(stdout, NULL, _IOLBF, 0);

    model net;
    model_init(&net);
    belay_comm *comm;
    bool joins = belay_should_join(NULL);
    if (joins) {
        require(belay_comm_join(NULL, &comm, NULL, &token), "join");
        net.step = NO_MODEL;
    } else {
        require(belay_comm_create(NULL, &comm, NULL, &token), "create");
    }
    printf("pid %d %s slot %d\n", getpid(), joins ? "joins in" : "starts in", slot_of(comm));

    comm = train(comm, &net, steps, (struct timespec){pause_ms / 1000, pause_ms % 1000 * 1000000L});
    if (net.step == NO_MODEL)
        fprintf(stderr, "every rank that had the model has died\n");
    else
        printf("done after %d steps: the model's checksum is %08x\n", net.step,
               model_checksum(&net));
    require(belay_comm_destroy(comm, NULL, &token), "destroy");
    return net.step == NO_MODEL;
}
