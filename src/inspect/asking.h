/* Calls every process of a job at once, and collects the answers. It starts from the cards of this
 * host, and goes on to the communicators that the answers name, if they have the same secret.
 *
 * It blocks the caller's thread, and needs none of Belay's. */
#pragma once

#include "inspect/report.h"

/* `pile` holds the job's cards, and gets the answers and the doors that gave none. It returns by
 * the deadline, which is on clock_raw. */
belay_status ask_job(report_pile *pile, size_t ops_wanted, nanos deadline);
