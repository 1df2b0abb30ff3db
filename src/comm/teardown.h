/* Takes an assembly down in stages, on the control loop. Destroy's token ends after the last, or
 * sooner if a stage that the user need not wait for drags. */
#pragma once

#include "comm/assembly.h"

/* Any thread, once it has set the state to COMM_DESTROYING. At exit there is no request. */
void teardown_begin(assembly *parts, request *request, nanos timeout);
/* On the control loop, after the halt of an attempt. It ends with assembly_renew. */
void teardown_clear(assembly *parts);
/* From now on a teardown waits for no posted work and frees nothing. Any thread. */
void teardown_note_exit(void);
