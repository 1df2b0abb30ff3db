/* Stands in for device.c in a build without CUDA. */
#include "harness/check.h"
#include "harness/device.h"

#define NO_CUDA "built without CUDA"

void *device_start(void)
{
    skip(NO_CUDA);
}

void *device_new_stream(void)
{
    fail(NO_CUDA);
}

bool device_stream_is_idle(void *stream)
{
    (void)stream;
    fail(NO_CUDA);
}

void *device_take(size_t bytes)
{
    (void)bytes;
    fail(NO_CUDA);
}

void device_give_back(void)
{
    fail(NO_CUDA);
}

void device_copy(void *to, const void *from, size_t bytes)
{
    (void)to;
    (void)from;
    (void)bytes;
    fail(NO_CUDA);
}
