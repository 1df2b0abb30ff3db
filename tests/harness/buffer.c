#include "harness/buffer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness/check.h"
#include "harness/device.h"

#define FENCE_BYTES ((size_t)256)
#define FENCE 0xc5

static void copy(const buffer *b, void *to, const void *from, size_t bytes)
{
    if (b->on_gpu)
        device_copy(to, from, bytes);
    else
        memcpy(to, from, bytes);
}

static void place_on_host(buffer *b, size_t offset)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t needed = b->bytes + 2 * FENCE_BYTES + (offset == AT_GUARD_PAGE ? 0 : offset);
    size_t usable = (needed + page - 1) / page * page;
    b->mapping_bytes = usable + page;
    b->mapping =
        mmap(NULL, b->mapping_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(b->mapping != MAP_FAILED);
    expect(mprotect(b->mapping + usable, page, PROT_NONE) == 0);
    if (offset == AT_GUARD_PAGE) {
        b->data = b->mapping + usable - b->bytes;
        b->fence_after = 0;
    } else {
        b->data = b->mapping + FENCE_BYTES + offset;
    }
}

buffer buffer_new(bool on_gpu, size_t bytes, size_t offset)
{
    buffer b = {.bytes = bytes, .on_gpu = on_gpu, .fence_after = FENCE_BYTES};
    if (on_gpu) {
        offset = offset == AT_GUARD_PAGE ? 0 : offset;
        b.data = (char *)device_take(bytes + offset + 2 * FENCE_BYTES) + FENCE_BYTES + offset;
    } else {
        place_on_host(&b, offset);
    }

    size_t whole = FENCE_BYTES + bytes + b.fence_after;
    char *image = malloc(whole);
    expect(image);
    memset(image, FENCE, whole);
    copy(&b, (char *)b.data - FENCE_BYTES, image, whole);
    free(image);
    return b;
}

void buffer_write(const buffer *to, const void *from)
{
    if (to->bytes)
        copy(to, to->data, from, to->bytes);
}

void buffer_fill(const buffer *to, int byte)
{
    void *image = malloc(to->bytes + 1);
    expect(image);
    memset(image, byte, to->bytes);
    buffer_write(to, image);
    free(image);
}

static bool is_all(const unsigned char *bytes, size_t count, int byte)
{
    return count == 0 || (bytes[0] == byte && memcmp(bytes, bytes + 1, count - 1) == 0);
}

void *buffer_read(const buffer *from)
{
    size_t whole = FENCE_BYTES + from->bytes + from->fence_after;
    unsigned char *image = malloc(whole);
    expect(image);
    copy(from, image, (char *)from->data - FENCE_BYTES, whole);
    if (!is_all(image, FENCE_BYTES, FENCE))
        fail("something wrote before the buffer at %p", from->data);
    if (!is_all(image + FENCE_BYTES + from->bytes, from->fence_after, FENCE))
        fail("something wrote past the %zu bytes at %p", from->bytes, from->data);
    return memmove(image, image + FENCE_BYTES, from->bytes);
}

bool buffer_is_filled(const buffer *from, int byte)
{
    unsigned char *image = buffer_read(from);
    bool is_filled = is_all(image, from->bytes, byte);
    free(image);
    return is_filled;
}

void buffer_free(buffer *unused)
{
    if (unused->on_gpu)
        device_give_back();
    else
        expect(munmap(unused->mapping, unused->mapping_bytes) == 0);
    *unused = (buffer){0};
}
