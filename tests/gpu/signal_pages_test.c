/* The copy engine's signals are never given back, so their pages must start small and leak nothing
 * else. */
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

TEST(a_page_is_pinned_once_and_whole_also_after_the_next_has_begun)
{
    device *opened = NULL;
    device_start();
    expect_equal(gpu_check_driver(), BELAY_OK);
    expect_equal(device_open(0, &opened), BELAY_OK);
    expect_equal(device_enter(opened), BELAY_OK);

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
