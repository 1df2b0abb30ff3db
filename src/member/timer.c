#include "member/timer.h"

#define LONGEST_WAIT (3600 * SECOND)

static void on_due(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    timer *alarm = arg;
    alarm->task.run(&alarm->task);
}

void timer_init(timer *alarm, void (*run)(loop_task *task))
{
    alarm->task = (loop_task){.run = run};
    evtimer_assign(&alarm->due, loop_base(LOOP_CONTROL), on_due, alarm);
}

void timer_set(timer *alarm, nanos when)
{
    struct timeval wait = clock_timeval(nanos_min(when - clock_now(), LONGEST_WAIT));
    if (evtimer_add(&alarm->due, &wait) != 0)
        timer_poke(alarm);
}

void timer_poke(timer *alarm)
{
    loop_call(LOOP_CONTROL, &alarm->task);
}

void timer_cancel(timer *alarm)
{
    evtimer_del(&alarm->due);
    loop_cancel(LOOP_CONTROL, &alarm->task);
}
