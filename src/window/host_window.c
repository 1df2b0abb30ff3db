#include "window/host_window.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/fd.h"
#include "util/refusal.h"

/* An empty window has an address too. */
static size_t mapped_bytes(const window *self, int rank)
{
    return self->peers[rank].bytes ? self->peers[rank].bytes : 1;
}

static void release(window *self)
{
    for (int rank = 0; rank < self->size; rank++)
        if (self->peers[rank].memory)
            munmap(self->peers[rank].memory, mapped_bytes(self, rank));
    free(self->counters);
}

void host_window_map(window *self, int peer, int fd)
{
    size_t bytes = mapped_bytes(self, peer);
    struct stat file;
    if (fstat(fd, &file) != 0 || (size_t)file.st_size != bytes)
        return;
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return;
    madvise(memory, bytes, MADV_DONTFORK);
    self->peers[peer].memory = memory;
}

belay_status host_window_allocate(window *self, int *fd)
{
    belay_device_window *view = &self->handle->view;
    self->release = release;
    if (window_check_host_memory(view->bytes) != BELAY_OK)
        return BELAY_ERR_NO_MEMORY;
    self->counters = calloc(window_counter_count(view->signals, view->size) + 1, sizeof(uint64_t));
    *fd = fd_adopt(memfd_create("belay-window", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (self->counters && *fd >= 0 && ftruncate(*fd, (off_t)mapped_bytes(self, view->rank)) == 0 &&
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        host_window_map(self, view->rank, *fd);
    view->base = self->memory = self->peers[view->rank].memory;
    return self->memory ? BELAY_OK : refuse_errno("allocate the window");
}
