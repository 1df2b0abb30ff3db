/* The variables that `belay run` gives its ranks: Belay's own, torchrun's, and the preload. */
#pragma once

#include "run_request.h"

/* What all ranks of this machine share. False once it has said why. */
bool environment_set_for_job(const run_request *asked);
/* `respawn` counts the processes that have had this rank before. False with errno set. */
bool environment_set_for_rank(const run_request *asked, int local_rank, int respawn);
