/* Belay's descriptors. Each is registered here so that a forked child closes it: a data loader's
 * worker must not keep a dead rank's sockets open. Create them close-on-exec. Any thread. */
#pragma once

/* Returns fd, so that it can wrap the creating call. A negative fd passes through with errno. */
int fd_adopt(int fd);
/* For a descriptor that another library is about to close. */
void fd_disown(int fd);
/* Closes *fd unless it is negative, and sets it to -1. Keeps errno. */
void fd_close(int *fd);

/* A nonblocking eventfd, and its two uses. */
int fd_new_bell(void);
void fd_ring(int bell);
void fd_silence(int bell);
