/* What any test of NCCL's interface needs: results, variables, configs and stderr. */
#pragma once

#include "harness/expect.h"
#include "nccl/abi.h"

#define expect_result(call, result) (note_place(HERE), check_result(HERE, #call, call, result))
#define expect_success(call) expect_result(call, ncclSuccess)
#define expect_error(call, result, part)                                                           \
    (expect_result(call, result), expect_contains(ncclGetLastError(NULL), part))
void check_result(const char *file, int line, const char *text, ncclResult_t actual,
                  ncclResult_t expected);

/* Drops the developer's own NCCL_ and BELAY_ variables. */
void forget_variables(void);
void set_variable(const char *name, const char *value);
ncclConfig_t config_with(int blocking);

/* From here on, what this process writes to stderr can be read back, until stderr_release. */
void stderr_capture(void);
const char *stderr_so_far(void);
void stderr_release(void);
