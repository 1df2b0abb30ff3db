#include "recorder/journal.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t newest;
static journal_event events[JOURNAL_EVENTS];

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    newest = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

void journal_add(const journal_event *event)
{
    nanos at = event->at ? event->at : clock_raw();
    pthread_mutex_lock(&lock);
    journal_event *place = &events[++newest % JOURNAL_EVENTS];
    *place = *event;
    place->serial = newest;
    place->at = at;
    pthread_mutex_unlock(&lock);
}

uint64_t journal_newest(void)
{
    pthread_mutex_lock(&lock);
    uint64_t serial = newest;
    pthread_mutex_unlock(&lock);
    return serial;
}

bool journal_read(uint64_t serial, journal_event *event)
{
    pthread_mutex_lock(&lock);
    bool is_there = serial && serial <= newest && newest - serial < JOURNAL_EVENTS;
    if (is_there)
        *event = events[serial % JOURNAL_EVENTS];
    pthread_mutex_unlock(&lock);
    return is_there;
}
