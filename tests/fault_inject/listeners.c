#include "fault_inject/listeners.h"

#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include "harness/process.h"

static void add_if_listening(int fd, void *arg)
{
    listeners *found = arg;
    int listens = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) != 0 ||
        !listens)
        return;

    expect(found->count < LISTENERS_MAX);
    struct sockaddr_storage *address = &found->addresses[found->count];
    socklen_t *length = &found->lengths[found->count];
    *length = sizeof *address;
    if (getsockname(fd, (struct sockaddr *)address, length) != 0)
        return;
    found->count++;
    if (address->ss_family != AF_UNIX) {
        /* The port has the same place in both families. */
        struct sockaddr_in *loopback = (struct sockaddr_in *)address;
        *loopback =
            (struct sockaddr_in){AF_INET, loopback->sin_port, {htonl(INADDR_LOOPBACK)}, {0}};
        *length = sizeof *loopback;
    }
}

listeners find_listeners(void)
{
    listeners found = {0};
    process_each_descriptor(add_if_listening, &found);
    return found;
}

int call(const listeners *found, int which, const void *words, size_t length)
{
    int fd = socket(found->addresses[which].ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    expect(fd >= 0);
    expect(connect(fd, (const struct sockaddr *)&found->addresses[which], found->lengths[which]) ==
           0);
    expect_equal(send(fd, words, length, MSG_NOSIGNAL), length);
    return fd;
}

size_t expect_hung_up_on(int fd)
{
    char answer[256];
    for (size_t heard = 0;;) {
        expect_equal(poll(&(struct pollfd){fd, POLLIN, 0}, 1, PATIENCE_MS), 1);
        ssize_t got = read(fd, answer, sizeof answer);
        if (got <= 0) {
            close(fd);
            return heard;
        }
        heard += (size_t)got;
    }
}

uint64_t strangers(const job_rank *self)
{
    belay_comm_stats stats = {.size = sizeof stats};
    expect_status(belay_comm_get_stats(self->comm, &stats), BELAY_OK);
    return stats.strangers;
}
