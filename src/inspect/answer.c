#include "inspect/answer.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "progress/loop.h"
#include "util/fd.h"

/* So that callers who do not read hold a bounded amount of memory, for a bounded time. */
#define ANSWERS_MAX 16
#define ANSWER_PATIENCE (10 * SECOND)

typedef struct answer {
    int fd;
    size_t ops_wanted;
    secret_key key;
    answer_fn compose;
    nanos deadline;
    report_draft draft;
    size_t sent;
    struct event due;
} answer;

static answer *under_way[ANSWERS_MAX];

static void forget_in_child(void)
{
    for (int i = 0; i < ANSWERS_MAX; i++)
        under_way[i] = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static void finish(answer **place)
{
    fd_close(&(*place)->fd);
    free((*place)->draft.bytes);
    free(*place);
    *place = NULL;
}

static void go_on(evutil_socket_t fd, short what, void *arg);

static void wait_for(answer **place, short what, nanos at_most)
{
    answer *self = *place;
    struct timeval wait = clock_timeval(at_most);
    if (event_assign(&self->due, loop_base(LOOP_CONTROL), what ? self->fd : -1, what, go_on,
                     place) != 0 ||
        event_add(&self->due, &wait) != 0)
        finish(place);
}

static void go_on(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    answer **place = arg;
    answer *self = *place;
    if (!self->draft.bytes && !self->compose(&self->draft, self->ops_wanted, &self->key)) {
        finish(place);
        return;
    }

    ssize_t sent =
        send(self->fd, self->draft.bytes + self->sent, self->draft.size - self->sent, MSG_NOSIGNAL);
    bool is_broken = sent < 0 && errno != EAGAIN;
    self->sent += sent < 0 ? 0 : (size_t)sent;
    nanos left = self->deadline - clock_raw();
    if (is_broken || self->sent == self->draft.size || left <= 0)
        finish(place);
    else
        wait_for(place, EV_WRITE, left);
}

void answer_start(int fd, const call_greeting *greeting, const secret_key *key, nanos delay,
                  answer_fn compose)
{
    answer **place = under_way;
    while (place < under_way + ANSWERS_MAX && *place)
        place++;
    if (place == under_way + ANSWERS_MAX || !(*place = malloc(sizeof **place))) {
        fd_close(&fd);
        return;
    }
    **place = (answer){.fd = fd,
                       .ops_wanted = greeting->word[GREETING_OPS],
                       .key = *key,
                       .compose = compose,
                       .deadline = clock_raw() + ANSWER_PATIENCE};
    wait_for(place, 0, delay);
}
