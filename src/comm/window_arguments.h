/* Checks the arguments of a put or a wait. Any thread that has entered the window's communicator.
 */
#pragma once

#include "comm/arguments.h"

/* As arguments_check. */
belay_status window_arguments_check(const op_arguments *given, const belay_opts *opts,
                                    posted_op *op);
/* Refuses a window that is not, or no longer, there. */
belay_status window_check_ready(const belay_window *window);
