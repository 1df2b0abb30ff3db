/* Finds the sockets on which a rank listens, and calls them as a stranger would. */
#pragma once

#include <sys/socket.h>

#include "harness/expect.h"

#define LISTENERS_MAX 8

typedef struct listeners {
    struct sockaddr_storage addresses[LISTENERS_MAX];
    socklen_t lengths[LISTENERS_MAX];
    int count;
} listeners;

/* This process's own, on loopback. */
listeners find_listeners(void);
/* Connects and says that much. Gives the socket. */
int call(const listeners *found, int which, const void *words, size_t length);
/* Closes it, and gives how many bytes came first. */
size_t expect_hung_up_on(int fd);
/* How many callers the rank's process has dropped. */
uint64_t strangers(const job_rank *self);
