/* The bare exchange as a contender, for an allreduce of two floats. */
#pragma once

#include "contender.h"

/* Appends it twice: alone, and reporting to the host. */
bool bare_open(belay_comm *comm, contender *contenders, int *count);
