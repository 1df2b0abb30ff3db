#include "watchdog/life.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/fd.h"
#include "util/refusal.h"

struct life_page {
    pthread_mutex_t mutex;
};

static int own_fd = -1;
static bool knows_of_forks;

/* The child has neither the mapping nor, by util/fd.h, the descriptor. */
static void forget_in_child(void)
{
    own_fd = -1;
}

static life_page *map_page(int fd, int protection)
{
    life_page *page = mmap(NULL, sizeof *page, protection, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return NULL;
    (void)madvise(page, sizeof *page, MADV_DONTFORK);
    return page;
}

static int hold_for_life(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t attributes;
    int error = pthread_mutexattr_init(&attributes);
    if (error)
        return error;

    error = pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    if (!error)
        error = pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    if (!error)
        error = pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return error ? error : pthread_mutex_trylock(mutex);
}

/* The page is never unmapped: the kernel finds the mutex by its address. */
static bool fill_page(int fd)
{
    if (ftruncate(fd, sizeof(life_page)) != 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) != 0)
        return false;
    life_page *page = map_page(fd, PROT_READ | PROT_WRITE);
    if (!page)
        return false;

    int error = hold_for_life(&page->mutex);
    if (error)
        life_unmap(page);
    errno = error;
    return !error;
}

static belay_status make_own_page(void)
{
    if (!knows_of_forks && pthread_atfork(NULL, NULL, forget_in_child) != 0)
        return refuse(BELAY_ERR_SYSTEM, "cannot register a fork handler: out of memory");
    knows_of_forks = true;

    int fd = fd_adopt(memfd_create("belay-life", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd < 0 || !fill_page(fd)) {
        fd_close(&fd);
        return refuse_errno("make the life page");
    }
    own_fd = fd;
    return BELAY_OK;
}

belay_status life_own_fd(int *fd)
{
    belay_status status = own_fd < 0 ? make_own_page() : BELAY_OK;
    if (status == BELAY_OK)
        *fd = own_fd;
    return status;
}

belay_status life_map(int fd, const life_page **mapped)
{
    const life_page *page = map_page(fd, PROT_READ);
    if (!page)
        return refuse_errno("map a neighbour's life page");
    *mapped = page;
    return BELAY_OK;
}

void life_unmap(const life_page *page)
{
    munmap((void *)page, sizeof *page);
}

bool life_has_ended(const life_page *page)
{
    /* Locking it would clear the mark for the other neighbours, so read the futex word itself. */
    return __atomic_load_n(&page->mutex.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_OWNER_DIED;
}
