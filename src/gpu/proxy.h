/* Carries the messages of kernels to and from peers whose memory they cannot map: from a mailbox in
 * pinned memory, over the links, into the peer's. It follows only what kernels publish, and never
 * calls CUDA. With the engine lock held. */
#pragma once

#include "gpu/geometry.h"
#include "link/links.h"

typedef struct proxy proxy;

/* `peers` has a bit for each rank that it serves. */
size_t proxy_memory_bytes(const geometry *geometry, uint64_t peers);
/* Where in that memory the kernel reads a peer's messages; it writes its own just behind. */
size_t proxy_inbox_offset(const geometry *geometry, uint64_t peers, int peer);

/* `memory` is zeroed. NULL if memory is short; free it with free(). */
proxy *proxy_new(abort_scope *scope, links *links, const geometry *geometry, uint64_t peers,
                 char *memory);
/* A bounded pass; true if it moved something. */
bool proxy_poll(proxy *proxy);
/* Did the last pass leave a message unsent? */
bool proxy_has_backlog(const proxy *proxy);
