/* How a spinning thread shares its core. Yielding is the fastest way to let in a rank that runs on
 * the same core, since that soon yields back. A thread that computes keeps the core for a whole
 * time slice instead; beside one of those it is better to sleep, as the scheduler prefers a thread
 * that wakes. Each thread learns from its own yields which kind of company it has. */
#pragma once

#include <stdbool.h>

void spin_yield(void);
/* Have its yields lately cost this thread whole time slices? */
bool spin_is_crowded(void);
