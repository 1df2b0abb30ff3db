/* Dumps: reports in files. A worker writes each, since a disk may take any time. Any thread. */
#pragma once

#include "inspect/report.h"

/* Writes the closed draft, whose bytes it takes, into a new file in `folder`; an exit waits for
 * that. What goes wrong is logged, as is a NULL draft. */
void dump_start(const char *folder, int rank, const char *host, report_draft *draft);
/* Waits until no dump is coming, for a second at most. Not on a loop. */
void dumps_await(void);

/* Adds a dump, or each *.dump of a folder. What is wrong with a file is a line in `gaps`. */
belay_status dumps_load(const char *path, report_pile *pile, FILE *gaps);
