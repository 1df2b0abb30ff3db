/* Turns NCCL's variables and its config into Belay's options. An option whose BELAY_ variable is
 * set is left to that variable. Any thread. */
#pragma once

#include <belay.h>
#include <stdbool.h>

#include "nccl/abi.h"

/* The drop-in's defaults, and what NCCL's variables ask for. */
ncclResult_t options_from_variables(belay_config *options);
/* config may be NULL, and of any size. *is_blocking is changed only if something sets it. */
ncclResult_t options_from_config(const ncclConfig_t *config, belay_config *options,
                                 bool *is_blocking);

ncclResult_t options_set_number(belay_config *options, const char *name, int value);
