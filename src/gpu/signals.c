#include "gpu/signals.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/fd.h"
#include "util/refusal.h"

typedef struct signal_page {
    pinned memory;
    ino_t inode; /* unique among memfds while the mapping keeps this one alive */
} signal_page;

static belay_status start_page(device *device)
{
    int fd = fd_adopt(memfd_create("belay-signals", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd < 0 || ftruncate(fd, SIGNAL_PAGE_BYTES) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
        fd_close(&fd);
        return refuse_errno("make a page for signals");
    }
    device->signal_fd = fd;
    device->signal_bytes_left = SIGNAL_PAGE_BYTES;
    return BELAY_OK;
}

belay_status signals_take(device *device, size_t bytes, int *fd, size_t *offset)
{
    pthread_mutex_lock(&device->signal_lock);
    belay_status status = device->signal_bytes_left < bytes ? start_page(device) : BELAY_OK;
    if (status == BELAY_OK) {
        device->signal_bytes_left -= bytes;
        *offset = device->signal_bytes_left;
        *fd = device->signal_fd;
    }
    pthread_mutex_unlock(&device->signal_lock);
    return status;
}

static belay_status find_or_map(device *device, int fd, ino_t inode, const pinned **found)
{
    list_each (node, &device->signal_pages) {
        signal_page *page = container_of(node, signal_page, memory.node);
        *found = &page->memory;
        if (page->inode == inode)
            return BELAY_OK;
    }

    signal_page *page = malloc(sizeof *page);
    if (!page)
        return refuse_errno("allocate a page for signals");
    *page = (signal_page){.memory.bytes = SIGNAL_PAGE_BYTES, .inode = inode};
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
    if (fstat(fd, &file) != 0 || (size_t)file.st_size != SIGNAL_PAGE_BYTES)
        return refuse(BELAY_ERR_SYSTEM, "a neighbour's page of signals is not one");
    pthread_mutex_lock(&device->signal_lock);
    belay_status status = find_or_map(device, fd, file.st_ino, page);
    pthread_mutex_unlock(&device->signal_lock);
    return status;
}
