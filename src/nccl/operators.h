/* NCCL's reduction operators: the five fixed ones, and pre-multiplied sums. Any thread. */
#pragma once

#include "nccl/call.h"

/* Sets the call's operator and scalar, which then no longer depend on `op`. */
ncclResult_t operators_apply(ncclRedOp_t op, call *reduction);
