/* Belay's own threads: detached, named, with every signal blocked. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Also the way to run a job that may block: one short-lived worker each. Sets errno on failure. */
bool thread_start(const char *name, void (*run)(void *arg), void *arg);

/* Around work on a caller's thread, which must not be cancelled half done or with a lock held. */
static inline int thread_forbid_cancel(void)
{
    int before;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}

static inline void thread_restore_cancel(int before)
{
    int ignored;
    pthread_setcancelstate(before, &ignored);
}

/* One turn of a spin loop. */
static inline void thread_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
