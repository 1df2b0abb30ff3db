#include "member/canvass.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "member/lookup.h"
#include "member/members_file.h"
#include "member/timer.h"
#include "transport/dial.h"

#define TRIES_MAX 32
#define DIAL_TIMEOUT (2 * SECOND)
/* A member has this long to itself before the next is tried beside it. */
#define HEAD_START (50 * MILLISECOND)
#define PAUSE_MIN (2 * MILLISECOND)
#define PAUSE_MAX (200 * MILLISECOND)

typedef struct call_try {
    canvass *search;
    switchboard_call *call;
} call_try;

struct canvass {
    canvass_plan plan;
    char list[2 * BELAY_ADDRESSES_MAX + 1];
    const char *next; /* in the list; NULL between rounds */
    timer step;
    nanos pause;
    members_read *reading;
    lookup *looking;
    call_try tries[TRIES_MAX];
    unsigned try_count;
    int refusal;
    bool has_hope; /* in this round, a member may merely have been slow or busy */
    char trouble[96];
};

static void stop(canvass *search)
{
    timer_cancel(&search->step);
    members_read_cancel(search->reading);
    lookup_cancel(search->looking);
    search->reading = NULL;
    search->looking = NULL;
    for (int i = 0; i < TRIES_MAX; i++) {
        switchboard_cancel(search->tries[i].call);
        search->tries[i].call = NULL;
    }
}

static bool is_dialling(const canvass *search)
{
    for (int i = 0; i < TRIES_MAX; i++)
        if (search->tries[i].call)
            return true;
    return false;
}

static void on_dialled(void *arg, int fd, int error)
{
    call_try *tried = arg;
    canvass *search = tried->search;
    tried->call = NULL;
    if (fd >= 0) {
        stop(search);
        search->has_hope = true;
        snprintf(search->trouble, sizeof search->trouble,
                 "a member hung up; is the option name the job's?");
        search->plan.fn(search->plan.arg, fd, 0);
        return;
    }
    /* Only a create could come to own that port. */
    error = error == EBUSY ? EACCES : error;
    snprintf(search->trouble, sizeof search->trouble, "%s", strerror(error));
    if (error == EACCES || error == EPROTONOSUPPORT)
        search->refusal = error;
    search->has_hope |= error == ETIMEDOUT;
    if (search->next && !is_dialling(search))
        timer_poke(&search->step);
}

static void on_found(void *arg, const root_location *found, const char *error)
{
    canvass *search = arg;
    search->looking = NULL;
    if (error)
        snprintf(search->trouble, sizeof search->trouble, "%s", error);
    for (int i = 0; i < found->count; i++) {
        call_try *each = &search->tries[search->try_count++ % TRIES_MAX];
        call_route route = {.board = found->board, .to = found->addresses[i]};
        switchboard_cancel(each->call);
        each->search = search;
        each->call = dial_start(&search->plan.key, &route, &search->plan.greeting, DIAL_TIMEOUT,
                                on_dialled, each);
    }
    timer_set(&search->step, clock_now() + (found->count ? HEAD_START : 0));
}

static void begin_round(void *arg, const char *from_file)
{
    canvass *search = arg;
    search->reading = NULL;
    snprintf(search->list, sizeof search->list, "%s,%s", search->plan.roots, from_file);
    search->next = search->list;
    timer_poke(&search->step);
}

static void pause_for_a_while(canvass *search)
{
    timer_set(&search->step, clock_now() + search->pause);
    search->pause = nanos_min(2 * search->pause, PAUSE_MAX);
}

/* One refusal proves little: a dead member's port may have gone to another job. */
static void end_round(canvass *search)
{
    int refusal = search->has_hope || is_dialling(search) ? 0 : search->refusal;
    search->next = NULL;
    search->refusal = 0;
    search->has_hope = false;
    if (!refusal) {
        pause_for_a_while(search);
        return;
    }
    stop(search);
    search->plan.fn(search->plan.arg, -1, refusal);
}

static void step(loop_task *task)
{
    canvass *search = container_of(task, canvass, step.task);
    if (search->reading || search->looking)
        return;
    if (!search->next) {
        if (search->plan.members_file[0])
            search->reading = members_file_read(search->plan.members_file, begin_round, search);
        if (!search->reading)
            begin_round(search, "");
        return;
    }

    root_location location;
    if (root_list_is_empty(search->next)) {
        end_round(search);
    } else if (root_list_take(&search->next, &location) != BELAY_OK) {
        snprintf(search->trouble, sizeof search->trouble, "members_file holds no host:port");
        timer_poke(&search->step);
    } else if (!(search->looking = lookup_start(&location, on_found, search))) {
        pause_for_a_while(search);
    }
}

canvass *canvass_start(const canvass_plan *plan)
{
    canvass *search = calloc(1, sizeof *search);
    if (!search)
        return NULL;
    search->plan = *plan;
    search->pause = PAUSE_MIN;
    snprintf(search->trouble, sizeof search->trouble, "no address is known, or none answers");
    timer_init(&search->step, step);
    timer_poke(&search->step);
    return search;
}

void canvass_again(canvass *search)
{
    timer_poke(&search->step);
}

void canvass_free(canvass *search)
{
    if (search)
        stop(search);
    free(search);
}

const char *canvass_trouble(const canvass *search)
{
    return search->trouble;
}
