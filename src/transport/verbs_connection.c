#include "transport/verbs_connection.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "util/fd.h"
#include "util/refusal.h"
#include "util/thread.h"

struct verbs_connection {
    wire_plan plan;
    rdma_port *port;
    verbs_queue queue;
    int error;
    char reason[96];

    pthread_mutex_t lock; /* for fd, is_closing and writing is_settled; never held while blocked */
    int fd;
    bool is_closing;
    atomic_bool is_settled;
    atomic_bool peer_may_write;
    atomic_int references; /* the owner's, and one until the queue is destroyed */
};

void connection_free(verbs_connection *connection)
{
    if (atomic_fetch_sub(&connection->references, 1) != 1)
        return;
    pthread_mutex_destroy(&connection->lock);
    free(connection);
}

static void take_down(void *arg)
{
    verbs_connection *connection = arg;
    queue_stop(&connection->queue);
    atomic_store(&connection->peer_may_write, false);
    engine_wake(connection->plan.engine);

    queue_destroy(&connection->queue);
    verbs_devices *devices = connection->plan.devices;
    connection_free(connection);
    devices_release(devices);
}

/* It needs no timeout: the owner has one, and closing shuts the socket down. */
static bool transfer(int fd, char *bytes, size_t length, short direction)
{
    while (length > 0) {
        ssize_t moved = direction == POLLOUT ? send(fd, bytes, length, MSG_NOSIGNAL)
                                             : recv(fd, bytes, length, 0);
        if (moved > 0) {
            bytes += moved;
            length -= (size_t)moved;
        } else if (moved == 0) {
            errno = ECONNRESET;
            return false;
        } else if (errno != EAGAIN ||
                   (poll(&(struct pollfd){fd, direction, 0}, 1, -1) < 0 && errno != EINTR)) {
            return false;
        }
    }
    return true;
}

static belay_status swap(const verbs_connection *connection, void *own, void *peer, size_t length)
{
    if (transfer(connection->fd, own, length, POLLOUT) &&
        transfer(connection->fd, peer, length, POLLIN))
        return BELAY_OK;
    int error = errno;
    refuse(BELAY_ERR_SYSTEM, "the peer did not set up its queue pair: %s", strerror(error));
    errno = error;
    return BELAY_ERR_SYSTEM;
}

static belay_status connect_to_peer(verbs_connection *connection)
{
    verbs_queue *queue = &connection->queue;
    belay_status status = queue_create(queue, connection->port, &connection->plan.memory);
    if (status == BELAY_OK)
        status = swap(connection, &queue->own, &queue->peer, sizeof(queue_card));
    if (status == BELAY_OK)
        status = queue_connect(queue, connection->plan.rail_timeout);
    if (status != BELAY_OK)
        return status;

    /* The peer writes only after this byte, which cannot be sent once the owner has closed. So a
     * connection that is stuck in the calls above counts as closed at once. */
    pthread_mutex_lock(&connection->lock);
    atomic_store(&connection->peer_may_write, !connection->is_closing);
    pthread_mutex_unlock(&connection->lock);
    char ready = 1;
    return swap(connection, &ready, &ready, 1);
}

static void set_up(void *arg)
{
    verbs_connection *connection = arg;
    if (connect_to_peer(connection) != BELAY_OK) {
        connection->error = errno ? errno : EIO;
        snprintf(connection->reason, sizeof connection->reason, "%s", refusal_reason());
    }

    /* Once it is settled, the owner may close and free it at any moment. */
    engine *owner = connection->plan.engine;
    pthread_mutex_lock(&connection->lock);
    fd_close(&connection->fd);
    bool is_closing = connection->is_closing;
    atomic_store(&connection->is_settled, true);
    pthread_mutex_unlock(&connection->lock);

    if (is_closing)
        take_down(connection);
    else
        engine_wake(owner);
}

verbs_connection *connection_open(const wire_plan *plan, int fd)
{
    rdma_port *port = devices_port(plan->devices, plan->nic);
    verbs_connection *connection = port ? calloc(1, sizeof *connection) : NULL;
    if (!connection) {
        fd_close(&fd);
        errno = port ? ENOMEM : ENODEV;
        return NULL;
    }
    connection->plan = *plan;
    connection->port = port;
    connection->fd = fd;
    atomic_init(&connection->references, 2);
    pthread_mutex_init(&connection->lock, NULL);

    devices_hold(plan->devices);
    if (thread_start("belay-rdma", set_up, connection))
        return connection;

    int error = errno;
    devices_release(plan->devices);
    fd_close(&fd);
    pthread_mutex_destroy(&connection->lock);
    free(connection);
    errno = error;
    return NULL;
}

bool connection_is_settled(verbs_connection *connection, connection_outcome *outcome)
{
    if (!atomic_load(&connection->is_settled))
        return false;
    *outcome = (connection_outcome){.queue = connection->error ? NULL : &connection->queue,
                                    .error = connection->error,
                                    .reason = connection->reason};
    return true;
}

void connection_close(verbs_connection *connection)
{
    pthread_mutex_lock(&connection->lock);
    connection->is_closing = true;
    bool is_settled = atomic_load(&connection->is_settled);
    if (!is_settled)
        shutdown(connection->fd, SHUT_RDWR);
    pthread_mutex_unlock(&connection->lock);

    /* With no thread to be had, blocking is better than a queue pair that can still be written. */
    if (is_settled && !thread_start("belay-rdma", take_down, connection))
        take_down(connection);
}

bool connection_is_closed(const verbs_connection *connection)
{
    return !atomic_load(&connection->peer_may_write);
}
