#include "member/neighbours.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "member/timer.h"
#include "util/fd.h"
#include "util/refusal.h"

/* A user's descriptors in flight count against RLIMIT_NOFILE, which is often 1024. So each rank
 * pulls a few parcels at a time, rather than have all pushed at it. */
#define PULLS_MAX 3
#define DIAL_TIMEOUT (60 * SECOND)
#define RETRY_MAX (50 * MILLISECOND)

_Static_assert(RANKS_MAX *PULLS_MAX *PARCEL_FDS < 1024, "a full host stays within the limit");

typedef struct pull {
    neighbours *exchange;
    int rank; /* -1: idle */
    switchboard_call *call;
    int fd;
    struct event readable;
    timer start;
    nanos backoff;
} pull;

struct neighbours {
    abort_scope *scope;
    const roster *group;
    switchboard *board;
    parcel own;
    loop_task *done;
    int asked; /* how far past this rank, so that the ranks do not all begin with the same one */
    pull pulls[PULLS_MAX];
    parcel parcels[];
};

/* One byte says which of a parcel's places the descriptors fill. */
typedef struct envelope {
    uint8_t filled;
    struct iovec data;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(parcel))];
    struct msghdr message;
} envelope;

static void open_envelope(envelope *post)
{
    memset(post, 0, sizeof *post);
    post->data = (struct iovec){&post->filled, 1};
    post->message = (struct msghdr){.msg_iov = &post->data,
                                    .msg_iovlen = 1,
                                    .msg_control = post->control,
                                    .msg_controllen = sizeof post->control};
}

/* ---- Offering ---- */

static void on_asked(void *arg, int fd, const call_greeting *greeting)
{
    (void)greeting;
    const neighbours *exchange = arg;
    envelope post;
    open_envelope(&post);
    struct cmsghdr *header = CMSG_FIRSTHDR(&post.message);
    size_t bytes = 0;
    for (int i = 0; i < PARCEL_FDS; i++) {
        if (exchange->own.fds[i] < 0)
            continue;
        post.filled |= 1U << i;
        memcpy(CMSG_DATA(header) + bytes, &exchange->own.fds[i], sizeof(int));
        bytes += sizeof(int);
    }
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(bytes);
    post.message.msg_controllen = bytes ? CMSG_SPACE(bytes) : 0;

    /* On a failure, such as too many descriptors in flight, the neighbour asks again. */
    (void)sendmsg(fd, &post.message, MSG_NOSIGNAL);
    fd_close(&fd);
}

/* ---- Fetching ---- */

/* 0, or an errno. */
static int receive(int fd, parcel *fetched)
{
    envelope post;
    open_envelope(&post);
    ssize_t got = recvmsg(fd, &post.message, MSG_CMSG_CLOEXEC);
    if (got <= 0)
        return got < 0 ? errno : ECONNRESET;

    int fds[PARCEL_FDS];
    const struct cmsghdr *header = CMSG_FIRSTHDR(&post.message);
    size_t count = 0;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
        count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    if (count)
        memcpy(fds, CMSG_DATA(header), count * sizeof(int));

    size_t used = 0;
    for (int i = 0; i < PARCEL_FDS && used < count; i++)
        if (post.filled & (1U << i))
            fetched->fds[i] = fd_adopt(fds[used++]);
    while (used < count)
        fd_close(&fds[used++]);
    /* The kernel drops the descriptors that this process has no room for. */
    return count == (size_t)__builtin_popcount(post.filled) ? 0 : EMFILE;
}

static void hang_up(pull *fetch)
{
    if (fetch->fd >= 0)
        event_del(&fetch->readable);
    fd_close(&fetch->fd);
}

static void take_next(pull *fetch)
{
    neighbours *exchange = fetch->exchange;
    const roster *group = exchange->group;
    fetch->rank = -1;
    fetch->backoff = MILLISECOND;
    while (exchange->asked < group->size - 1) {
        int rank = (group->rank + ++exchange->asked) % group->size;
        if (roster_are_neighbours(group, group->rank, rank)) {
            fetch->rank = rank;
            timer_poke(&fetch->start);
            return;
        }
    }
}

