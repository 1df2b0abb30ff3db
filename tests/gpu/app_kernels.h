/* An application's own kernels. In a GPU rank only. */
#pragma once

/* Call it while the GPU is idle: loading waits for running kernels. */
void app_kernels_load(void);

void app_launch_nothing(void *stream);
/* Loads a kernel anew and launches it, as lazy loading does at a first launch. */
void app_launch_new_kernel(void *stream);
/* Loads a compiled image and launches its kernel as one thread. */
void app_launch_image(const void *image, const char *name, void *stream, void **arguments);
/* Stores to an address that is not mapped, which breaks the context for good. */
void app_launch_illegal_access(void *stream);
/* Keeps the stream busy until app_end_busy, or for limit_ms at most. One at a time. */
void app_launch_busy(void *stream, unsigned limit_ms);
void app_end_busy(void);
