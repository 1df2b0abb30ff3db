/* Ending a communicator. Any thread. */
#pragma once

#include "nccl/comm.h"

/* Takes down one whose making has failed, and that the program will not get. */
void destroy_unwanted(ncclComm_t comm);