static void finish_if_complete(neighbours *exchange)
{
    for (int i = 0; i < PULLS_MAX; i++)
        if (exchange->pulls[i].rank >= 0)
            return;
    loop_call(LOOP_CONTROL, exchange->done);
}

static void handle_error(pull *fetch, int error)
{
    const neighbours *exchange = fetch->exchange;
    int rank = exchange->group->rank;
    hang_up(fetch);
    if (error == EMFILE || error == ENFILE) {
        abort_fail(exchange->scope, BELAY_ERR_SYSTEM, rank,
                   "rank %d cannot take the shared memory of rank %d: %s", rank, fetch->rank,
                   strerror(error));
        return;
    }
    timer_set(&fetch->start, clock_now() + fetch->backoff);
    fetch->backoff = nanos_min(2 * fetch->backoff, RETRY_MAX);
}

static void on_readable(evutil_socket_t fd, short what, void *arg)
{
    (void)what;
    pull *fetch = arg;
    int error = receive(fd, &fetch->exchange->parcels[fetch->rank]);
    if (error == EAGAIN)
        return;
    if (error) {
        handle_error(fetch, error);
        return;
    }
    hang_up(fetch);
    take_next(fetch);
    finish_if_complete(fetch->exchange);
}

static void on_dialled(void *arg, int fd, int error)
{
    pull *fetch = arg;
    fetch->call = NULL;
    fetch->fd = fd;
    if (fd < 0) {
        handle_error(fetch, error);
        return;
    }
    event_assign(&fetch->readable, loop_base(LOOP_CONTROL), fd, EV_READ | EV_PERSIST, on_readable,
                 fetch);
    if (event_add(&fetch->readable, NULL) != 0)
        handle_error(fetch, ENOMEM);
}

static void start(loop_task *task)
{
    pull *fetch = container_of(task, pull, start.task);
    const neighbours *exchange = fetch->exchange;
    if (abort_is_halted(exchange->scope))
        return;
    call_route route = roster_route(exchange->group, fetch->rank, NULL);
    call_greeting greeting = {.purpose = CALL_NEIGHBOUR, .rank = exchange->group->rank};
    fetch->call =
        switchboard_dial(exchange->board, &route, &greeting, DIAL_TIMEOUT, on_dialled, fetch);
    if (!fetch->call)
        handle_error(fetch, ENOMEM);
}

belay_status neighbours_start(abort_scope *scope, const roster *group, switchboard *board,
                              const parcel *own, loop_task *done, neighbours **started)
{
    neighbours *exchange = malloc(sizeof *exchange + (size_t)group->size * sizeof(parcel));
    if (!exchange)
        return refuse(BELAY_ERR_SYSTEM, "out of memory for the neighbours' descriptors");
    *exchange =
        (neighbours){.scope = scope, .group = group, .board = board, .own = *own, .done = done};
    for (int rank = 0; rank < group->size; rank++)
        for (int i = 0; i < PARCEL_FDS; i++)
            exchange->parcels[rank].fds[i] = -1;

    switchboard_serve(board, CALL_NEIGHBOUR, on_asked, exchange);
    for (pull *fetch = exchange->pulls; fetch < exchange->pulls + PULLS_MAX; fetch++) {
        fetch->exchange = exchange;
        fetch->fd = -1;
        timer_init(&fetch->start, start);
        take_next(fetch);
    }
    finish_if_complete(exchange);
    *started = exchange;
    return BELAY_OK;
}

const parcel *neighbours_parcels(const neighbours *exchange)
{
    return exchange->parcels;
}

void neighbours_close(neighbours *exchange)
{
    if (!exchange)
        return;
    switchboard_serve(exchange->board, CALL_NEIGHBOUR, NULL, NULL);
    for (pull *fetch = exchange->pulls; fetch < exchange->pulls + PULLS_MAX; fetch++) {
        timer_cancel(&fetch->start);
        switchboard_cancel(fetch->call);
        hang_up(fetch);
    }
    for (int rank = 0; rank < exchange->group->size; rank++)
        for (int i = 0; i < PARCEL_FDS; i++)
            fd_close(&exchange->parcels[rank].fds[i]);
    free(exchange);
}
