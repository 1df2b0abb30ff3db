#include "transport/tcp_strand.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "progress/spin.h"
#include "util/fd.h"
#include "util/thread.h"

/* Also holds the greeting: an envelope without a payload, which says that this end has joined. */
#define QUEUE_DEPTH (2 * TCP_PAYLOADS_MAX)
/* Waking takes as long as a payload does, so the thread waits this long for the next one. */
#define SPIN_TIME (200 * MICROSECOND)

typedef struct parcel {
    envelope cover;
    const void *payload;
} parcel;

struct strand {
    engine *engine;
    wire_memory memory;
    int fd;
    int bell;

    /* The wire writes these. */
    parcel queue[QUEUE_DEPTH];
    atomic_uint queued;
    atomic_uint taken;
    atomic_bool must_drain;
    atomic_bool must_stop;

    /* Each is set by the side that sleeps, and cleared by the side that wakes it. */
    atomic_bool wants_bell;
    atomic_bool wants_pass;

    /* The thread writes these. */
    atomic_uint sent;
    envelope arrivals[QUEUE_DEPTH];
    atomic_uint landed;
    atomic_bool is_joined;
    atomic_int error;
    atomic_bool has_ended;
    _Atomic uint64_t bytes_written;
    _Atomic uint64_t payload_read;

    /* The thread's own. */
    struct iovec unsent[2];
    int send_error;
    envelope incoming;
    size_t incoming_read; /* of the envelope and its payload */
};

/* ---- The thread ---- */

/* The peer's acknowledgements order this thread's use of a slot with the link's. ThreadSanitizer
 * cannot see into the peer, so these go past the functions that it watches. */
