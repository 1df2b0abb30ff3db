/* Cards: how `belay status` finds a job, whoever started it. Each rank of each communicator holds a
 * file in memory that says where it and its peers listen, and their secret. The file has no name
 * but in /proc/PID/fd: so the kernel shows it only to the process's owner, also while the process
 * is stopped, and it is gone with the process. Any thread. */
#pragma once

#include "inspect/report.h"

/* Makes the card if *fd is negative. Sets errno on failure. */
bool card_write(int *fd, const report_draft *draft);

/* Adds the cards of this user's processes on this network stack. */
belay_status cards_collect(report_pile *cards);

/* Keeps the cards of one job. `choice` is a communicator's name, in any letter case unless that is
 * ambiguous, or a comma list of pids of which one is a rank or its ancestor; or NULL or empty.
 * BELAY_ERR_STALE: no job fits. BELAY_ERR_INVALID: several do, which the reason lists. */
belay_status cards_choose_job(report_pile *cards, const char *choice);
