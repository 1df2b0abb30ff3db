/* Lets a test's main thread drive code that belongs to the control loop. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "progress/loop.h"

/* Runs fn there, and returns when it has. */
void on_loop(void (*fn)(void *arg), void *arg);

/* A task that counts its runs. */
typedef struct latch {
    loop_task task;
    atomic_int runs;
} latch;

void latch_init(latch *gate);

/* Polls the condition; the case's own timeout bounds it. */
#define wait_until(condition)                                                                      \
    while (!(condition))                                                                           \
    pause_briefly()
void pause_briefly(void);

int count_descriptors(void);
/* A port that stays reserved, though a listener with SO_REUSEADDR can take it. */
uint16_t reserve_port(void);