static ssize_t send_unwatched(int fd, struct iovec parts[2])
{
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    return syscall(SYS_sendmsg, fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static ssize_t receive_unwatched(int fd, void *place, size_t bytes)
{
    return syscall(SYS_recvfrom, fd, place, bytes, MSG_DONTWAIT, NULL, NULL);
}

static bool has_output(const strand *self)
{
    return !self->send_error && atomic_load(&self->queued) != atomic_load(&self->sent);
}

static bool write_some(strand *self)
{
    if (!stream_has_unsent(self->unsent)) {
        parcel *next = &self->queue[atomic_load(&self->sent) % QUEUE_DEPTH];
        self->unsent[0] = (struct iovec){&next->cover, sizeof next->cover};
        self->unsent[1] = (struct iovec){(void *)next->payload, next->cover.header.bytes};
    }
    ssize_t written = send_unwatched(self->fd, self->unsent);
    if (written < 0) {
        self->send_error = errno == EAGAIN || errno == EINTR ? 0 : errno;
        return false;
    }
    stream_note_written(self->unsent, (size_t)written);
    atomic_fetch_add(&self->bytes_written, (uint64_t)written);
    if (!stream_has_unsent(self->unsent))
        atomic_fetch_add(&self->sent, 1);
    return true;
}

/* Gives 0 or an error. */
static int finish_incoming(strand *self)
{
    self->incoming_read = 0;
    if (!atomic_exchange(&self->is_joined, true))
        return 0;
    unsigned landed = atomic_load(&self->landed);
    if (landed - atomic_load(&self->taken) == QUEUE_DEPTH)
        return EPROTO;
    self->arrivals[landed % QUEUE_DEPTH] = self->incoming;
    atomic_store(&self->landed, landed + 1);
    if (atomic_exchange(&self->wants_pass, false))
        engine_wake(self->engine);
    return 0;
}

/* Reads to the end of one frame. Gives 0, EAGAIN if the socket ran dry first, or an error. */
static int read_frame(strand *self)
{
    const frame_header *due = &self->incoming.header;
    for (;;) {
        bool has_envelope = self->incoming_read >= sizeof self->incoming;
        size_t done = self->incoming_read - (has_envelope ? sizeof self->incoming : 0);
        size_t missing = (has_envelope ? due->bytes : sizeof self->incoming) - done;
        char *place = has_envelope ? wire_landing_place(&self->memory, due->offset, due->bytes)
                                   : (char *)&self->incoming;
        if (!place)
            return EMSGSIZE;
        if (missing == 0)
            return finish_incoming(self);

        ssize_t got = receive_unwatched(self->fd, place + done, missing);
        if (got <= 0)
            return got == 0 ? EPIPE : errno == EINTR ? EAGAIN : errno;
        self->incoming_read += (size_t)got;
        atomic_fetch_add(&self->payload_read, has_envelope ? (uint64_t)got : 0);
    }
}

/* What the peer sent before it went is read first. */
static bool is_draining(const strand *self)
{
    return self->send_error || atomic_load(&self->must_drain);
}

/* What the socket is ready for. Unlike a read, asking does not lock it against the peer's bytes. */
static int await_socket(strand *self, bool may_sleep)
{
    if (may_sleep)
        atomic_store(&self->wants_bell, true);
    struct pollfd watched[] = {{.fd = self->fd, .events = POLLIN}, {self->bell, POLLIN, 0}};
    if (has_output(self))
        watched[0].events |= POLLOUT;
    int ready = poll(watched, count_of(watched), may_sleep ? -1 : 0);
    if (may_sleep)
        atomic_store(&self->wants_bell, false);
    if (watched[1].revents)
        fd_silence(self->bell);
    return ready < 0 ? POLLIN | (watched[0].events & POLLOUT) : watched[0].revents;
}

/* Returns the error that ended it, or 0 if it was told to stop. */
static int carry(strand *self)
{
    nanos moved_at = clock_raw();
    while (!atomic_load(&self->must_stop)) {
        bool is_idle = clock_raw() - moved_at > SPIN_TIME || spin_is_crowded();
        int ready = await_socket(self, is_idle && !is_draining(self));
        bool moved = (ready & POLLOUT) && has_output(self) && write_some(self);
        bool is_last_look = is_draining(self);
        if ((ready & ~POLLOUT) || is_last_look) {
            int error = read_frame(self);
            if (error == EAGAIN && is_last_look)
                return self->send_error ? self->send_error : EPIPE;
            if (error && error != EAGAIN)
                return error;
            moved = true;
        }
        if (moved)
            moved_at = clock_raw();
        else
            spin_yield();
    }
    return 0;
}

static void run(void *arg)
{
    strand *self = arg;
    engine *waker = self->engine;
    atomic_store(&self->error, carry(self));
    /* From here on it may be freed. */
    atomic_store(&self->has_ended, true);
    engine_wake(waker);
}

/* ---- The wire's side ---- */

static atomic_int strands_in_process;

/* A job can do without strands, but not without links or its own files. Linux gives out the lowest
 * free number, so this leaves those at least half of the process's descriptors. */
static bool is_spare(int fd)
{
    struct rlimit limit;
    return fd >= 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd < limit.rlim_cur / 2;
}

strand *strand_open(engine *waker, const wire_memory *memory, int fd)
{
    strand *self = malloc(sizeof *self);
    if (!self) {
        fd_close(&fd);
        return NULL;
    }
    *self =
        (strand){.engine = waker, .memory = *memory, .fd = fd, .bell = fd_new_bell(), .queued = 1};
    bool has_room = atomic_fetch_add(&strands_in_process, 1) < PROCESS_STRANDS_MAX;
    if (has_room && is_spare(fd) && is_spare(self->bell) && thread_start("belay-tcp", run, self))
        return self;
    strand_free(self);
    return NULL;
}

bool strand_is_joined(const strand *self)
{
    return atomic_load(&self->is_joined);
}

int strand_error(const strand *self)
{
    return atomic_load(&self->error);
}

bool strand_send(strand *self, const envelope *cover, const void *payload)
{
    unsigned queued = atomic_load(&self->queued);
    if (!strand_is_joined(self) || queued - atomic_load(&self->sent) == QUEUE_DEPTH)
        return false;
    self->queue[queued % QUEUE_DEPTH] = (parcel){*cover, payload};
    atomic_store(&self->queued, queued + 1);
    if (atomic_exchange(&self->wants_bell, false))
        fd_ring(self->bell);
    return true;
}

const envelope *strand_peek(const strand *self)
{
    unsigned taken = atomic_load(&self->taken);
    return atomic_load(&self->landed) == taken ? NULL : &self->arrivals[taken % QUEUE_DEPTH];
}

void strand_take(strand *self)
{
    atomic_fetch_add(&self->taken, 1);
}

void strand_drain(strand *self)
{
    if (!atomic_exchange(&self->must_drain, true))
        fd_ring(self->bell);
}

void strand_rest(strand *self)
{
    atomic_store(&self->wants_pass, true);
}

wire_pulse strand_pulse(const strand *self)
{
    bool has_unsent = atomic_load(&self->queued) != atomic_load(&self->sent);
    wire_pulse pulse = stream_pulse(self->fd, atomic_load(&self->bytes_written));
    pulse.progress += atomic_load(&self->payload_read);
    pulse.is_drained &= !has_unsent;
    return pulse;
}

void strand_close(strand *self)
{
    atomic_store(&self->must_stop, true);
    fd_ring(self->bell);
    /* The descriptor is the thread's until it ends. This tells the peer now, waits for a write that
     * is under way, and fails the next. */
    (void)shutdown(self->fd, SHUT_RDWR);
}

bool strand_is_closed(const strand *self)
{
    return atomic_load(&self->has_ended);
}

void strand_free(strand *self)
{
    atomic_fetch_sub(&strands_in_process, 1);
    fd_close(&self->fd);
    fd_close(&self->bell);
    free(self);
}
