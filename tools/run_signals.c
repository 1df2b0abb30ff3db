#include "run_signals.h"

#include "cli.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <time.h>

#define ECHO_MS 200

static volatile sig_atomic_t keeper_socket = -1;
static volatile sig_atomic_t is_asked_to_end;
static _Atomic long long first_interrupt_ms;

static void tell_keeper(int number)
{
    unsigned char byte = (unsigned char)number;
    send(keeper_socket, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* sudo and timeout deliver one interrupt twice, in quick succession. */
static bool is_second_interrupt(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long long now_ms = now.tv_sec * 1000LL + now.tv_nsec / 1000000;
    if (!first_interrupt_ms)
        first_interrupt_ms = now_ms;
    return now_ms - first_interrupt_ms > ECHO_MS;
}

/* A handler, so that it works while output is blocked. */
static void forward_signal(int number)
{
    int saved_errno = errno;
    if (number != SIGTSTP && number != SIGUSR1 && number != SIGUSR2)
        is_asked_to_end = true;
    if (number == SIGTSTP) {
        /* SIGTSTP does nothing to a process without a terminal. */
        tell_keeper(SIGSTOP);
        raise(SIGSTOP);
    } else {
        tell_keeper(number == SIGINT && is_second_interrupt() ? SIGKILL : number);
    }
    /* A stopped rank acts on no signal until it runs again. */
    if (number != SIGUSR1 && number != SIGUSR2)
        tell_keeper(SIGCONT);
    errno = saved_errno;
}

void signals_forward_to(int keeper)
{
    keeper_socket = keeper;
    static const int forwarded[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP};
    /* No SA_RESTART: ThreadSanitizer holds a handler back until the blocked call returns. */
    struct sigaction action = {.sa_handler = forward_signal};
    for (size_t i = 0; i < COUNT_OF(forwarded); i++) {
        struct sigaction before;
        sigaction(forwarded[i], &action, &before);
        if (forwarded[i] == SIGHUP && before.sa_handler == SIG_IGN)
            signal(SIGHUP, SIG_IGN); /* under nohup */
    }
    signal(SIGPIPE, SIG_IGN);
}

bool signals_ask_to_end(void)
{
    return is_asked_to_end;
}
