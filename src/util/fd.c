#include "util/fd.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Linux's default ceiling on descriptors. The pages of the bitmap are touched only as needed. */
#define FD_LIMIT (1 << 20)

static _Atomic uint64_t adopted[FD_LIMIT / 64];

static void close_all_in_child(void)
{
    for (int word = 0; word < FD_LIMIT / 64; word++) {
        if (!atomic_load_explicit(&adopted[word], memory_order_relaxed))
            continue;
        for (uint64_t bits = atomic_exchange(&adopted[word], 0); bits; bits &= bits - 1)
            close(word * 64 + __builtin_ctzll(bits));
    }
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, close_all_in_child);
}

int fd_adopt(int fd)
{
    if (fd >= 0 && fd < FD_LIMIT)
        atomic_fetch_or(&adopted[fd / 64], UINT64_C(1) << (fd % 64));
    return fd;
}

void fd_disown(int fd)
{
    if (fd >= 0 && fd < FD_LIMIT)
        atomic_fetch_and(&adopted[fd / 64], ~(UINT64_C(1) << (fd % 64)));
}

void fd_close(int *fd)
{
    if (*fd < 0)
        return;

    int saved = errno;
    /* Forget it first: once closed, the number may be the application's. */
    fd_disown(*fd);
    close(*fd);
    *fd = -1;
    errno = saved;
}

int fd_new_bell(void)
{
    return fd_adopt(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
}

void fd_ring(int bell)
{
    eventfd_write(bell, 1);
}

void fd_silence(int bell)
{
    eventfd_t rings;
    eventfd_read(bell, &rings);
}
