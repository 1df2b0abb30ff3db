/* Turns a schedule into the fixed-size form that the kernel reads. A pure function. */
#pragma once

#include "kernels/layout.h"

belay_status program_make(schedule_algorithm algorithm, int rank, int size,
                          kernel_program *program);
