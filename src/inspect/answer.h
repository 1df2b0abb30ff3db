/* A rank's side of a call from `belay status`: sends one report, and hangs up. The caller has
 * proved the secret, and says nothing but its greeting. Control loop only. */
#pragma once

#include "inspect/report.h"
#include "transport/switchboard.h"

/* The greeting's word that says how many of each communicator's last operations are wanted. */
#define GREETING_OPS 0

/* Writes and closes the report. False if memory is short. */
typedef bool (*answer_fn)(report_draft *draft, size_t ops_wanted, const secret_key *key);

/* Takes fd. After `delay` it has `compose` write the answer; `key` is the one that was proved. */
void answer_start(int fd, const call_greeting *greeting, const secret_key *key, nanos delay,
                  answer_fn compose);
