/* The part of a verdict that is counted rather than judged: who has replied, who waits, and the
 * rails. Pure functions. */
#pragma once

#include "inspect/verdict.h"

/* After found->waits is made. False if memory is short. */
bool findings_gather(const job *whole, verdict *found);
