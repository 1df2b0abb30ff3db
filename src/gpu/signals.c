#include "gpu/signals.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/fd.h"
#include "util/refusal.h"

#define PAGE_BYTES_MIN ((size_t)64 << 10)
#define PAGE_BYTES_MAX ((size_t)1 << 20)

typedef struct signal_page {
    pinned memory;
    ino_t inode; /* unique among memfds while the mapping keeps this one alive */
} signal_page;

static belay_status start_page(device *device)
{
    size_t bytes = MIN(MAX(2 * device->signal_page_bytes, PAGE_BYTES_MIN), PAGE_BYTES_MAX);
    int fd = fd_adopt(memfd_create("belay-signals", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd < 0 || ftruncate(fd, (off_t)bytes) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
        fd_close(&fd);
        return refuse_errno("make a page for signals");
    }
    if (device->signal_page_bytes)
        fd_close(&device->signal_fd);
    device->signal_fd = fd;
    device->signal_page_bytes = device->signal_bytes_left = bytes;
    return BELAY_OK;
}

belay_status signals_take(device *device, size_t bytes, int *fd, size_t *offset)
{
    pthread_mutex_lock(&device->signal_lock);
    belay_status status = device->signal_bytes_left < bytes ? start_page(device) : BELAY_OK;
    if (status == BELAY_OK) {
        device->signal_bytes_left -= bytes;
        *offset = device->signal_bytes_left;
        *fd = fd_adopt(fcntl(device->signal_fd, F_DUPFD_CLOEXEC, 0));
        status = *fd < 0 ? refuse_errno("open the page for signals") : BELAY_OK;
    }
    pthread_mutex_unlock(&device->signal_lock);
    return status;
}

static belay_status find_or_map(device *device, int fd, const struct stat *file,
                                const pinned **found)
{
    list_each (node, &device->signal_pages) {
        signal_page *page = container_of(node, signal_page, memory.node);
        *found = &page->memory;
        if (page->inode == file->st_ino)
            return BELAY_OK;
    }

    signal_page *page = malloc(sizeof *page);
    if (!page)
        return refuse_errno("allocate a page for signals");
    *page = (signal_page){.memory.bytes = (size_t)file->st_size, .inode = file->st_ino};
    belay_status status = device_pin(&page->memory, fd);
    if (status != BELAY_OK) {
        free(page);
        return status;
    }
    list_append(&device->signal_pages, &page->memory.node);
    *found = &page->memory;
    return BELAY_OK;
}

belay_status signals_map(device *device, int fd, const pinned **page)
{
    struct stat file;
    if (fstat(fd, &file) != 0 || (size_t)file.st_size < PAGE_BYTES_MIN ||
        (size_t)file.st_size > PAGE_BYTES_MAX)
        return refuse(BELAY_ERR_SYSTEM, "a neighbour's page of signals is not one");
    pthread_mutex_lock(&device->signal_lock);
    belay_status status = find_or_map(device, fd, &file, page);
    pthread_mutex_unlock(&device->signal_lock);
    return status;
}
