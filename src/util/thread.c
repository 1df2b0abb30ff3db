#include "util/thread.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

typedef struct thread_job {
    const char *name;
    void (*run)(void *arg);
    void *arg;
} thread_job;

static void *thread_main(void *pointer)
{
    thread_job job = *(thread_job *)pointer;
    free(pointer);
    pthread_setname_np(pthread_self(), job.name);
    job.run(job.arg);
    return NULL;
}

bool thread_start(const char *name, void (*run)(void *arg), void *arg)
{
    thread_job *job = malloc(sizeof *job);
    if (!job)
        return false;
    *job = (thread_job){name, run, arg};

    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, thread_main, job);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (error) {
        free(job);
        errno = error;
        return false;
    }
    pthread_detach(thread);
    return true;
}
