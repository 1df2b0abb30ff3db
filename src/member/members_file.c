#include "member/members_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "progress/loop.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/thread.h"

/* A write is the same job as a read, with no fn. */
struct members_read {
    list_node node;
    char path[MEMBERS_PATH_MAX];
    char text[BELAY_ADDRESSES_MAX];
    loop_task finish;
    members_read_fn fn;
    void *arg;
};

/* The first is under way. One at a time, so that the newest list is the last to land. */
static list_node writes = LIST_EMPTY(writes);

static void forget_in_child(void)
{
    list_init(&writes);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static members_read *new_job(const char *path, void (*finish)(loop_task *task))
{
    members_read *job = calloc(1, sizeof *job);
    if (job) {
        snprintf(job->path, sizeof job->path, "%s", path);
        job->finish.run = finish;
    }
    return job;
}

/* ---- Writing ---- */

static void write_on_worker(void *arg)
{
    members_read *job = arg;
    char draft[MEMBERS_PATH_MAX + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", job->path);
    int fd = fd_adopt(mkostemp(draft, O_CLOEXEC));
    if (fd < 0 || dprintf(fd, "%s\n", job->text) < 0 || rename(draft, job->path) != 0) {
        log_line(LOG_WARN, "members_file: cannot write %s: %s", job->path, strerror(errno));
        if (fd >= 0)
            (void)unlink(draft);
    }
    fd_close(&fd);
    loop_call(LOOP_CONTROL, &job->finish);
}

static void start_next_write(void)
{
    list_each_safe (node, &writes) {
        members_read *job = container_of(node, members_read, node);
        if (thread_start("belay-members", write_on_worker, job))
            return;
        log_line(LOG_WARN, "members_file: no thread to write %s", job->path);
        list_remove(node);
        free(job);
    }
}

static void after_write(loop_task *task)
{
    members_read *job = container_of(task, members_read, finish);
    list_remove(&job->node);
    free(job);
    start_next_write();
}

void members_file_write(const char *path, const char *addresses)
{
    members_read *job = new_job(path, after_write);
    if (!job) {
        log_line(LOG_WARN, "members_file: no memory to write %s", path);
        return;
    }
    snprintf(job->text, sizeof job->text, "%s", addresses);
    bool is_idle = list_is_empty(&writes);
    list_append(&writes, &job->node);
    if (is_idle)
        start_next_write();
}

/* ---- Reading ---- */

static void read_on_worker(void *arg)
{
    members_read *job = arg;
    int fd = fd_adopt(open(job->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (fd >= 0 && read(fd, job->text, sizeof job->text - 1) < 0)
        job->text[0] = '\0';
    fd_close(&fd);
    loop_call(LOOP_CONTROL, &job->finish);
}

static void after_read(loop_task *task)
{
    members_read *job = container_of(task, members_read, finish);
    if (job->fn)
        job->fn(job->arg, job->text);
    free(job);
}

members_read *members_file_read(const char *path, members_read_fn fn, void *arg)
{
    members_read *job = new_job(path, after_read);
    if (!job)
        return NULL;
    job->fn = fn;
    job->arg = arg;
    if (thread_start("belay-members", read_on_worker, job))
        return job;
    free(job);
    return NULL;
}

void members_read_cancel(members_read *job)
{
    if (job)
        job->fn = NULL;
}
