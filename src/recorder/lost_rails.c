#include "recorder/lost_rails.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define RAILS_KEPT 256

typedef struct lost_rail {
    char nic[64];
    char host[64];
} lost_rail;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t added;
static lost_rail rails[RAILS_KEPT];

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    added = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static bool is_kept(const char *nic, const char *host)
{
    for (size_t i = 0; i < added && i < RAILS_KEPT; i++)
        if (strcmp(rails[i].nic, nic) == 0 && strcmp(rails[i].host, host) == 0)
            return true;
    return false;
}

void lost_rails_add(const char *nic, const char *host)
{
    pthread_mutex_lock(&lock);
    if (!is_kept(nic, host)) {
        lost_rail *place = &rails[added++ % RAILS_KEPT];
        snprintf(place->nic, sizeof place->nic, "%s", nic);
        snprintf(place->host, sizeof place->host, "%s", host);
    }
    pthread_mutex_unlock(&lock);
}

bool lost_rails_contain(const char *nic, const char *host)
{
    pthread_mutex_lock(&lock);
    bool is_there = is_kept(nic, host);
    pthread_mutex_unlock(&lock);
    return is_there;
}
