#include "unit/on_loop.h"

#include <dirent.h>
#include <semaphore.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/check.h"
#include "transport/address.h"

typedef struct errand {
    loop_task task;
    void (*fn)(void *arg);
    void *arg;
    sem_t done;
} errand;

static void run_errand(loop_task *task)
{
    errand *job = container_of(task, errand, task);
    job->fn(job->arg);
    sem_post(&job->done);
}

void on_loop(void (*fn)(void *arg), void *arg)
{
    expect_equal(loops_start(), BELAY_OK);
    loops_hold();
    errand job = {.task.run = run_errand, .fn = fn, .arg = arg};
    expect(sem_init(&job.done, 0, 0) == 0);
    loop_call(LOOP_CONTROL, &job.task);
    wait_until(sem_wait(&job.done) == 0);
}

static void count_run(loop_task *task)
{
    atomic_fetch_add(&container_of(task, latch, task)->runs, 1);
}

void latch_init(latch *gate)
{
    gate->task = (loop_task){.run = count_run};
    atomic_store(&gate->runs, 0);
}

void pause_briefly(void)
{
    usleep(500);
}

int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    expect(folder);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

uint16_t reserve_port(void)
{
    socket_address address;
    ip_address loopback = address_loopback(4);
    socklen_t length = address_to_socket(&loopback, 0, &address);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    int yes = 1;
    expect(fd >= 0 && bind(fd, &address.any, length) == 0);
    expect(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0);
    expect(getsockname(fd, &address.any, &length) == 0);
    return ntohs(address.v4.sin_port);
}
