/* The life page: a robust mutex in shared memory, which the control thread holds for life. The
 * kernel marks it as the process starts to die, long before a large process's sockets close.
 * Control loop only. */
#pragma once

#include <belay.h>
#include <stdbool.h>

typedef struct life_page life_page;

/* This process's page, made and locked on first use, and again in a forked child. */
belay_status life_own_fd(int *fd);

/* A neighbour's page. fd stays the caller's. */
belay_status life_map(int fd, const life_page **mapped);
void life_unmap(const life_page *page);
bool life_has_ended(const life_page *page);
