/* What the harness needs of CUDA. In a rank only, from one thread at a time.
 *
 * Nothing here but device_start waits for the device as a whole, so all of it works while a
 * collective is stuck on another stream. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Makes the context and a stream, or skips the case if there is no GPU. */
void *device_start(void);
void *device_new_stream(void);
bool device_stream_is_idle(void *stream);

/* Aligned to 256 bytes. It comes from one arena, which is reused once all of it is given back. */
void *device_take(size_t bytes);
void device_give_back(void);
/* In either direction; complete on return. */
void device_copy(void *to, const void *from, size_t bytes);
