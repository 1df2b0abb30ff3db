#include "inspect/dump.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "inspect/words.h"
#include "transport/digest.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/refusal.h"
#include "util/thread.h"

#define SUFFIX ".dump"
#define DUMP_PATIENCE SECOND

typedef struct dump {
    char *bytes;
    size_t size;
    char path[PATH_MAX];
} dump;

static atomic_int coming;

static void forget_in_child(void)
{
    atomic_store(&coming, 0);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* ---- Writing ---- */

/* What fails here shows when the file is opened. */
static void make_folders(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(path, S_IRWXU | S_IRWXG | S_IRWXO);
        *slash = '/';
    }
}

/* Straight under its name: if the process is killed meanwhile, half a dump is better than none. */
static bool write_file(const dump *job)
{
    int fd = fd_adopt(open(job->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
    ssize_t written = fd < 0 ? -1 : 0;
    for (size_t done = 0; written >= 0 && done < job->size; done += (size_t)written)
        written = write(fd, job->bytes + done, job->size - done);
    fd_close(&fd);
    return written >= 0;
}

static void write_on_worker(void *arg)
{
    dump *job = arg;
    make_folders(job->path);
    if (write_file(job))
        log_line(LOG_INFO, "wrote %s", job->path);
    else
        log_line(LOG_WARN, "dump_dir: cannot write %s: %s", job->path, strerror(errno));
    free(job->bytes);
    free(job);
    atomic_fetch_sub(&coming, 1);
}

static bool name_file(dump *job, const char *folder, int rank, const char *host)
{
    char plain[64] = "";
    for (size_t i = 0; i + 1 < sizeof plain && host[i]; i++)
        plain[i] = isalnum((unsigned char)host[i]) || strchr(".-", host[i]) ? host[i] : '_';
    /* A rank can fail many times, and containers share host names and pids. */
    uint32_t tag;
    if (!digest_random(&tag, sizeof tag))
        return false;
    snprintf(job->path, sizeof job->path, "%s/rank%d-%s-%d-%08x" SUFFIX, folder, rank, plain,
             (int)getpid(), tag);
    return true;
}

void dump_start(const char *folder, int rank, const char *host, report_draft *draft)
{
    atomic_fetch_add(&coming, 1);
    dump *job = draft ? malloc(sizeof *job) : NULL;
    if (job) {
        job->bytes = draft->bytes;
        job->size = draft->size;
        if (name_file(job, folder, rank, host) && thread_start("belay-dump", write_on_worker, job))
            return;
    }
    log_line(LOG_WARN, "dump_dir: rank %d cannot write a dump: %s", rank, strerror(errno));
    free(job);
    free(draft ? draft->bytes : NULL);
    atomic_fetch_sub(&coming, 1);
}

void dumps_await(void)
{
    nanos limit = clock_raw() + DUMP_PATIENCE;
    while (atomic_load(&coming) && clock_raw() < limit)
        nanosleep(&(struct timespec){.tv_nsec = 200 * MICROSECOND}, NULL);
}

/* The priority puts it after the goodbye, which can still fail a communicator. */
__attribute__((destructor(101))) static void await_at_exit(void)
{
    dumps_await();
}

/* ---- Reading ---- */

static belay_status read_open_file(int fd, report *dumped)
{
    struct stat about;
    if (fstat(fd, &about) != 0 || !S_ISREG(about.st_mode))
        return refuse(BELAY_ERR_INVALID, "is not a file");
    size_t size = (size_t)about.st_size;
    if (size > REPORT_BYTES_MAX)
        return refuse(BELAY_ERR_INVALID, "is larger than any dump");
    char *bytes = malloc(size + 1);
    if (!bytes)
        return refuse(BELAY_ERR_NO_MEMORY, "does not fit in memory");

    size_t done = 0;
    for (ssize_t got; done < size && (got = read(fd, bytes + done, size - done)) > 0;)
        done += (size_t)got;
    belay_status status = report_read(bytes, done, SOURCE_DUMP, dumped);
    free(bytes);
    return status;
}

static bool load_file(const char *path, report_pile *pile, FILE *gaps)
{
    char shown[PATH_MAX];
    snprintf(shown, sizeof shown, "%s", path);
    words_clean(shown, sizeof shown);

    report dumped = {0};
    int fd = fd_adopt(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    belay_status status = fd < 0 ? refuse(BELAY_ERR_SYSTEM, "cannot be read: %s", strerror(errno))
                                 : read_open_file(fd, &dumped);
    fd_close(&fd);
    if (status != BELAY_OK) {
        fprintf(gaps, "%s %s\n", shown, refusal_reason());
        return true;
    }
    if (!dumped.is_whole)
        fprintf(gaps, "%s is cut off or damaged; what comes before that is shown\n", shown);
    return pile_add(pile, &dumped);
}

static int is_dump(const struct dirent *entry)
{
    const char *suffix = strrchr(entry->d_name, '.');
    return suffix && strcmp(suffix, SUFFIX) == 0;
}

belay_status dumps_load(const char *path, report_pile *pile, FILE *gaps)
{
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_dump, alphasort);
    bool has_memory = count >= 0 || load_file(path, pile, gaps);
    for (int i = 0; i < count; i++) {
        char file[PATH_MAX];
        snprintf(file, sizeof file, "%s/%s", path, entries[i]->d_name);
        has_memory = has_memory && load_file(file, pile, gaps);
        free(entries[i]);
    }
    free(entries);
    return has_memory ? BELAY_OK : refuse(BELAY_ERR_NO_MEMORY, "no memory for the dumps");
}
