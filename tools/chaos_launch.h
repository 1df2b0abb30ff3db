/* Starts a rehearsal: builds the network, forks the conductor, and runs the program through
 * `belay run`, or through mpirun under it, with each rank on its host. */
#pragma once

#include "chaos_conductor.h"

/* mpirun calls the tool with this in place of ssh. */
#define CHAOS_LOGIN_FLAG "--login"

/* Fills in the plan's network and pipes. Both lists end with NULL. Gives the exit status. */
int chaos_launch(rehearsal *plan, char **run_flags, char **command);
/* Runs the words as a shell command on the host that the first names. Returns only on failure. */
int chaos_login(char **words);
