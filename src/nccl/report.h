/* What the drop-in says: NCCL's results, the last error, and lines on stderr. Any thread. */
#pragma once

#include <belay.h>

#include "nccl/abi.h"

/* A value for the option `log`, from BELAY_LOG or else NCCL_DEBUG. */
const char *report_level(void);
/* Once in a process, if NCCL_DEBUG asks for it. */
void report_version(void);
void report_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

ncclResult_t report_result_of(belay_status error);

/* Each of these sets the last error, and gives the result. */

ncclResult_t report_refusal(ncclResult_t result, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* This thread's last call of Belay gave that status, which may be no error. */
ncclResult_t report_status(const char *function, belay_status status);
/* It writes nothing, since Belay has. */
ncclResult_t report_failure(belay_status cause, const char *message);
