/* Passes the signals that `belay run` gets on to the keeper, which gives them to the ranks. */
#pragma once

#include <stdbool.h>

/* `keeper` is the socket to it. Call it with all signals blocked. */
void signals_forward_to(int keeper);
/* Has the user asked the job to end? */
bool signals_ask_to_end(void);
