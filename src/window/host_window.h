/* The memory of a host window: a sealed memfd that neighbours map too. So their puts are one copy,
 * and it lasts for as long as any of them can still write to it. Workers only. */
#pragma once

#include "window/window.h"

/* Sets `release` first. *fd is for the neighbours, and the caller's to close; it may be -1. */
belay_status host_window_allocate(window *self, int *fd);
/* If that fails, puts to the peer go through the link. */
void host_window_map(window *self, int peer, int fd);
