/* An assertion for the tests that call CUDA themselves. Any thread. */
#pragma once

#include <cuda_runtime_api.h>

#include "harness/job.h"

#define expect_cuda(call)                                                                          \
    (note_place(__FILE__, __LINE__), check_cuda(__FILE__, __LINE__, #call, call))

void check_cuda(const char *file, int line, const char *text, cudaError_t error);
