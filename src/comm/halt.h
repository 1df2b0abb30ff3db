/* The communicator's own share of a halt: it wakes the engine, so that pending tokens end, and
 * tells the user, the log, the recorder and the communicator's family. */
#pragma once

#include "comm/assembly.h"

/* Adds that share to the scope, as its first part. Any thread. */
void halt_prepare(assembly *parts);
/* Tells of the failure. The halt does so itself, unless the scope was tentative. Any thread. */
void halt_announce(assembly *parts);
/* Lets go of a stream that on_failure=hold has parked, now or later. Any thread, once ready. */
void halt_release_stream(const assembly *parts);
