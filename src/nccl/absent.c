/* The call that needs shrink from the library, which it only declares. */
#include "nccl/report.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define ABSENT                                                                                     \
    {                                                                                              \
        return report_refusal(ncclInvalidUsage, "%s is not served", __func__);                     \
    }

ncclResult_t ncclCommShrink(ncclComm_t comm, const int *excluded, int excluded_count,
                            ncclComm_t *made, const ncclConfig_t *config, int flags) ABSENT
