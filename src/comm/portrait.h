/* Describes this process and its communicators in the records of inspect/records.h. It takes no
 * engine lock. Control loop only, unless said. */
#pragma once

#include "comm/assembly.h"
#include "inspect/report.h"

/* On a caller's thread, before the first create starts: it reads the environment and /proc. */
void portrait_prepare(void);

/* -1 without a launcher. */
int portrait_launch_rank(void);

/* report_open for this process. */
bool portrait_open(report_draft *draft);
/* Who the ranks are, and the secret. */
void portrait_add_card(report_draft *draft, const assembly *parts);
/* Who the ranks are, what this one waits for, its rails and its last operations. `key` is the one
 * that the reader has proved, or NULL. */
void portrait_add_state(report_draft *draft, const assembly *parts, size_t ops_wanted,
                        const secret_key *key);

bool portrait_is_creating(const assembly *parts);
