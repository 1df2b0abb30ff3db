#include "harness/process.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "harness/check.h"

static void each_number(const char *path, bool skips_own_fd, void (*fn)(int, void *), void *arg)
{
    DIR *folder = opendir(path);
    expect(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int number = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && !(skips_own_fd && number == dirfd(folder)))
            fn(number, arg);
    }
    closedir(folder);
}

void process_each_descriptor(void (*fn)(int fd, void *arg), void *arg)
{
    each_number("/proc/self/fd", true, fn, arg);
}

static void count(int number, void *counter)
{
    (void)number;
    ++*(int *)counter;
}

/* ASan splits its shadow memory into ever more mappings as it clears parts of it. */
static bool is_shadow(uintptr_t address)
{
#ifdef __SANITIZE_ADDRESS__
    size_t scale;
    size_t offset;
    __asan_get_shadow_mapping(&scale, &offset);
    return address >= offset && address - offset <= (uintptr_t)__builtin_frame_address(0) >> scale;
#else
    (void)address;
    return false;
#endif
}

holdings process_holdings(void)
{
    holdings held = {0};
    process_each_descriptor(count, &held.descriptors);
    each_number("/proc/self/task", false, count, &held.threads);

    FILE *maps = fopen("/proc/self/maps", "re");
    expect(maps);
    for (char line[8192]; fgets(line, sizeof line, maps);) {
        const char *permissions = strchr(line, ' ');
        held.mappings += !is_shadow(strtoull(line, NULL, 16));
        held.shared_mappings += permissions && permissions[4] == 's';
    }
    fclose(maps);
    return held;
}

int64_t process_cpu_ms(void)
{
    struct timespec used;
    expect(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) == 0);
    return (int64_t)used.tv_sec * 1000 + used.tv_nsec / 1000000;
}
