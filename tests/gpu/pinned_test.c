/* Pinned memory is never given back, so the pool and the copy engine's signals must waste none. */
#include <sys/stat.h>

#include "gpu/gpu.h"
#include "gpu/signals.h"
#include "harness/check.h"
#include "harness/device.h"
#include "harness/process.h"
#include "util/fd.h"

#define KIB ((size_t)1024)
/* What a communicator of 64 ranks takes. */
#define SHARE (8 * KIB)

static size_t size_of(int fd)
{
    struct stat file;
    expect(fstat(fd, &file) == 0);
    return (size_t)file.st_size;
}

TEST(pages_double_up_to_a_mebibyte_and_only_the_last_stays_open)
{
    static const size_t pages_kib[] = {64, 128, 256, 512, 1024, 1024};
    device unopened = {.signal_lock = PTHREAD_MUTEX_INITIALIZER};
    int before = process_holdings().descriptors;
    for (size_t page = 0; page < sizeof pages_kib / sizeof *pages_kib; page++) {
        for (size_t left = pages_kib[page] * KIB; left; left -= SHARE) {
            int fd = -1;
            size_t offset = 0;
            expect_equal(signals_take(&unopened, SHARE, &fd, &offset), BELAY_OK);
            expect_equal(size_of(fd), pages_kib[page] * KIB);
            expect_equal(offset, left - SHARE);
            fd_close(&fd);
        }
        expect_equal(process_holdings().descriptors, before + 1);
    }
}

static device *open_device(void)
{
    device *opened = NULL;
    device_start();
    expect_equal(gpu_check_driver(), BELAY_OK);
    expect_equal(device_open(0, &opened), BELAY_OK);
    expect_equal(device_enter(opened), BELAY_OK);
    return opened;
}

TEST(a_pooled_block_is_kept_for_a_request_near_its_size)
{
    device *opened = open_device();
    pinned *large = NULL;
    pinned *taken = NULL;
    expect_equal(device_take_pinned(opened, 16384 * KIB, &large), BELAY_OK);
    device_return_pinned(opened, large);
    expect_equal(device_take_pinned(opened, 640 * KIB, &taken), BELAY_OK);
    expect(taken != large);
    expect_equal(device_take_pinned(opened, 4096 * KIB, &taken), BELAY_OK);
    expect(taken == large);
}

TEST(a_page_is_pinned_once_and_whole_also_after_the_next_has_begun)
{
    device *opened = open_device();
    int fds[2];
    size_t offset = 0;
    for (int i = 0; i < 2; i++)
        expect_equal(signals_take(opened, 64 * KIB, &fds[i], &offset), BELAY_OK);
    for (int i = 0; i < 2; i++) {
        const pinned *page = NULL;
        const pinned *again = NULL;
        expect_equal(signals_map(opened, fds[i], &page), BELAY_OK);
        expect_equal(signals_map(opened, fds[i], &again), BELAY_OK);
        expect(page == again && page->bytes == size_of(fds[i]));

        char last = 0;
        page->host[page->bytes - 1] = 'x';
        device_copy(&last, device_pointer(page->address + page->bytes - 1), 1);
        expect_equal(last, 'x');
    }
}
