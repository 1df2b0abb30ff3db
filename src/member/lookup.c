#include "member/lookup.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "progress/loop.h"
#include "transport/interfaces.h"
#include "util/thread.h"

struct lookup {
    root_location asked;
    root_location found;
    char error[96];
    interface_table own;
    loop_task finish;
    lookup_fn fn; /* the control loop's; NULL once cancelled */
    void *arg;
};

static void add(lookup *job, ip_address address)
{
    root_location *found = &job->found;
    if (interfaces_find(&job->own, &address)) {
        if (!job->asked.host[0])
            return;
        address = address_loopback(address.version);
    }
    for (int i = 0; i < found->count; i++)
        if (address_equals(&found->addresses[i], &address))
            return;
    if (address.version && found->count < ROOT_ADDRESSES_MAX)
        found->addresses[found->count++] = address;
}

static void resolve(lookup *job)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *answers = NULL;
    int code = getaddrinfo(job->asked.host, NULL, &hints, &answers);
    if (code != 0) {
        snprintf(job->error, sizeof job->error, "%s",
                 code == EAI_SYSTEM ? strerror(errno) : gai_strerror(code));
        return;
    }
    for (const struct addrinfo *answer = answers; answer; answer = answer->ai_next)
        add(job, address_from_socket(answer->ai_addr));
    freeaddrinfo(answers);
}

static void work(void *arg)
{
    lookup *job = arg;
    if (!interfaces_read(&job->own))
        snprintf(job->error, sizeof job->error, "%s", strerror(errno));
    else if (job->asked.host[0])
        resolve(job);
    else
        for (int i = 0; i < job->asked.count; i++)
            add(job, job->asked.addresses[i]);
    loop_call(LOOP_CONTROL, &job->finish);
}

static void finish(loop_task *task)
{
    lookup *job = container_of(task, lookup, finish);
    if (job->fn)
        job->fn(job->arg, &job->found, job->error[0] ? job->error : NULL);
    free(job);
}

lookup *lookup_start(const root_location *location, lookup_fn fn, void *arg)
{
    lookup *job = calloc(1, sizeof *job);
    if (!job)
        return NULL;
    job->asked = *location;
    job->found.board = location->board;
    job->finish.run = finish;
    job->fn = fn;
    job->arg = arg;
    if (thread_start("belay-lookup", work, job))
        return job;
    int error = errno;
    free(job);
    errno = error;
    return NULL;
}

void lookup_cancel(lookup *job)
{
    if (job)
        job->fn = NULL;
}
