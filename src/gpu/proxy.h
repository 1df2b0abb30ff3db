/* Carries the messages of kernels to and from peers whose memory they cannot map: from a mailbox in
 * pinned memory, over the links, into the peer's. It follows only what kernels publish, and never
 * calls CUDA. With the engine lock held. */
#pragma once

#include "gpu/geometry.h"
#include "link/links.h"

typedef struct proxy proxy;

/* `memory` is where the host sees the map's proxy_memory, zeroed. NULL if memory is short; free it
 * with free(). */
proxy *proxy_new(abort_scope *scope, links *links, const mailbox_map *map, char *memory);
/* On a worker, once the engine has stopped. After it, nothing from the peers lands in `memory`. */
void proxy_detach(proxy *proxy);
/* A bounded pass; true if it moved something. */
bool proxy_poll(proxy *proxy);
/* Did the last pass leave a message unsent? */
bool proxy_has_backlog(const proxy *proxy);
